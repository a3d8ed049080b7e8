"""`dubito train`."""

from functools import reduce
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, options
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.locations import destination
from dubito.support.outputs import Outputs
from dubito.support.receipts import last_writer
from dubito.support.recognition import looks_like_splits

_METHODS = (
    "robust (default), provable, multiscale, ladine, "
    "mc-dropout, aleatoric, softmax, deep-ensemble, sevit or card."
)
_PRESETS = "paper, paper-small or mc-dropout-report."
_ENCODERS = (
    "A timm or transformers encoder, by hub name or folder. By default, facebook/dinov2-small."
)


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
    method: Annotated[str | None, in_panel("Model", "NAME", _METHODS)] = None,
    encoder: Annotated[str | None, in_panel("Model", "NAME|DIR", _ENCODERS)] = None,
    finetune: Annotated[
        int | None, in_panel("Model", "EPOCHS", "Train the encoder too, for at most this long.")
    ] = None,
    augment: Annotated[
        bool, in_panel("Model", "", "Augment the images while fine-tuning.", "--augment")
    ] = False,
    preset: Annotated[str | None, in_panel("Model", "NAME", _PRESETS)] = None,
    config: Annotated[
        Path | None, in_panel("Model", "FILE.toml", "Any settings. Options beat it.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        in_panel("Model", "KEY=VALUE", "One setting, such as options.dropout=0.3.", "--set"),
    ] = None,
    seed: Annotated[
        int | None, in_panel("Model", "N", "Seeds the splits and the training. By default, 0.")
    ] = None,
    max_error: options.MaxError = None,
    sensitivity: options.Sensitivity = None,
    operating_point: options.OperatingPoint = None,
    positive: options.Positive = None,
    tile: Annotated[
        int | None, in_panel("Slides", "PIXELS", "Score slides, by tiles of this size.")
    ] = None,
    mpp: Annotated[
        float | None, in_panel("Slides", "MICRONS", "Cut tiles at this many microns per pixel.")
    ] = None,
) -> None:
    """Train a model on labelled images, and certify when it may answer."""
    import dubito
    from dubito.storage.folder import check_destination
    from dubito.storage.settings import merge, parse_assignment, read_config

    inputs = [data, labels, config, encoder]
    check_destination(out, force, inputs)
    splits = destination(out).with_name(f"{destination(out).name}.splits.csv")
    # Without a receipt, only the new table can show whether the one that is there was edited.
    is_undecided = not last_writer(destination(splits)) and looks_like_splits(splits)
    Outputs("train", [splits], inputs, force or is_undecided).check()
    flags = {
        "table": table or None,
        "splits": {"holdout": holdout},
        "finetuning": {"augment": augment or None},
    }
    model = dubito.train(
        data,
        labels=labels,
        method=method,
        encoder=encoder,
        finetune=finetune,
        preset=preset,
        config=reduce(
            merge, [*map(parse_assignment, assignments or []), flags], read_config(config)
        ),
        seed=seed,
        max_error=options.parse_max_error(max_error),
        sensitivity=options.parse_sensitivity(sensitivity),
        operating_point=options.parse_operating_point(operating_point),
        positive=positive,
        tile=tile,
        mpp=mpp,
        device=device,
        precision=precision,
    )
    model.save(out, force=force)
    model.save_splits(splits, force=force)
    say(f"Saved the model to {out}, and its splits beside it as {splits.name}.")
    say(*model.guarantee.splitlines())
    if model.skipped_unreadable:
        raise typer.Exit(1)
