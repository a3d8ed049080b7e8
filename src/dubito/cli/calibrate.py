"""`dubito calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, options
from dubito.cli.opening import check_calibrated_place, open_model
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError


@data_options.with_table_options
def calibrate(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A folder that `train` saved, or an export.")
    ],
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
    labels: data_options.Labels = None,
    *,
    table: data_options.Table,
    max_error: options.MaxError = None,
    sensitivity: options.Sensitivity = None,
    operating_point: options.OperatingPoint = None,
    positive: options.Positive = None,
    tolerance: options.Tolerance = None,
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
        max_error=options.parse_max_error(max_error),
        sensitivity=options.parse_sensitivity(sensitivity),
        operating_point=options.parse_operating_point(operating_point),
        positive=positive,
        tolerance=tolerance,
        site=site,
        set_coverage=set_coverage,
        sets_by_class=sets_by_class,
    )
    calibrated.save(out, force=force)
    say(*calibrated.guarantee.splitlines())
    say(f"Saved the calibrated model to {out}.")
    if calibrated.skipped_unreadable:
        raise typer.Exit(1)
