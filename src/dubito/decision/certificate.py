"""What the calibration cases of one band showed."""

from pydantic import Field

from dubito.decision.targets import FAILURE_CHANCE
from dubito.support.frozen import Frozen


class Alternative(Frozen):
    """A target that could be certified, where the one that was asked for could not."""

    max_error: float
    sensitivity: dict[str, float]
    accepts: float  # the share of the calibration cases


class Certificate(Frozen):
    """All but `cases` count one case per unit. Classes are the true ones."""

    cases: int
    units: int
    units_by_class: dict[str, int]
    right_by_class: dict[str, int] = Field(default_factory=dict)  # accepted or not
    missed_by_class: dict[str, int] = Field(default_factory=dict)  # accepted, and wrong
    accepted: int = 0
    accepted_wrong: int = 0
    likely_needed: int | None = None  # an estimate of the units it would take, if none passed
    alternatives: tuple[Alternative, ...] = ()
    failure_chance: float = FAILURE_CHANCE
