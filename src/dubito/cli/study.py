"""`dubito study`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, model_options, options
from dubito.cli.options import in_panel
from dubito.cli.terminal import say

_METHODS = f"{model_options.METHODS} Repeat it to compare methods. The first one's model is saved."
_ENCODERS = "A timm or transformers encoder, by hub name or folder. Repeat it to compare encoders."
_HOLDOUT = "Validate externally on these cases, such as site=B. With site alone, on each in turn."
_COMPARE = "A clinician's calls or ordered scores, to set the model beside. Or FINDING=COLUMN."
_BY = "Report each value of this column, or each quarter of its numbers. May be repeated."


@data_options.with_table_options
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
    labels: data_options.Labels = None,
    *,
    table: data_options.Table,
    method: Annotated[list[str] | None, in_panel("Model", "NAME", _METHODS)] = None,
    encoder: Annotated[list[str] | None, in_panel("Model", "NAME|DIR", _ENCODERS)] = None,
    finetune: model_options.Finetune = None,
    augment: model_options.Augment = False,
    preset: model_options.Preset = None,
    config: model_options.Config = None,
    assignments: model_options.Assignments = None,
    seed: model_options.Seed = None,
    max_error: options.MaxError = None,
    sensitivity: options.Sensitivity = None,
    operating_point: options.OperatingPoint = None,
    positive: options.Positive = None,
    grades: options.Grades = None,
    tolerance: options.Tolerance = None,
    tile: model_options.Tile = None,
    mpp: model_options.Mpp = None,
) -> None:
    """Cross-validate by patient, validate externally, and write what a paper needs."""
    import dubito
    from dubito.experiments.study.output import study_files

    study_files(out, [data, labels, config, *(encoder or ())], force)
    settings = model_options.as_config(config, assignments, table, holdout, augment)
    found = dubito.study(
        data,
        labels=labels,
        folds=folds,
        method=method,
        compare=compare,
        by=by or (),
        encoder=encoder,
        finetune=finetune,
        preset=preset,
        config=settings,
        tile=tile,
        mpp=mpp,
        seed=seed,
        max_error=options.parse_max_error(max_error),
        sensitivity=options.parse_sensitivity(sensitivity),
        operating_point=options.parse_operating_point(operating_point),
        positive=positive,
        grades=grades,
        tolerance=tolerance,
        device=device,
        precision=precision,
    )
    found.save(out, force=force)
    say(*found.summary)
    say(
        f"Open {out / 'report.html'}. To check the most doubtful labels, run:",
        f"  dubito serve {out / 'model'} --cases {out / 'label-review.csv'} --images {data}",
    )
    if found.model.skipped_unreadable:
        raise typer.Exit(1)
