"""`dubito adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, options
from dubito.cli.terminal import say


@data_options.with_table_options
def adapt(
    model: options.ModelFolder,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="The new site's labelled cases: 40 or more.")
    ],
    out: Annotated[Path, typer.Option(metavar="NEW", help="The folder for the adapted model.")],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    labels: data_options.Labels = None,
    *,
    table: data_options.Table,
    site: options.NewSite = None,
    max_error: options.MaxError = None,
    sensitivity: options.Sensitivity = None,
    operating_point: options.OperatingPoint = None,
    positive: options.Positive = None,
    tolerance: options.Tolerance = None,
) -> None:
    """Teach a model another hospital from a few labelled cases, and certify it there."""
    import dubito
    from dubito.storage.folder import check_destination, model_files

    check_destination(out, force, [data, labels, *model_files(model)])
    adapted = dubito.adapt(
        dubito.load(model, device=device, precision=precision),
        data,
        labels=labels,
        table=table,
        site=site,
        max_error=options.parse_max_error(max_error),
        sensitivity=options.parse_sensitivity(sensitivity),
        operating_point=options.parse_operating_point(operating_point),
        positive=positive,
        tolerance=tolerance,
    )
    adapted.save(out, force=force)
    say(*adapted.guarantee.splitlines())
    say(f"Saved the adapted model to {out}.")
    if adapted.skipped_unreadable:
        raise typer.Exit(1)
