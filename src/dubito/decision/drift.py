"""Whether many cases together differ from the calibration cases: in a batch, or as they arrive."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from dubito.decision.evidence import LabelledEvidence
from dubito.support.frozen import Frozen

FEWEST_CASES = 10  # in a batch, or in a class of the reference
CASES_PER_UNIT = 3  # patients may be unknown, so this many images count as one
_TOLERANCE = 0.02  # an excess that is not worth an alarm, however large the batch
_ALARM = 6.0  # minus the log of each check's false alarm rate, by Chernoff's bound
_BULK_ALARM = 3.0  # another scanner moves most images a little, so this check gets most of the 2%
_SHARE_WITHOUT_REFERENCE = 0.25

STREAM_FALSE_ALARM_CHANCE = 0.01  # in a stream of any length
_BETS = np.array([0.25, 0.5, 0.85])  # how far a drifted share lies from its limit towards 1
_STAKE_AT_ONCE = 0.5  # at another hospital, drift starts with the first case
_HALF_SPENT_AFTER = 50  # cases, of the rest, which is placed on each possible start of drift
_CALM_CASES = 40  # an alarm ends after a run of these that is within every limit

# Images that lose detail can crowd towards the centre of the training features, so a batch that is
# too typical has drifted as well.
Signal = Literal["atypicality", "typicality", "doubt"]
_FINDINGS = {"atypicality": "less typical", "typicality": "plainer", "doubt": "more doubtful"}

NEXT_STEP = "Label about 40 of them and run `dubito adapt`."


class DriftCheck(Frozen):
    """In a clean batch of any mix of classes, at most `limit` of cases have `signal` over `cut`."""

    signal: Signal
    cut: float
    usual: float
    limit: float
    alarm: float = _ALARM
    cases_per_unit: int = CASES_PER_UNIT
    fewest_cases: int = FEWEST_CASES

    def rejects(self, past: int, seen: int) -> bool:
        if seen < self.fewest_cases or past / seen <= self.limit:
            return False
        return seen / self.cases_per_unit * _divergence(past / seen, self.limit) > self.alarm


def fit_drift_checks(cases: LabelledEvidence, unfamiliar_above: float) -> tuple[DriftCheck, ...]:
    """Checks of the far tail, the tail and the bulk, each set by the class that scores highest."""
    if len(cases) < FEWEST_CASES:
        limit = _SHARE_WITHOUT_REFERENCE
        return (DriftCheck(signal="atypicality", cut=unfamiliar_above, usual=0.01, limit=limit),)
    by_class = [cases.take(cases.labels == label) for label in np.unique(cases.labels)]
    groups = [cases, *(group for group in by_class if len(group) >= FEWEST_CASES)]

    def check(signal: Signal, level: float | None, tolerance: float = _TOLERANCE) -> DriftCheck:
        scores = [_scores(signal, g.evidence.atypicality, g.evidence.doubt) for g in groups]
        cut = max(_quantile(each, level) for each in scores) if level else unfamiliar_above
        shares = [float(np.mean(each > cut)) for each in scores]
        limit = max(map(_upper_bound, shares, groups)) + tolerance
        return DriftCheck(signal=signal, cut=cut, usual=shares[0], limit=limit)

    # Harmless changes, such as JPEG compression, make every image a little less typical.
    return (
        check("atypicality", None, 0.03),
        check("atypicality", 0.9, 0.06),
        check("atypicality", 0.7, 0.12).model_copy(update={"alarm": _BULK_ALARM}),
        check("doubt", 0.9),
        check("doubt", 0.5),
        check("typicality", 0.75),
    )


class DriftWatch:
    """Follows cases in flat memory, and compares each with calibration cases of its own quality.

    Each check bets that its share has passed its limit, from any case onwards. Without drift the
    total wealth is a supermartingale, so by Ville's inequality it seldom ever grows a hundredfold.
    """

    def __init__(self, checks_by_band: Sequence[Sequence[DriftCheck]]) -> None:
        pairs = [(band, check) for band, checks in enumerate(checks_by_band) for check in checks]
        self._bands, self._checks = np.array([x for x, _ in pairs]), [x for _, x in pairs]
        self._seen, self._past = np.zeros((2, len(pairs)), np.int64)
        self._wealth = np.zeros((len(pairs), len(_BETS)))
        self._recent: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_CALM_CASES)
        self.is_alarmed = False
        self._limits = limits = np.array([[min(check.limit, 1)] for check in self._checks])
        per_case = 1 / np.array([[check.cases_per_unit] for check in self._checks])
        self._win = (1 + _BETS * (1 - limits) / limits) ** per_case
        self._loss = (1 - _BETS) ** per_case

    def count(self, atypicality: np.ndarray, doubt: np.ndarray, bands: np.ndarray) -> Self:
        """Add cases to the batch that `warning` judges."""
        seen, past = self._outcomes(atypicality, doubt, bands)
        self._seen += seen.sum(0)
        self._past += past.sum(0)
        return self

    def follow(self, atypicality: np.ndarray, doubt: np.ndarray, bands: np.ndarray) -> np.ndarray:
        """Like `count`, one case at a time. Returns whether the alarm is on after each."""
        alarms = []
        for seen, past in zip(*self._outcomes(atypicality, doubt, bands), strict=True):
            if seen.any():  # an unreadable file is no sign of calm
                self._recent.append((seen, past))
            if self.is_alarmed:
                self.is_alarmed = not self._is_calm()
            else:
                self._bet(seen, past)
            self._seen += seen
            self._past += past
            alarms.append(self.is_alarmed)
        return np.array(alarms, bool)

    def warning(self) -> str | None:
        """Of all the cases so far as one batch, in whatever order they came."""
        for check, past, seen in zip(self._checks, self._past, self._seen, strict=True):
            if check.rejects(past, seen):
                return (
                    f"Possible drift: these images are {_FINDINGS[check.signal]} than the "
                    f"calibration images. {past:,} of {seen:,} stand out, where {check.usual:.0%} "
                    f"usually do. The error guarantee may not hold. {NEXT_STEP}"
                )
        return None

    def _bet(self, seen: np.ndarray, past: np.ndarray) -> None:
        before = self._seen[:, None] + _HALF_SPENT_AFTER
        stake = (1 - _STAKE_AT_ONCE) * _HALF_SPENT_AFTER / (before * (before + 1.0))
        stake = (stake + _STAKE_AT_ONCE * (self._seen[:, None] == 0)) / self._wealth.size
        won = (self._wealth + stake) * np.where(past[:, None], self._win, self._loss)
        self._wealth[seen] = won[seen]
        if self._wealth.sum() >= 1 / STREAM_FALSE_ALARM_CHANCE:
            self.is_alarmed, self._wealth[:] = True, 0
            self._recent.clear()

    def _is_calm(self) -> bool:
        if len(self._recent) < _CALM_CASES:
            return False
        seen, past = np.sum(self._recent, axis=0)
        return bool((past <= seen * self._limits[:, 0]).all())

    def _outcomes(
        self, atypicality: np.ndarray, doubt: np.ndarray, bands: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each check sees each case (N, checks), and whether the case is past its cut."""
        scores = np.column_stack([_scores(x.signal, atypicality, doubt) for x in self._checks])
        seen = (bands[:, None] == self._bands) & ~np.isnan(scores)
        return seen, seen & (scores > [check.cut for check in self._checks])


def _scores(signal: Signal, atypicality: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    scores = np.asarray(doubt if signal == "doubt" else atypicality, dtype=float)
    return -scores if signal == "typicality" else scores


def _quantile(scores: np.ndarray, level: float) -> float:
    """NaN counts as highest, so missing scores can only make a check quieter."""
    return float(np.quantile(np.where(np.isnan(scores), np.inf, scores), level, method="higher"))


def _upper_bound(share: float, cases: LabelledEvidence, z: float = 2.0) -> float:
    """Wilson's upper bound on a share seen in `cases`."""
    n = max(len(np.unique(cases.units)), len(cases) / CASES_PER_UNIT)
    spread = z * math.sqrt(n * share * (1 - share) + z**2 / 4)
    return (n * share + z**2 / 2 + spread) / (n + z**2)


def _divergence(seen: float, expected: float) -> float:
    """Kullback-Leibler divergence between two coins."""
    sides = ((seen, expected), (1 - seen, 1 - expected))
    return sum(p * math.log(p / q) for p, q in sides if p > 0)
