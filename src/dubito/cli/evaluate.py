"""`dubito evaluate`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_SHIFTS = (
    "Degrade the images, such as noise=0.5. Also lowres, contrast, clipped-noise, blur, jpeg, "
    "brightness, gamma, occlusion, margin, black-margin, impulse and stain. May be repeated."
)
_ATTACKS = (
    "Attack the images, such as pgd=0.03, or pgd=0.03:10 for ten steps. Also fgsm, apgd and "
    "square. May be repeated."
)
_THREATS = (
    "adaptive (default) attacks the deployed model; transfer attacks only the encoder's own head. "
    "May be repeated."
)
_POSITIVE = "The disease. Repeat it for several classes. By default, what the model remembers."


@with_option_groups
def evaluate(
    model: options.ModelFolder,
    data: options.Data,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="For report.html, predictions.csv and metrics.json."),
    ],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Seeds the sample, the conditions and the intervals.")
    ] = 0,
    labels: options.Labels = None,
    *,
    table: Given,
    limit: Annotated[
        int | None, in_panel("Data", "N", "Use a stratified sample of this many cases.")
    ] = None,
    shift: Annotated[list[str] | None, in_panel("Conditions", "NAME=LEVEL", _SHIFTS)] = None,
    attack: Annotated[list[str] | None, in_panel("Conditions", "NAME=EPSILON", _ATTACKS)] = None,
    threat: Annotated[list[str] | None, in_panel("Conditions", "NAME", _THREATS)] = None,
    positive: Annotated[list[str] | None, in_panel("Report", "CLASS", _POSITIVE)] = None,
    prevalence: Annotated[
        float | None, in_panel("Report", "RATE", "Give predictive values at this prevalence.")
    ] = None,
    anonymous: Annotated[
        bool, in_panel("Report", "", "Leave out every image and identifier.", "--anonymous")
    ] = False,
    mpp: options.TrueMpp = None,
    site: options.Site = None,
) -> None:
    """Judge a model on labelled images, and write a report."""
    if threat and not attack:
        raise DubitoError("--threat says how to attack. Add an attack, such as --attack pgd=0.03.")
    import dubito
    from dubito.experiments.evaluate import evaluation_files
    from dubito.report.wording import conditions_table
    from dubito.storage.folder import model_files

    evaluation_files(out, [data, labels, *model_files(model)], force).check()
    evaluation = dubito.evaluate(
        dubito.load(model, device=device, precision=precision),
        data,
        labels=labels,
        table=table,
        mpp=mpp,
        shifts=shift or (),
        attacks=attack or (),
        threat=threat or "adaptive",
        limit=limit,
        seed=seed,
        prevalence=prevalence,
        positive=positive,
        site=site,
    )
    say(*conditions_table(evaluation.metrics).splitlines())
    evaluation.save(out, anonymous=anonymous, force=force)
    logger.info("Wrote %s, with predictions.csv and metrics.json beside it.", out / "report.html")
    unreadable = (each.unreadable.any() for each in evaluation.predictions.values())
    if evaluation.selection.unplaced or any(unreadable):
        raise typer.Exit(1)
