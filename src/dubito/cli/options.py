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
        "The most error among accepted cases, with 90% confidence. At first, 0.05. "
        "`none` asks for no guarantee.",
    ),
]
Sensitivity = Annotated[
    list[str] | None,
    in_panel(
        "Referral",
        "CLASS=RATE",
        "Find or refer at least this share of a class, such as malignant=0.98.",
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


def parse_sensitivity(targets: Sequence[str] | None) -> dict[str, float] | None:
    rates = {}
    for target in targets or []:
        name, _, rate = target.rpartition("=")
        try:
            rates[name] = float(rate)
        except ValueError:
            name = ""
        if not name:
            raise DubitoError(
                f"--sensitivity takes CLASS=RATE, such as malignant=0.98, not {target!r}."
            )
    return rates or None
