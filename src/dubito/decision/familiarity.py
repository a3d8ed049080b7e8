"""Inputs unlike those the model knows: one case is unfamiliar, a whole batch has drifted."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.sets import conformal_quantile
from dubito.support.frozen import Frozen

# Atypicality is roughly a z-score. Blanks and other modalities score far above the second.
_ORDINARY, _FOREIGN = 2.5, 5.0

_FEWEST_CASES = 10  # in a batch, or in a class of the reference
_CASES_PER_UNIT = 3  # a batch's patients are unknown, so this many images count as one
_TOLERANCE = 0.02  # an excess that is not worth a warning, however large the batch
_ALARM = 6.0  # minus the log of each check's false alarm rate, by Chernoff's bound
_SHARE_WITHOUT_REFERENCE = 0.25

# Images that lose detail can crowd towards the centre of the training features, so a batch that is
# too typical has drifted as well.
Signal = Literal["atypicality", "typicality", "doubt"]
_FINDINGS = {"atypicality": "less typical", "typicality": "plainer", "doubt": "more doubtful"}


def unfamiliar_threshold(atypicality: np.ndarray, share: float = 0.02) -> float:
    """The score that about this `share` of clean cases exceed.

    It rises above `_FOREIGN` only as far as 2% of cases demand, so that neither a small tuning set
    nor a stray blank within it lets other modalities through.
    """
    scores = atypicality[np.isfinite(atypicality)]
    demanded = float(np.quantile(scores, 0.98, method="lower")) if len(scores) else _FOREIGN
    return min(max(conformal_quantile(scores, 1 - share), _ORDINARY), max(demanded, _FOREIGN))


def familiar(evidence: Evidence, unfamiliar_above: float) -> np.ndarray:
    return evidence.atypicality.astype(float) <= unfamiliar_above


class DriftCheck(Frozen):
    """In a clean batch of any mix of classes, at most `limit` of cases have `signal` over `cut`."""

    signal: Signal
    cut: float
    usual: float
    limit: float
    alarm: float = _ALARM
    cases_per_unit: int = _CASES_PER_UNIT
    fewest_cases: int = _FEWEST_CASES


def fit_drift_checks(cases: LabelledEvidence, unfamiliar_above: float) -> tuple[DriftCheck, ...]:
    """Checks of the far tail, the tail and the bulk, each set by the class that scores highest."""
    if len(cases) < _FEWEST_CASES:
        limit = _SHARE_WITHOUT_REFERENCE
        return (DriftCheck(signal="atypicality", cut=unfamiliar_above, usual=0.01, limit=limit),)
    by_class = [cases.take(cases.labels == label) for label in np.unique(cases.labels)]
    groups = [cases, *(group for group in by_class if len(group) >= _FEWEST_CASES)]

    def check(signal: Signal, level: float | None) -> DriftCheck:
        scores = [_scores(signal, g.evidence.atypicality, g.evidence.doubt) for g in groups]
        cut = max(_quantile(each, level) for each in scores) if level else unfamiliar_above
        shares = [float(np.mean(each > cut)) for each in scores]
        limit = max(map(_upper_bound, shares, groups)) + _TOLERANCE
        return DriftCheck(signal=signal, cut=cut, usual=shares[0], limit=limit)

    return (
        check("atypicality", None),
        check("atypicality", 0.9),
        check("atypicality", 0.5),
        check("doubt", 0.9),
        check("doubt", 0.5),
        check("typicality", 0.75),
    )


def drift_warning(
    checks: Sequence[DriftCheck], atypicality: np.ndarray, doubt: np.ndarray
) -> str | None:
    for check in checks:
        scores = _scores(check.signal, atypicality, doubt)
        scores = scores[~np.isnan(scores)]
        if len(scores) < check.fewest_cases:
            continue
        share = float(np.mean(scores > check.cut))
        independent = len(scores) / check.cases_per_unit
        if share > check.limit and independent * _divergence(share, check.limit) > check.alarm:
            return (
                f"Possible drift: these {len(scores):,} images are {_FINDINGS[check.signal]} than "
                f"the calibration cases ({share:.0%} are past a mark that {check.usual:.0%} of "
                "those pass). The guarantees may not hold for them. Check where the images came "
                "from, or run `dubito calibrate` on labelled cases from the same source."
            )
    return None


def _scores(signal: Signal, atypicality: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    scores = np.asarray(doubt if signal == "doubt" else atypicality, dtype=float)
    return -scores if signal == "typicality" else scores


def _quantile(scores: np.ndarray, level: float) -> float:
    """NaN counts as highest, so missing scores can only make a check quieter."""
    return float(np.quantile(np.where(np.isnan(scores), np.inf, scores), level, method="higher"))


def _upper_bound(share: float, cases: LabelledEvidence, z: float = 2.0) -> float:
    """Wilson's upper bound on a share seen in `cases`."""
    n = max(len(np.unique(cases.units)), len(cases) / _CASES_PER_UNIT)
    spread = z * math.sqrt(n * share * (1 - share) + z**2 / 4)
    return (n * share + z**2 / 2 + spread) / (n + z**2)


def _divergence(seen: float, expected: float) -> float:
    """Kullback-Leibler divergence between two coins."""
    sides = ((seen, expected), (1 - seen, 1 - expected))
    return sum(p * math.log(p / q) for p, q in sides if p > 0)
