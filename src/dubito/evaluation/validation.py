"""Whether an evaluation is external: on cases from a site that had no part in the model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dubito.data.cases import Case
from dubito.data.sites import site_of
from dubito.evaluation.selection import Selection

_ONLY_IF = "The validation is external only if they come from another hospital."
_MAY_BE_WORSE = "At another hospital, the model may do much worse."


@dataclass(frozen=True)
class Validation:
    kind: Literal["external", "internal", "unknown", "not independent"]
    description: str  # names no site, so that a copy for sharing can keep it


def validation_of(selection: Selection) -> Validation:
    """A model does not say where its cases came from, so only the data can show it."""
    if selection.warnings:
        return Validation("not independent", "The model has seen some of these cases or patients.")
    here, used = _sites(selection.cases), _sites(selection.used)
    if (here & used) - {None}:
        share = "Some of these cases" if here - used else "These cases"
        cause = f"{share} come from a site that also gave training or calibration cases."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    if used and None not in here | used:
        return Validation("external", "No training or calibration case came from their site.")
    if selection.set_aside and here == used == {None}:
        cause = "These cases were set aside from the training data, which names no site."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    advice = ""
    if selection.set_aside and not used:
        advice = " To check that, evaluate on the whole training table."
    return Validation("unknown", f"The model did not learn from these cases. {_ONLY_IF}{advice}")


def _sites(cases: Iterable[Case]) -> set[str | None]:
    """With None among them if any case's is not known."""
    return {site and site.casefold() for site in map(site_of, cases)}
