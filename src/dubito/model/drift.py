"""What drift does to decisions: in a whole batch, or in cases that are answered as they come."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dubito.decision.drift import FEWEST_CASES, NEXT_STEP
from dubito.decision.policy import Policy
from dubito.decision.reasons import Reason, Referral
from dubito.model.predictions import Predictions

logger = logging.getLogger(__name__)


class Watcher:
    """Several findings must all raise the alarm, since a batch of one finding is no drift.

    One that had too few calibration cases could hardly ever raise it, so it is not asked.
    """

    def __init__(self, policies: Sequence[Policy], refers: bool) -> None:
        able = [i for i, policy in enumerate(policies) if policy.certificate.cases >= FEWEST_CASES]
        self._asked, self._outputs = able or range(len(policies)), len(policies)
        self._watches = [policies[output].watch() for output in self._asked]
        self._is_alarmed = False
        self.refers = refers

    def count(self, rows: Predictions) -> None:
        for watch, scores in zip(self._watches, self._scores(rows), strict=True):
            watch.count(*scores)

    def warning(self) -> str | None:
        """Of all the cases so far, as one batch."""
        warnings = [watch.warning() for watch in self._watches]
        return warnings[0] if all(warnings) else None

    def refers_batch(self) -> bool:
        """Whether all the cases so far must be referred. It logs any warning."""
        if warning := self.warning():
            referred = " Until then they are referred; `--on-drift warn` would only warn."
            logger.warning("%s%s", warning, referred * self.refers)
        return bool(warning) and self.refers

    def follow(self, rows: Predictions) -> Predictions:
        """These next rows, referred for as long as the recent cases have drifted."""
        pairs = zip(self._watches, self._scores(rows), strict=True)
        alarms = np.all([watch.follow(*scores) for watch, scores in pairs], axis=0)
        if alarms.any() and not self._is_alarmed:
            logger.warning(
                "Possible drift: the recent images differ from the calibration images. The error "
                f"guarantee may not hold{', so they are referred' * self.refers}. {NEXT_STEP}"
            )
        self._is_alarmed = bool(alarms[-1])
        return drifted(rows, alarms.repeat(self._outputs)) if self.refers else rows

    def following(self, stream: Iterable[Predictions]) -> Iterator[Predictions]:
        yield from map(self.follow, stream)
        if warning := self.warning():
            logger.warning("%s", warning)

    def _scores(self, rows: Predictions) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        found = rows.evidence
        for output in self._asked:
            own = slice(output, None, self._outputs)
            yield found.atypicality[own], found.doubt[own], found.bands[own]


def drifted(rows: Predictions, among: np.ndarray | bool = True) -> Predictions:
    """With drift as the reason, unless a case has a more basic one, such as being unfamiliar."""
    changed = among & (rows.accepted | rows.referred_as(Reason.UNCERTAIN))
    referrals = np.where(changed, np.array(Referral(Reason.DRIFT)), np.array(rows.referrals))
    return replace(rows, accepted=rows.accepted & ~changed, referrals=referrals.tolist())
