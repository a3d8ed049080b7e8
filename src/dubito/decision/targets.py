"""What the user asks the referral rule to guarantee."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from dubito.data.cases import listing
from dubito.data.task import ABSENT, PRESENT, Output, Task
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

# The chance, over the draw of calibration cases, that a certified rule misses any of its targets.
FAILURE_CHANCE = 0.1
# For a rare finding, always saying "absent" would meet the error target.
FINDING_SENSITIVITY = 0.9

Rate = Annotated[float, Field(gt=0, lt=1)]


class Targets(Frozen):
    max_error: Rate | Literal["none"] = 0.05
    """The largest share of accepted cases that may be wrong."""

    sensitivity: dict[str, Rate] = Field(default_factory=dict)
    """By class name, the least share of its true cases that are given its label or referred."""

    operating_point: dict[str, Rate] = Field(default_factory=dict)
    """For one class, the sensitivity that sets its decision threshold. It promises nothing."""

    set_coverage: Rate = 0.9
    """The share of prediction sets that hold the true class, on average."""

    sets_by_class: bool = False
    """Whether `set_coverage` holds within each true class, not only over all cases."""

    @property
    def error_limit(self) -> float | None:
        return None if self.max_error == "none" else self.max_error

    @property
    def promises(self) -> bool:
        return bool(self.error_limit or self.sensitivity)

    def for_output(self, output: Output) -> Self:
        """A rate for `present` holds for every finding, and one for a finding's name beats it."""
        if (finding := output.finding) is None:
            return self

        def own(rates: dict[str, float]) -> dict[str, float]:
            named = {PRESENT: rates[finding]} if finding in rates else {}
            return {name: rates[name] for name in output.classes if name in rates} | named

        usual = {PRESENT: FINDING_SENSITIVITY} if self.error_limit else {}
        sensitivity, point = usual | own(self.sensitivity), own(self.operating_point)
        return self.model_copy(update={"sensitivity": sensitivity, "operating_point": point})

    def check(self, task: Task) -> None:
        """Refuse a target for a class or a finding that the task lacks."""
        known = [PRESENT, ABSENT, *task.findings]
        unknown = [name for name in self.sensitivity | self.operating_point if name not in known]
        if task.findings and unknown:
            raise DubitoError(
                f"There is a target for {listing(unknown)}, but no such finding. Name 'present' "
                f"for all of them, or one of: {listing(task.findings, 40)}."
            )
        for output in task.outputs:
            self.for_output(output).protected(output.classes)

    def protected(self, classes: Sequence[str]) -> list[int]:
        """The index of each class that has a sensitivity target, in the targets' order."""
        if len(self.operating_point) > 1:
            raise DubitoError("An operating point sets the threshold of one class. Name only one.")
        for name in [*self.sensitivity, *self.operating_point]:
            if name not in classes:
                kind = "a sensitivity target" if name in self.sensitivity else "an operating point"
                raise DubitoError(
                    f"There is {kind} for {name!r}, but no such class. "
                    f"Name one of: {', '.join(map(repr, classes))}."
                )
        return [classes.index(name) for name in self.sensitivity]
