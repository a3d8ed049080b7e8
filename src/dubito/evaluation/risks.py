"""Judging a probability as a risk: calibration, net benefit, and what it adds to a score."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri
from scipy.stats import rankdata

from dubito.evaluation.intervals import rarest_units, student, sums_by_unit
from dubito.evaluation.paired import Difference, compare_aurocs

THRESHOLDS = np.arange(1, 100) / 100

_SUREST = 1e-7  # float32 cannot tell a probability nearer to 1 from 1
_MOST_STEPS = 100
_MOST_LEVELS = 12
_PENALTY = 0.01  # keeps a coefficient finite where, say, no case of a level is positive


class Coefficient(NamedTuple):
    """The 95% interval and two-sided p are None with too few units."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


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
    low: float | None
    high: float | None
    p: float | None
    combined: Difference  # the AUROC of both together, less that of the score


def added_value(
    risks: np.ndarray, scores: np.ndarray, truly: np.ndarray, units: np.ndarray
) -> AddedValue:
    """Whether the model's risk still predicts the truth once a clinician's score is known.

    The score enters freely, so the model gets no credit for merely straightening its scale.
    """
    odds = _log_odds(risks)
    odds = (odds - odds.mean()) / (odds.std() or 1)
    design = np.column_stack([odds, _free_terms(scores)])
    effect = _first_coefficient(design, truly, units, penalty=_PENALTY)
    low, high = (None if x is None else float(np.exp(x)) for x in (effect.low, effect.high))
    gain = _gain(odds, scores, truly, units)
    return AddedValue(float(np.exp(effect.value)), low, high, effect.p, gain)


def _gain(odds: np.ndarray, scores: np.ndarray, truly: np.ndarray, units: np.ndarray) -> Difference:
    """Of a sum of the model's log odds and the score's normal quantile, with positive weights.

    So one ratio is fitted, and a useless model only breaks the score's ties at random. Folds would
    do harm: what is fitted without a fold leans against it, which makes noise look worse than none.
    """
    quantiles = ndtri(rankdata(scores) / (len(scores) + 1))
    design = np.column_stack([odds, quantiles, np.ones(len(odds))])
    weights, curvature = _fit(design, truly, 0, _PENALTY)

    def gain_at(weight: float) -> Difference:
        together = odds * max(weight, 1e-9) + quantiles * max(weights[1], 1e-4)
        return compare_aurocs(together[:, None], scores[:, None], truly[:, None], units)

    gain = gain_at(weights[0])
    if gain.high is None or gain.high < 0:
        return gain
    # A weight that is too small by chance shrinks the error too, so the upper limit takes the
    # error of a weight that is larger by one standard error.
    bolder = gain_at(weights[0] + np.sqrt(np.linalg.pinv(curvature)[0, 0]))
    assert bolder.high is not None
    return replace(
        gain, high=max(gain.high, min(gain.difference + bolder.high - bolder.difference, 1))
    )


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
    value, count = float(coefficients[0]), rarest_units(truly[:, None], units)
    if count is None:
        return Coefficient(value)
    pulls = sums_by_unit(design @ inverse[0] * residuals, units)
    variance = max(pulls @ pulls * count / (count - 1), inverse[0, 0])
    return Coefficient(value, *student(value, np.sqrt(variance), count))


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
