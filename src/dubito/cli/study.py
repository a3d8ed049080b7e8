"""`dubito study`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, training_arguments, with_option_groups
from dubito.cli.options import in_panel
from dubito.cli.terminal import say

_METHODS = f"{options.METHODS} Repeat it to compare methods. The first one's model is saved."
_ENCODERS = "A timm or transformers encoder, by hub name or folder. Repeat it to compare encoders."
_HOLDOUT = "Validate externally on these cases, such as site=B. With site alone, on each in turn."
_COMPARE = "A clinician's calls or ordered scores, to set the model beside. Or FINDING=COLUMN."
_BY = "Report each value of this column, or each quarter of its numbers. May be repeated."


@with_option_groups
def study(
    data: options.Data,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the report, figures, tables and model.")
    ],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    folds: Annotated[int, in_panel("Study", "N", "Folds of the cross-validation.")] = 5,
    holdout: Annotated[str | None, in_panel("Study", "COLUMN[=VALUE]", _HOLDOUT)] = None,
    compare: Annotated[str | None, in_panel("Study", "COLUMN", _COMPARE)] = None,
    by: Annotated[list[str] | None, in_panel("Study", "COLUMN", _BY)] = None,
    labels: options.Labels = None,
    *,
    table: Given,
    method: Annotated[list[str] | None, in_panel("Model", "NAME", _METHODS)] = None,
    encoder: Annotated[list[str] | None, in_panel("Model", "NAME|DIR", _ENCODERS)] = None,
    training: Given,
    targets: Given,
) -> None:
    """Cross-validate by patient, validate externally, and write what a paper needs."""
    import dubito
    from dubito.experiments.study.output import study_files

    study_files(out, [data, labels, training.get("config"), *(encoder or ())], force)
    found = dubito.study(
        data,
        labels=labels,
        folds=folds,
        method=method,
        compare=compare,
        by=by or (),
        encoder=encoder,
        device=device,
        precision=precision,
        **training_arguments(training, table, holdout),
        **targets,
    )
    found.save(out, force=force)
    say(*found.summary)
    say(
        f"Open {out / 'report.html'}. To check the most doubtful labels, run:",
        f"  dubito serve {out / 'model'} --cases {out / 'label-review.csv'} --images {data}",
    )
    if found.model.skipped_unreadable:
        raise typer.Exit(1)
