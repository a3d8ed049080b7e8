"""The arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dubito.support.errors import DubitoError


def in_panel(panel: str, metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **limits)


ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` saved.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="Class folders, split folders, a folder with --labels, or MedMNIST (a name or .npz).",
    ),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cuda, mps or cpu. By default, the first that works."),
]
Precision = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="auto (the fastest that is safe here), float32 or bfloat16. A model remembers it.",
    ),
]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Replace a model, or files that this command did not write. Never an input."
    ),
]
MaxError = Annotated[
    str | None,
    in_panel(
        "Referral",
        "RATE",
        "The largest share of accepted cases that may be wrong, with 90% confidence. "
        "By default 0.05, or a saved model's own. `none` asks for no guarantee.",
    ),
]
Sensitivity = Annotated[
    list[str] | None,
    in_panel(
        "Referral",
        "[CLASS=]RATE",
        "Guarantee that this share of a class is called right or referred, such as malignant=0.98. "
        "By default 0.9 for each class. A rate alone is for the --positive classes, or else for "
        "each. `none` protects no class. May be repeated.",
    ),
]
OperatingPoint = Annotated[
    str | None,
    in_panel(
        "Referral",
        "CLASS=RATE",
        "Move the decision threshold to find this share of a class, such as malignant=0.95. "
        "Unlike --sensitivity, it changes predictions, and guarantees nothing.",
    ),
]
Positive = Annotated[
    list[str] | None,
    in_panel(
        "Referral", "CLASS", "The disease. Repeat it for several classes. The model remembers it."
    ),
]
Grades = Annotated[
    str | None,
    in_panel(
        "Data",
        "A,B,C",
        "The classes from the lowest grade to the highest. Numbers are ordered without it. "
        "`none` says that the classes have no order.",
    ),
]
Tolerance = Annotated[
    int | None,
    in_panel(
        "Referral",
        "N",
        "For grades: an answer is wrong only if it is more than N grades off. "
        "By default 0, or a saved model's own.",
    ),
]
Site = Annotated[
    str | None,
    in_panel(
        "Referral", "NAME", "The cases' site, if the model has several and no table names it."
    ),
]
NewSite = Annotated[
    str | None,
    in_panel("Referral", "NAME", "The name of DATA's site. By default, the table's `site` column."),
]
OnDrift = Annotated[
    str | None,
    in_panel(
        "Referral",
        "refer|warn",
        "When the images differ from the calibration images: refer them, or only warn. "
        "By default refer; warn for a model from the first release.",
    ),
]
TrueMpp = Annotated[
    float | None,
    in_panel(
        "Slides", "MICRONS", "The slides' true microns per pixel, whatever they state.", "--mpp"
    ),
]


def parse_max_error(text: str | None) -> float | Literal["none"] | None:
    if text is None or text.lower() == "none":
        return None if text is None else "none"
    try:
        return float(text)
    except ValueError:
        raise DubitoError(
            f"--max-error takes a rate such as 0.05, or none, not {text!r}."
        ) from None


def parse_operating_point(target: str | None) -> dict[str, float] | None:
    if target is None:
        return None
    name, _, rate = target.rpartition("=")
    if not name or (number := _number(rate)) is None:
        raise DubitoError(
            f"--operating-point takes CLASS=RATE, such as malignant=0.98, not {target!r}."
        )
    return {name: number}


def parse_sensitivity(targets: Sequence[str] | None) -> dict[str, float | Literal["none"]] | None:
    from dubito.decision.targets import EVERY_CLASS

    rates: dict[str, float | Literal["none"]] = {}
    for target in targets or []:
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
