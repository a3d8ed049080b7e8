"""What the user asks the referral rule to guarantee."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

# The chance, over the draw of calibration cases, that a certified rule misses any of its targets.
FAILURE_CHANCE = 0.1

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
