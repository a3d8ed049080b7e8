"""Comparing two classifiers on the same cases."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from dubito.evaluation.intervals import Bootstrap, interval

Z_95 = 1.959964  # standard errors on each side of a 95% interval

_SWAPS = 9999


@dataclass(frozen=True)
class Difference:
    """The first less the second, with a 95% interval and a two-sided p-value."""

    first: float
    second: float
    difference: float
    low: float
    high: float
    p: float
    test: str


def compare_aurocs(
    first: np.ndarray, second: np.ndarray, truly: np.ndarray, units: np.ndarray, seed: int = 0
) -> Difference:
    """Of scores and truths (N, K). With several columns, the AUROC is their mean."""
    if _are_independent(units) and truly.shape[1] == 1 and min(truly.sum(), (~truly).sum()) > 1:
        return _delong(first[:, 0], second[:, 0], truly[:, 0])
    bootstrap = Bootstrap(units, seed)
    one, other = (mean_auroc(bootstrap, scores, truly, prior=0) for scores in (first, second))
    gap = one - other
    (low, high), p = interval(gap), normal_p(gap[0], gap[1:].std())
    return Difference(one[0], other[0], gap[0], low, high, p, "bootstrap of patients")


def compare_rates(
    first: np.ndarray, second: np.ndarray, among: np.ndarray, units: np.ndarray, seed: int = 0
) -> Difference:
    """Of two shares of the same cases, such as those that each classifier got right."""
    first, second, units = first[among], second[among], units[among]
    bootstrap, everyone = Bootstrap(units, seed), np.ones_like(first)
    # Half a unit on each side keeps a few disagreements, all one way, from looking certain.
    wins, losses = (
        bootstrap.total(side) + bootstrap.imagined(everyone)
        for side in (first & ~second, second & ~first)
    )
    gap = (wins - losses) / (wins + losses + bootstrap.total(first == second))
    leads = np.bincount(np.unique(units, return_inverse=True)[1], first.astype(int) - second)
    leads = leads[leads != 0]
    if _are_independent(units):
        wins_seen, test = int((leads > 0).sum()), "exact McNemar"
        p = stats.binomtest(wins_seen, len(leads)).pvalue if len(leads) else 1.0
    else:
        p, test = _swapping_p(leads, seed), "permutation of patients"
    low, high = interval(gap)
    return Difference(first.mean(), second.mean(), gap[0], low, high, float(p), test)


def mean_auroc(
    bootstrap: Bootstrap, scores: np.ndarray, truly: np.ndarray, prior: float
) -> np.ndarray:
    everyone = np.ones(len(scores), bool)
    columns = zip(scores.T, truly.T, strict=True)
    return np.mean([bootstrap.auroc(x, y, everyone, prior) for x, y in columns], axis=0)


def _are_independent(units: np.ndarray) -> bool:
    return len(np.unique(units)) == len(units)


def _delong(first: np.ndarray, second: np.ndarray, positive: np.ndarray) -> Difference:
    """DeLong, DeLong and Clarke-Pearson (1988), with placements from midranks."""

    def placements(scores: np.ndarray, side: np.ndarray) -> np.ndarray:
        """For each case of one side, the share of the other side that scores lower."""
        return (stats.rankdata(scores)[side] - stats.rankdata(scores[side])) / (~side).sum()

    variance = sum(
        (placements(first, side) - placements(second, side)).var(ddof=1) / side.sum()
        for side in (positive, ~positive)
    )
    one, other = (float(placements(scores, positive).mean()) for scores in (first, second))
    gap, error = one - other, float(np.sqrt(variance))
    low, high = max(gap - Z_95 * error, -1), min(gap + Z_95 * error, 1)
    return Difference(one, other, gap, low, high, normal_p(gap, error), "DeLong")


def normal_p(value: float, error: float) -> float:
    if error < 1e-12:
        return float(abs(value) < 1e-12)
    return float(2 * stats.norm.sf(abs(value) / error))


def _swapping_p(leads: np.ndarray, seed: int) -> float:
    """How often the lead is as large when each patient's two sets of answers may change places."""
    sizes, counts = np.unique(np.abs(leads), return_counts=True)
    kept = np.random.default_rng(seed).binomial(counts, 0.5, (_SWAPS, len(counts)))
    as_large = np.abs((2 * kept - counts) @ sizes) >= abs(leads.sum())
    return float((1 + as_large.sum()) / (1 + _SWAPS))
