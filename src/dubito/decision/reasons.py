"""Why a case is referred."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """Each value begins the `reason` column, where users' scripts look for it."""

    UNREADABLE = "unreadable"
    NO_TISSUE = "no tissue"
    NO_REGION = "no region"
    INCOMPLETE = "incomplete"
    UNFAMILIAR = "unfamiliar"
    UNPROVED = "unproved"
    UNCERTIFIED = "uncertified"
    DRIFT = "drift"
    UNCERTAIN = "uncertain"


_USUAL_DETAILS = {
    Reason.UNFAMILIAR: "unlike the images that the model knows",
    Reason.UNPROVED: "a small change to the image might alter the answer",
    Reason.UNCERTIFIED: "calibration could not guarantee the targets",
    Reason.DRIFT: "these images differ from the calibration images; label 40 and run dubito adapt",
    Reason.UNCERTAIN: "too much doubt for the guaranteed error rate",
}


@dataclass(frozen=True)
class Referral:
    reason: Reason
    detail: str | None = None  # None takes the reason's usual words

    def __str__(self) -> str:
        detail = _USUAL_DETAILS[self.reason] if self.detail is None else self.detail
        return f"{self.reason}: {detail}" if detail else str(self.reason)


TOO_LARGE = Referral(Reason.UNREADABLE, "its values are too large to compute with")
