"""The arguments and options that several commands share."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from dubito.support.errors import DubitoError

if TYPE_CHECKING:
    from dubito.model.model import Model

logger = logging.getLogger(__name__)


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
        "CLASS=RATE",
        "Guarantee that this share of a class is found or referred, such as malignant=0.98. "
        "It changes which cases are referred, and no prediction.",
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
    str | None,
    in_panel(
        "Referral", "CLASS", "The class that sensitivity is reported for. The model remembers it."
    ),
]
Site = Annotated[
    str | None,
    in_panel("Referral", "NAME", "Use this site's rule. By default, the one certified last."),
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


def deployed(model: "Model", site: str | None, on_drift: str | None) -> "Model":
    """The model as --site and --on-drift ask for it."""
    record = model.record
    if site is None and (others := [name for name in record.sites if name != record.site]):
        rule = f"the rule for '{record.site}'" if record.site else "one rule for all sites"
        logger.warning(f"No --site was given, so {rule} is used. Others: {', '.join(others)}.")
    return model.at_site(site).reacting(on_drift)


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
    return None if target is None else parse_sensitivity([target], "--operating-point")


def parse_sensitivity(
    targets: Sequence[str] | None, flag: str = "--sensitivity"
) -> dict[str, float] | None:
    rates = {}
    for target in targets or []:
        name, _, rate = target.rpartition("=")
        try:
            rates[name] = float(rate)
        except ValueError:
            name = ""
        if not name:
            raise DubitoError(f"{flag} takes CLASS=RATE, such as malignant=0.98, not {target!r}.")
    return rates or None
