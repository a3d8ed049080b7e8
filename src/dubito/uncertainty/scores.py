"""Scores of calibration and ranking. Each is NaN where it is undefined: no cases, NaN scores."""

from dataclasses import dataclass

import numpy as np

BINS = 10


@dataclass(frozen=True)
class Reliability:
    """Per bin of confidence. An empty bin's means are NaN."""

    edges: np.ndarray
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Which of (0, 0.1], ..., (0.9, 1] holds each value, whatever its float precision."""
    scaled = np.round(np.nan_to_num(confidence).astype(float) * BINS, 6)
    return (np.ceil(scaled) - 1).clip(0, BINS - 1).astype(int)


def reliability(confidence: np.ndarray, correct: np.ndarray) -> Reliability:
    bins = confidence_bins(confidence)
    counts = np.bincount(bins, minlength=BINS)
    return Reliability(
        edges=np.linspace(0, 1, BINS + 1),
        counts=counts,
        confidence=ratio(np.bincount(bins, confidence, BINS), counts),
        accuracy=ratio(np.bincount(bins, correct, BINS), counts),
    )


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Expected calibration error, over ten equal bins of top-label confidence."""
    gaps = np.bincount(confidence_bins(confidence), correct.astype(float) - confidence, BINS)
    return float(ratio(np.abs(gaps).sum(), len(confidence)))


def squared_errors(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each case's Brier score: summed over classes, but for two classes the usual (p - y)^2."""
    classes = probabilities.shape[1]
    errors = np.square(probabilities - np.eye(classes)[labels]).sum(axis=1)
    return errors / 2 if classes == 2 else errors


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive case outscores a negative one. A tie counts half."""
    return float(weighted_auroc(scores, positive, np.ones(len(scores))))


def weighted_auroc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUROC under each row of case weights (..., N), from one sort."""
    if np.isnan(scores).any():
        return np.full(weights.shape[:-1], np.nan)
    positive = positive.astype(bool)
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    mass_below = np.insert(weights[..., negatives].cumsum(axis=-1), 0, 0, axis=-1)
    beaten = mass_below[..., np.searchsorted(scores[negatives], scores[positive], "left")]
    matched = mass_below[..., np.searchsorted(scores[negatives], scores[positive], "right")]
    of_positives = weights[..., positive]
    wins = (of_positives * (beaten + matched)).sum(axis=-1) / 2
    return ratio(wins, of_positives.sum(axis=-1) * mass_below[..., -1])


def risk_coverage(doubt: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share accepted, and the error among them, as each doubt is let in, NaN last."""
    _, level, counts = np.unique(doubt, return_inverse=True, return_counts=True)
    wrong = np.bincount(level, ~correct.astype(bool)).cumsum()
    accepted = counts.cumsum()
    return accepted / len(doubt), wrong / accepted


def ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """`part / whole`, quietly NaN where `whole` is 0."""
    return part / np.where(whole == 0, np.nan, whole)
