"""Split conformal prediction sets: every class whose probability clears a calibrated bar."""

import math

import numpy as np

from dubito.decision.evidence import Evidence, LabelledEvidence


def conformal_quantile(scores: np.ndarray, coverage: float) -> float:
    """What a fresh score stays within at least `coverage` of the time; infinite if too few."""
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))  # 100 * 0.07 is 7.000000000000001
    return float(np.sort(scores)[rank - 1]) if 0 < rank <= len(scores) else math.inf


def fit_set_bars(
    cases: LabelledEvidence, class_count: int, coverage: float, by_class: bool
) -> tuple[float, ...]:
    """The least probability that puts each class in a set. It is 0 where cases are too few."""
    labels = cases.labels.astype(int)
    of_truth = cases.evidence.probabilities.reshape(-1, class_count)[np.arange(len(cases)), labels]
    samples = (of_truth[labels == index] if by_class else of_truth for index in range(class_count))
    return tuple(max(0.0, -conformal_quantile(-sample, coverage)) for sample in samples)


def prediction_sets(
    evidence: Evidence, bars: tuple[float, ...], ranks: tuple[int, ...] = ()
) -> np.ndarray:
    """(N, C) membership.

    The predicted class is always in, and so is a grade between two that are. Both can only raise
    coverage.
    """
    predicted = evidence.predicted[:, None] == np.arange(len(bars))
    sets = predicted | (evidence.probabilities >= np.array(bars))
    if not ranks:
        return sets
    is_at_most = np.less_equal.outer(ranks, ranks)
    return (sets @ is_at_most) & (sets @ is_at_most.T)
