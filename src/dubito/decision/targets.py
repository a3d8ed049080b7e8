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
        for name in self.sensitivity:
            if name not in classes:
                raise DubitoError(
                    f"There is a sensitivity target for {name!r}, but no such class. "
                    f"Name one of: {', '.join(map(repr, classes))}."
                )
        return [classes.index(name) for name in self.sensitivity]
