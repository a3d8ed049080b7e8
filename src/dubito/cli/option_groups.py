"""Groups of options, each of which a command takes as one parameter."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from dubito.cli.options import Grades, Labels, in_panel
from dubito.support.errors import DubitoError

Given = dict[str, Any]  # the options of one group that were given, by their names in Python

_PRESETS = (
    "fast keeps the encoder frozen, and best trains more and for longer. "
    "The papers' are paper, paper-small and mc-dropout-report."
)
_FINETUNE = (
    "Train the whole encoder for at most this long; 0 freezes it. By default, trials decide."
)


def _text(help: str, metavar: str = "NAME") -> Any:
    return Annotated[str | None, in_panel("Data", metavar, help)]


# One for each field of TableOptions.
_TABLE = {
    "image_column": _text("The table's column of files, folders or DICOM UIDs."),
    "label_column": _text("The table's column of labels."),
    "group_column": _text("The patient, lesion or slide, which no split may part."),
    "split_column": _text("The table's column of train, val or test."),
    "case_column": _text("Make one case of the images that share this column or DICOM tag."),
    "case_label": _text(
        "With --case-column: each image keeps its own label, and the case has the worst.", "worst"
    ),
    "quality_column": _text("People's ratings of image quality, to learn. Blank is not rated."),
    "region_column": _text(
        "Crop each image to a column of masks or boxes, or to four such as x,y,width,height. "
        "Add :xyxy for corners, :cxcywh for centres or :xywh for sizes."
    ),
    "findings": _text(
        "Learn several findings: one column of lists, or yes/no columns.", "COLUMN[,COLUMN...]"
    ),
    "covariates": _text(
        "Columns or DICOM tags to use beside the image, such as age,sex.", "COLUMN[,COLUMN...]"
    ),
    "where": Annotated[
        list[str] | None,
        in_panel("Data", "COLUMN=VALUE", "Use only these rows, such as site=B. May be repeated."),
    ],
    "encoding": _text("The table's text encoding, such as cp1250, if its names are misread."),
}
_TARGETS = {
    "max_error": Annotated[
        str | None,
        in_panel(
            "Referral",
            "RATE",
            "The largest share of accepted cases that may be wrong, with 90% confidence. "
            "By default 0.05, or a saved model's own. `none` asks for no guarantee.",
        ),
    ],
    "sensitivity": Annotated[
        list[str] | None,
        in_panel(
            "Referral",
            "[CLASS=]RATE",
            "Guarantee that this share of a class is called right or referred, such as "
            "malignant=0.98. By default 0.9 for each class. A rate alone is for the --positive "
            "classes, or else for each. `none` protects no class. May be repeated.",
        ),
    ],
    "operating_point": Annotated[
        str | None,
        in_panel(
            "Referral",
            "CLASS=RATE",
            "Move the decision threshold to find this share of a class, such as malignant=0.95. "
            "Unlike --sensitivity, it changes predictions, and guarantees nothing.",
        ),
    ],
    "positive": Annotated[
        list[str] | None,
        in_panel(
            "Referral",
            "CLASS",
            "The disease. Repeat it for several classes. The model remembers it.",
        ),
    ],
    "tolerance": Annotated[
        int | None,
        in_panel(
            "Referral",
            "N",
            "For grades: an answer is wrong only if it is more than N grades off. "
            "By default 0, or a saved model's own.",
        ),
    ],
}
_TRAINING = {
    "finetune": Annotated[int | None, in_panel("Model", "EPOCHS", _FINETUNE)],
    "augment": Annotated[
        bool | None, in_panel("Model", "", "Augment the images while fine-tuning.", "--augment")
    ],
    "preset": Annotated[str | None, in_panel("Model", "NAME", _PRESETS)],
    "config": Annotated[
        Path | None, in_panel("Model", "FILE.toml", "Settings. Options override them.")
    ],
    "assignments": Annotated[
        list[str] | None,
        in_panel("Model", "KEY=VALUE", "One setting, such as options.dropout=0.3.", "--set"),
    ],
    "seed": Annotated[
        int | None, in_panel("Model", "N", "Seeds the splits and the training. By default, 0.")
    ],
    "tile": Annotated[
        int | None, in_panel("Slides", "PIXELS", "Score slides, by tiles of this size.")
    ],
    "mpp": Annotated[
        float | None, in_panel("Slides", "MICRONS", "Cut tiles at this many microns per pixel.")
    ],
    "grades": Grades,
}
_GROUPS = {"table": _TABLE, "targets": _TARGETS, "training": _TRAINING}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Put a group's options in the place of the parameter of its name, which gets those given."""
    signature = inspect.signature(command)

    @functools.wraps(command)
    def gathering(*arguments: Any, **named: Any) -> None:
        for group in _GROUPS.keys() & signature.parameters.keys():
            values = {name: named.pop(name, None) for name in _GROUPS[group]}
            named[group] = {name: _parsed(name, x) for name, x in values.items() if x is not None}
        if Labels in command.__annotations__.values():
            named["labels"] = _one_or_several(named.get("labels"))
        command(*arguments, **named)

    parameters = []
    for parameter in signature.parameters.values():
        if parameter.name in _GROUPS:
            for name, option in _GROUPS[parameter.name].items():
                parameters.append(parameter.replace(name=name, annotation=option, default=None))
        else:
            parameters.append(parameter)
    # Typer reads both.
    vars(gathering)["__signature__"] = signature.replace(parameters=parameters)
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering


def training_arguments(training: Given, table: Given, holdout: str | None) -> Given:
    """For `train` and `study`. Options beat --set, which beats the file of settings."""
    from dubito.storage.settings import merge, parse_assignment, read_config

    arguments = dict(training)
    changes = [
        *map(parse_assignment, arguments.pop("assignments", [])),
        {"table": table or None, "splits": {"holdout": holdout}},
        {"finetuning": {"augment": arguments.pop("augment", None)}},
    ]
    config = functools.reduce(merge, changes, read_config(arguments.get("config")))
    return arguments | {"config": config}


def _one_or_several(tables: list[Path] | None) -> Path | list[Path] | None:
    return tables[0] if tables and len(tables) == 1 else tables or None


def _parsed(name: str, value: Any) -> Any:
    parsers: dict[str, Callable[[Any], Any]] = {
        "max_error": _max_error,
        "sensitivity": _sensitivity,
        "operating_point": _operating_point,
    }
    return parsers[name](value) if name in parsers else value


def _max_error(text: str) -> float | Literal["none"]:
    if text.lower() == "none":
        return "none"
    if (number := _number(text)) is None:
        raise DubitoError(f"--max-error takes a rate such as 0.05, or none, not {text!r}.")
    return number


def _operating_point(target: str) -> dict[str, float]:
    name, _, rate = target.rpartition("=")
    if not name or (number := _number(rate)) is None:
        raise DubitoError(
            f"--operating-point takes CLASS=RATE, such as malignant=0.98, not {target!r}."
        )
    return {name: number}


def _sensitivity(targets: Sequence[str]) -> dict[str, float | Literal["none"]] | None:
    from dubito.decision.targets import EVERY_CLASS

    rates: dict[str, float | Literal["none"]] = {}
    for target in targets:
        name, equals, rate = target.rpartition("=")
        number = _number(rate)
        if (equals and not name) or (number is None and rate.lower() != "none"):
            raise DubitoError(
                "--sensitivity takes CLASS=RATE, such as malignant=0.98, or a rate alone, or none, "
                f"not {target!r}."
            )
        rates[name or EVERY_CLASS] = "none" if number is None else number
    return rates or None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
