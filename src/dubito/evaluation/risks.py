"""Judging a probability as a risk: calibration, net benefit, and what it adds to a score."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from scipy.stats import rankdata

from dubito.data.stratify import deal_folds
from dubito.evaluation.paired import Z_95, Difference, compare_aurocs, normal_p

THRESHOLDS = np.arange(1, 100) / 100

_SUREST = 1e-7  # float32 cannot tell a probability nearer to 1 from 1
_MOST_STEPS = 100
_MOST_LEVELS = 12
_PENALTY = 0.01  # keeps a coefficient finite where, say, no case of a level is positive
_FOLDS = 10


class Coefficient(NamedTuple):
    value: float
    error: float  # standard

    @property
    def interval(self) -> list[float]:
        return [self.value - Z_95 * self.error, self.value + Z_95 * self.error]


def calibration_line(
    risks: np.ndarray, truly: np.ndarray, units: np.ndarray
) -> dict[str, Coefficient | None]:
    """The slope, ideally 1, and the intercept with the slope held at 1, ideally 0.

    Each is None where the data does not determine it.
    """
    odds, ones = _log_odds(risks), np.ones(len(risks))
    slope = intercept = None
    if truly.any() and not truly.all():
        intercept = _first_coefficient(ones[:, None], truly, units, offset=odds)
        if odds[truly].min() < odds[~truly].max() and odds[~truly].min() < odds[truly].max():
            slope = _first_coefficient(np.column_stack([odds, ones]), truly, units)
    return {"calibration_slope": slope, "calibration_intercept": intercept}


def net_benefit(flagged: np.ndarray, truly: np.ndarray) -> np.ndarray:
    """Of acting on the `flagged` cases (THRESHOLDS, N), as Vickers and Elkin (2006) define it."""
    found, false_alarms = (flagged & truly).mean(-1), (flagged & ~truly).mean(-1)
    return found - false_alarms * THRESHOLDS / (1 - THRESHOLDS)


def decision_curve(risks: np.ndarray, truly: np.ndarray) -> np.ndarray:
    return net_benefit(risks >= THRESHOLDS[:, None], truly)


@dataclass(frozen=True)
class AddedValue:
    odds_ratio: float  # for one standard deviation of the model's log odds, at a fixed score
    low: float
    high: float
    p: float
    combined: Difference  # the cross-validated AUROC of both together, less that of the score


def added_value(
    risks: np.ndarray, scores: np.ndarray, truly: np.ndarray, units: np.ndarray, seed: int = 0
) -> AddedValue:
    """Whether the model's risk still predicts the truth once a clinician's score is known.

    The score enters freely, so the model gets no credit for merely straightening its scale.
    """
    odds = _log_odds(risks)
    design = np.column_stack([(odds - odds.mean()) / (odds.std() or 1), _free_terms(scores)])
    effect = _first_coefficient(design, truly, units, penalty=_PENALTY)
    folds, together = deal_folds(truly.astype(int), units, _FOLDS, seed), np.zeros(len(truly))
    for held in (folds == fold for fold in np.unique(folds)):
        together[held] = design[held] @ _fit(design[~held], truly[~held], 0, _PENALTY)[0]
    combined = compare_aurocs(together[:, None], scores[:, None], truly[:, None], units, seed)
    ratio, low, high = np.exp([effect.value, *effect.interval]).tolist()
    return AddedValue(ratio, low, high, normal_p(*effect), combined)


def _log_odds(risks: np.ndarray) -> np.ndarray:
    return logit(risks.clip(_SUREST, 1 - _SUREST))


def _free_terms(scores: np.ndarray) -> np.ndarray:
    """A column for each level or, with many levels, a broken line through their ranks."""
    levels = np.unique(scores)
    if len(levels) <= _MOST_LEVELS:
        return (scores[:, None] == levels).astype(float)
    ranks = rankdata(scores) / len(scores)
    return (1 - np.abs(4 * ranks[:, None] - np.arange(5))).clip(min=0)


def _first_coefficient(
    design: np.ndarray,
    truly: np.ndarray,
    units: np.ndarray,
    offset: np.ndarray | float = 0,
    penalty: float = 0,
) -> Coefficient:
    """The error is clustered by unit, or the plain one if that is larger, as with no wrong case."""
    coefficients, curvature = _fit(design, truly, offset, penalty)
    residuals, inverse = truly - expit(design @ coefficients + offset), np.linalg.pinv(curvature)
    pulls = np.bincount(np.unique(units, return_inverse=True)[1], design @ inverse[0] * residuals)
    return Coefficient(float(coefficients[0]), float(np.sqrt(max(pulls @ pulls, inverse[0, 0]))))


def _fit(
    design: np.ndarray, truly: np.ndarray, offset: np.ndarray | float, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression's coefficients and curvature. scikit-learn's takes no offset."""

    def loss(coefficients: np.ndarray) -> float:
        odds = design @ coefficients + offset
        misfit = np.logaddexp(0, np.where(truly, -odds, odds)).sum()
        return misfit + penalty * coefficients @ coefficients / 2

    coefficients = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        fitted = expit(design @ coefficients + offset)
        curvature = design.T * (fitted * (1 - fitted)) @ design + penalty * np.eye(design.shape[1])
        step = np.linalg.pinv(curvature) @ (design.T @ (truly - fitted) - penalty * coefficients)
        while loss(coefficients + step) > loss(coefficients):
            step /= 2
        coefficients += step
        if np.abs(step).max() < 1e-8:
            break
    return coefficients, curvature
