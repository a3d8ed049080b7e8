"""`dubito train`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, model_options, options
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.locations import destination
from dubito.support.outputs import Outputs


@data_options.with_table_options
def train(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    labels: data_options.Labels = None,
    *,
    table: data_options.Table,
    holdout: data_options.Holdout = None,
    method: Annotated[str | None, in_panel("Model", "NAME", model_options.METHODS)] = None,
    encoder: model_options.Encoder = None,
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
    """Train a model on labelled images, and certify when it may answer."""
    import dubito
    from dubito.model.unfinished import is_unfinished, saved_first
    from dubito.storage.folder import check_destination

    inputs = [data, labels, config, encoder]
    check_destination(out, force or is_unfinished(out, "train"), inputs)
    splits = destination(out).with_name(f"{destination(out).name}.splits.csv")
    Outputs("train", [splits], inputs, force).check()
    model = dubito.train(
        data,
        labels=labels,
        method=method,
        encoder=encoder,
        finetune=finetune,
        preset=preset,
        config=model_options.as_config(config, assignments, table, holdout, augment),
        seed=seed,
        max_error=options.parse_max_error(max_error),
        sensitivity=options.parse_sensitivity(sensitivity),
        operating_point=options.parse_operating_point(operating_point),
        positive=positive,
        grades=grades,
        tolerance=tolerance,
        tile=tile,
        mpp=mpp,
        device=device,
        precision=precision,
    )
    with saved_first(model, out, "train", force):
        model.save_splits(splits, force=force)
    say(*model.guarantee.splitlines())
    say(f"Saved the model to {out}, and its splits beside it as {splits.name}.")
    if model.skipped_unreadable:
        raise typer.Exit(1)
