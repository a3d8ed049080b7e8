"""What the calibration cases of one band showed."""

from pydantic import Field

from dubito.decision.risks import ErrorRisk, MissRisk
from dubito.decision.targets import FAILURE_CHANCE
from dubito.support.frozen import Frozen


class Promise(Frozen):
    risk: ErrorRisk | MissRisk
    is_guaranteed: bool


class Alternative(Frozen):
    """A promise that could be certified, where the one that was asked for accepts few cases."""

    max_error: float | None  # None for the sensitivity of `positive` alone
    tolerance: int | None = None  # None keeps the model's own
    positive: tuple[str, ...] = ()
    accepts: float  # the share of the calibration cases


class Certificate(Frozen):
    """All but `cases` count one case per unit. Classes are the true ones."""

    cases: int
    units: int
    units_by_class: dict[str, int]
    right_by_class: dict[str, int] = Field(default_factory=dict)  # accepted or not
    missed_by_class: dict[str, int] = Field(default_factory=dict)  # and accepted
    accepted: int = 0
    accepted_wrong: int = 0
    promises: tuple[Promise, ...] = ()  # one for each target
    likely_needed: int | None = None  # an estimate of the units it would take, if none passed
    alternatives: tuple[Alternative, ...] = ()
    failure_chance: float = FAILURE_CHANCE

    @property
    def guaranteed(self) -> list[ErrorRisk | MissRisk]:
        return [promise.risk for promise in self.promises if promise.is_guaranteed]

    @property
    def not_guaranteed(self) -> list[ErrorRisk | MissRisk]:
        return [promise.risk for promise in self.promises if not promise.is_guaranteed]

    @property
    def error_risk(self) -> ErrorRisk | None:
        return next((x.risk for x in self.promises if isinstance(x.risk, ErrorRisk)), None)

    def units_of(self, risk: MissRisk) -> int:
        units = list(self.units_by_class.values())
        return sum(units[index] for index in risk.classes)
