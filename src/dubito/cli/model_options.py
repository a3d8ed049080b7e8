"""The options that say what model to train, shared by `train` and `study`."""

from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from dubito.cli.data_options import Table
from dubito.cli.options import in_panel

METHODS = (
    "robust (default), provable, multiscale, ladine, "
    "mc-dropout, aleatoric, softmax, deep-ensemble, sevit or card."
)
_PRESETS = (
    "fast keeps the encoder frozen, and best trains more and for longer. "
    "The papers' are paper, paper-small and mc-dropout-report."
)
_FINETUNE = (
    "Train the whole encoder for at most this long; 0 freezes it. By default, trials decide."
)
_ENCODERS = (
    "A timm or transformers encoder, by hub name or folder. By default, facebook/dinov2-small."
)

Encoder = Annotated[str | None, in_panel("Model", "NAME|DIR", _ENCODERS)]
Finetune = Annotated[int | None, in_panel("Model", "EPOCHS", _FINETUNE)]
Augment = Annotated[
    bool, in_panel("Model", "", "Augment the images while fine-tuning.", "--augment")
]
Preset = Annotated[str | None, in_panel("Model", "NAME", _PRESETS)]
Config = Annotated[Path | None, in_panel("Model", "FILE.toml", "Settings. Options override them.")]
Assignments = Annotated[
    list[str] | None,
    in_panel("Model", "KEY=VALUE", "One setting, such as options.dropout=0.3.", "--set"),
]
Seed = Annotated[
    int | None, in_panel("Model", "N", "Seeds the splits and the training. By default, 0.")
]
Tile = Annotated[int | None, in_panel("Slides", "PIXELS", "Score slides, by tiles of this size.")]
Mpp = Annotated[
    float | None, in_panel("Slides", "MICRONS", "Cut tiles at this many microns per pixel.")
]


def as_config(
    config: Path | None,
    assignments: list[str] | None,
    table: Table,
    holdout: str | None,
    augment: bool,
) -> dict[str, Any]:
    """The file's settings, under those of --set, under those that have options of their own."""
    from dubito.storage.settings import merge, parse_assignment, read_config

    flags = {
        "table": table or None,
        "splits": {"holdout": holdout},
        "finetuning": {"augment": augment or None},
    }
    return reduce(merge, [*map(parse_assignment, assignments or []), flags], read_config(config))
