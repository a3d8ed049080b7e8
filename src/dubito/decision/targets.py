"""What the user asks the referral rule to guarantee."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from dubito.data.cases import listing
from dubito.data.task import ABSENT, PRESENT, Output, Task
from dubito.decision.risks import ErrorRisk, MissRisk
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

# The chance, over the draw of calibration cases, that a certified rule misses any of its targets.
FAILURE_CHANCE = 0.1
USUAL_ERROR = 0.05
# Without this, calling everyone healthy would meet the error target where a disease is rare.
USUAL_SENSITIVITY = 0.9
EVERY_CLASS = "*"  # the key of a sensitivity that names no class

Rate = Annotated[float, Field(gt=0, lt=1)]
MaxError = float | Literal["none"] | None  # these two as a caller gives them
Sensitivity = Mapping[str, float | Literal["none"]] | float | Literal["none"] | None


class Targets(Frozen):
    max_error: Rate | Literal["none"] = USUAL_ERROR
    """The largest share of accepted cases that may be wrong."""

    sensitivity: dict[str, Rate | Literal["none"]] = Field(default_factory=dict)
    """By class name, the least share that is called right or referred. `*` is every class."""

    operating_point: dict[str, Rate] = Field(default_factory=dict)
    """For one class, the sensitivity that sets its decision threshold. It promises nothing."""

    set_coverage: Rate = 0.9
    """The share of prediction sets that hold the true class, on average."""

    sets_by_class: bool | None = None
    """Whether that holds within each true class. None is yes, unless the sensitivity is none."""

    @field_validator("sensitivity", mode="before")
    @classmethod
    def _for_every_class(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping) else {EVERY_CLASS: given}

    @property
    def error_limit(self) -> float | None:
        return None if self.max_error == "none" else self.max_error

    @property
    def promises(self) -> bool:
        return bool(self.error_limit) or any(x != "none" for x in self.sensitivity.values())

    @property
    def has_sets_by_class(self) -> bool:
        if self.sets_by_class is None:
            return self.sensitivity.get(EVERY_CLASS) != "none"
        return self.sets_by_class

    def renewed(self) -> Self:
        """An earlier release's targets with today's default, where they hold that release's."""
        return self.model_copy(update={"sets_by_class": self.sets_by_class or None})

    def error_risk(self, output: Output) -> ErrorRisk | None:
        return ErrorRisk.of(output, self.error_limit) if self.error_limit else None

    def miss_risks(self, output: Output) -> list[MissRisk]:
        """One for each protected class, and for the positive classes together if that was asked."""
        self._check_classes(output)
        usual: float | Literal["none"] = USUAL_SENSITIVITY if self.error_limit else "none"
        rates: dict[tuple[str, ...], float | Literal["none"]]
        rates = {(name,): usual for name in output.classes}
        if (general := self.sensitivity.get(EVERY_CLASS)) is not None:
            if general != "none" and (positive := output.named_positive):
                others = {names: x for names, x in rates.items() if names[0] not in positive}
                rates = others | {positive: general}
            else:
                rates = dict.fromkeys(rates, general)
        rates |= {(name,): x for name, x in self.sensitivity.items() if name != EVERY_CLASS}
        return [
            MissRisk(
                name=" or ".join(names),
                limit=round(1 - rate, 12),
                tolerance=0 if names[0] in output.positive else output.tolerance,
                classes=output.numbers(names),
                found_as=output.numbers(output.found_as(names[0])),
            )
            for names, rate in rates.items()
            if rate != "none" and len(output.found_as(names[0])) < len(output.classes)
        ]

    def for_output(self, output: Output) -> Self:
        """A rate for `present` holds for every finding, and one for a finding's name beats it."""
        if (finding := output.finding) is None:
            return self

        def own(rates: Mapping[str, Any]) -> dict[str, Any]:
            shared = {name: rates[name] for name in (EVERY_CLASS, *output.classes) if name in rates}
            return shared | ({PRESENT: rates[finding]} if finding in rates else {})

        changes = {
            "sensitivity": own(self.sensitivity),
            "operating_point": own(self.operating_point),
        }
        return self.model_copy(update=changes)

    def check(self, task: Task) -> None:
        """Refuse a target for a class or a finding that the task lacks."""
        known = [EVERY_CLASS, PRESENT, ABSENT, *task.findings]
        unknown = [name for name in [*self.sensitivity, *self.operating_point] if name not in known]
        if task.findings and unknown:
            raise DubitoError(
                f"There is a target for {listing(unknown)}, but no such finding. Name 'present' "
                f"for all of them, or one of: {listing(task.findings, 40)}."
            )
        for output in task.outputs:
            self.for_output(output)._check_classes(output)

    def _check_classes(self, output: Output) -> None:
        if len(self.operating_point) > 1:
            raise DubitoError("An operating point sets the threshold of one class. Name only one.")
        named = {
            "a sensitivity target": self.sensitivity.keys() - {EVERY_CLASS},
            "an operating point": self.operating_point.keys(),
        }
        for kind, names in named.items():
            if unknown := sorted(names - set(output.classes)):
                raise DubitoError(
                    f"There is {kind} for {listing(unknown)}, but no such class. "
                    f"Name one of: {listing(output.classes, 40)}."
                )
