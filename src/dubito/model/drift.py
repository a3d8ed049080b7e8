"""What drift does to decisions: in a whole batch, or in cases that are answered as they come."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dubito.decision.drift import FEWEST_CASES, NEXT_STEP
from dubito.decision.policy import Policy
from dubito.decision.reasons import Reason, Referral
from dubito.decision.sites import BySite
from dubito.model.predictions import Predictions
from dubito.model.repeats import Repeats

logger = logging.getLogger(__name__)


class Watcher:
    """Each site's cases are judged together, so that a small site cannot hide in a large one."""

    def __init__(self, record: BySite, refers: bool) -> None:
        self._record, self.refers = record, refers
        self._sites: dict[str, _SiteWatch] = {}

    def count(self, rows: Predictions) -> None:
        for watch, own in self._by_site(rows):
            watch.count(rows.take(own))

    def warning(self) -> str | None:
        """Of all the cases so far, as one batch."""
        return " ".join(self._warnings().values()) or None

    def referred_sites(self) -> list[str]:
        """Those whose cases so far must all be referred."""
        return list(self._warnings()) if self.refers else []

    def log_warning(self) -> None:
        if warning := self.warning():
            referred = " Until then they are referred; `--on-drift warn` would only warn."
            logger.warning("%s%s", warning, referred if self.refers else "")

    def judge(self, rows: Predictions) -> Predictions:
        """These rows as one batch."""
        self.count(rows)
        referred = self.referred_sites()
        return drifted(rows, np.array([site in referred for site in sources(rows)], bool))

    def follow(self, rows: Predictions) -> Predictions:
        """These next rows, referred for as long as their site's recent cases have drifted."""
        alarms = self.alarms(rows)
        return drifted(rows, alarms) if self.refers else rows

    def alarms(self, rows: Predictions, quiet: bool = False) -> np.ndarray:
        """Takes in these next rows, and returns whether the alarm is on at each."""
        alarms = np.zeros(len(rows), bool)
        for watch, own in self._by_site(rows):
            was_alarmed = watch.is_alarmed
            alarms[own] = watch.follow(rows.take(own))
            if alarms[own].any() and not was_alarmed and not quiet:
                referred = ", so they are referred" if self.refers else ""
                logger.warning(
                    "Possible drift: the recent images differ from the calibration images. The "
                    f"error guarantee may not hold{referred}. {NEXT_STEP}"
                )
        return alarms

    def following(self, stream: Iterable[Predictions]) -> Iterator[Predictions]:
        yield from map(self.follow, stream)
        if warning := self.warning():
            logger.warning("%s", warning)

    def _warnings(self) -> dict[str, str]:
        found = {site: watch.warning() for site, watch in self._sites.items()}
        is_named = len(found) > 1
        return {s: f"{s}: {x}" if s and is_named else x for s, x in found.items() if x}

    def _by_site(self, rows: Predictions) -> Iterator[tuple["_SiteWatch", np.ndarray]]:
        names = sources(rows)
        for name, site in dict(zip(names, rows.sites, strict=True)).items():
            if policies := self._record.policies_at(site):
                if name not in self._sites:
                    self._sites[name] = _SiteWatch(policies)
                yield self._sites[name], np.flatnonzero([each == name for each in names])


def sources(rows: Predictions) -> list[str]:
    """Each row's site: that of its rule or, under a rule with no name, the one that it names."""
    pairs = zip(rows.sites, rows.identities, strict=True)
    return [site or (case.site or "").casefold() for site, case in pairs]


class _SiteWatch:
    """Several findings must all raise the alarm, since a batch of one finding is no drift.

    One that had too few calibration cases could hardly ever raise it, so it is not asked.
    """

    def __init__(self, policies: Sequence[Policy]) -> None:
        able = [policy for policy in policies if policy.certificate.cases >= FEWEST_CASES]
        self._watches = {policy.output: policy.watch() for policy in able or policies}
        self._repeats = Repeats()
        self.is_alarmed = False

    def count(self, rows: Predictions) -> None:
        for watch, scores in zip(self._watches.values(), self._scores(rows), strict=True):
            watch.count(*scores)

    def warning(self) -> str | None:
        warnings = [watch.warning() for watch in self._watches.values()]
        return warnings[0] if all(warnings) else None

    def follow(self, rows: Predictions) -> np.ndarray:
        pairs = zip(self._watches.values(), self._scores(rows), strict=True)
        alarms = np.all([watch.follow(*scores) for watch, scores in pairs], axis=0)
        self.is_alarmed = bool(alarms[-1])
        return alarms[np.cumsum(rows.outputs == 0) - 1]  # a case's rows start with its first output

    def _scores(self, rows: Predictions) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """A case that is not new is given no band, so that no check sees it."""
        is_new = list(map(self._repeats.is_new, compress(rows.identities, rows.outputs == 0)))
        found = rows.evidence
        for output in self._watches:
            own = rows.outputs == output
            yield found.atypicality[own], found.doubt[own], np.where(is_new, found.bands[own], -1)


def drifted(rows: Predictions, among: np.ndarray | bool = True) -> Predictions:
    """With drift as the reason, unless a case has a more basic one, such as being unfamiliar."""
    changed = among & (rows.accepted | rows.referred_as(Reason.UNCERTAIN))
    referrals = np.where(changed, np.array(Referral(Reason.DRIFT)), np.array(rows.referrals))
    return replace(rows, accepted=rows.accepted & ~changed, referrals=referrals.tolist())
