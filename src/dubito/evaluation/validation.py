"""Whether an evaluation is external: on cases from a site that had no part in the model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dubito.data.cases import Case
from dubito.data.names import plain
from dubito.data.patients import is_placeholder
from dubito.data.sites import site_of
from dubito.data.tables.options import parse_condition
from dubito.evaluation.selection import Selection

_PLACES = ("site", "hospital", "centre", "center", "clinic", "institution")
_ONLY_IF = "The validation is external only if they come from another hospital."
_MAY_BE_WORSE = "At another hospital, the model may do much worse."


@dataclass(frozen=True)
class Validation:
    kind: Literal["external", "internal", "unknown", "not independent"]
    description: str  # names no site, so that a copy for sharing can keep it


def validation_of(selection: Selection, holdout: str | None) -> Validation:
    """`holdout` is the COLUMN=VALUE that training set aside, if any."""
    if selection.warnings:
        return Validation("not independent", "The model has seen some of these cases or patients.")
    here, used = _sites(selection.cases), _sites(selection.used)
    if (here & used) - {None}:
        share = "Some of these cases" if here - used else "These cases"
        cause = f"{share} come from a site that also gave training or calibration cases."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    held_out = holdout and selection.set_aside and parse_condition(holdout, "--holdout")[0]
    if (used and None not in here | used) or (held_out and plain(held_out) in _PLACES):
        return Validation("external", "No training or calibration case came from their site.")
    if held_out:
        return Validation("unknown", f"Training set these cases aside by '{held_out}'. {_ONLY_IF}")
    if selection.set_aside:
        cause = "These cases were set aside from the data set that trained the model."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    return Validation("unknown", f"The model has not seen these cases. {_ONLY_IF}")


def _sites(cases: Iterable[Case]) -> set[str | None]:
    """With None among them if any case's is not known."""
    cells = {site_of(case) or "" for case in cases}
    return {None if is_placeholder(cell) else cell.casefold() for cell in cells}
