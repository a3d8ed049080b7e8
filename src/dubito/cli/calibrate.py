"""`dubito calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.opening import check_calibrated_place, open_model
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError


@with_option_groups
def calibrate(
    model: options.ModelOrExport,
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="[DATA]", help="A new site's labelled cases. Without it, the model's own."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL", help="Where to save the result. With --force, MODEL by default."
        ),
    ] = None,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    labels: options.Labels = None,
    *,
    table: Given,
    targets: Given,
    site: options.NewSite = None,
    set_coverage: Annotated[
        float | None,
        in_panel(
            "Referral",
            "RATE",
            "How often a prediction set holds the true class. By default, the model's own.",
        ),
    ] = None,
    sets_by_class: Annotated[
        bool | None,
        in_panel(
            "Referral",
            "",
            "Whether that holds within each class.",
            "--sets-by-class/--sets-overall",
        ),
    ] = None,
    mpp: options.TrueMpp = None,
) -> None:
    """Certify a model for new targets or a new site, without retraining."""
    if out is None and not force:
        raise DubitoError(f"Give --out for the calibrated model, or --force to replace {model}.")
    out = out or model
    check_calibrated_place(model, out, force)
    calibrated = open_model(model, device, precision).calibrate(
        data,
        labels=labels,
        table=table,
        mpp=mpp,
        site=site,
        set_coverage=set_coverage,
        sets_by_class=sets_by_class,
        **targets,
    )
    calibrated.save(out, force=force)
    say(*calibrated.guarantee.splitlines())
    say(f"Saved the calibrated model to {out}.")
    if calibrated.skipped_unreadable:
        raise typer.Exit(1)
