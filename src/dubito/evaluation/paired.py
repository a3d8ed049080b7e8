"""Comparing two classifiers on the same cases.

Each interval holds the differences that its test does not reject. So it leaves out 0 exactly when
p is below 0.05.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from dubito.evaluation.grades import kappa_from, kappa_terms
from dubito.evaluation.intervals import effective_units, rarest_units, student, sums_by_unit
from dubito.uncertainty.scores import ratio

FEWEST_TO_COMPARE = 20  # units; with fewer, the jackknife's interval misses too often
_GRID = (np.arange(400) + 0.5) / 400


@dataclass(frozen=True)
class Difference:
    """The first less the second. The 95% interval and two-sided p are None with too few units."""

    first: float
    second: float
    difference: float
    low: float | None
    high: float | None
    p: float | None
    test: str


def compare_aurocs(
    first: np.ndarray, second: np.ndarray, truly: np.ndarray, units: np.ndarray
) -> Difference:
    """Of scores and truths (N, K). With several columns, the AUROC is their mean.

    The variance is that of DeLong et al. (1988), summed by unit as in Obuchowski (1997).
    """
    areas, pulls = np.zeros(2), np.zeros(len(units))
    for one, other, positive in zip(first.T, second.T, truly.T, strict=True):
        for side, sign in ((positive, 1), (~positive, -1)):
            placed = np.array([_placements(one, side), _placements(other, side)])
            if side is positive:
                areas += placed.mean(1) / truly.shape[1]
            leads = placed[0] - placed[1]
            _, unit, sizes = np.unique(units[side], return_inverse=True, return_counts=True)
            # A unit draws the mean towards itself. With one case each, this is the usual n - 1.
            scale = np.sqrt(side.sum() * (side.sum() - sizes[unit]).clip(min=1))
            pulls[side] += sign * (leads - leads.mean()) / scale / truly.shape[1]
    one, other = areas.tolist()
    test, count = _named("DeLong's test", units), rarest_units(truly, units)
    if count is None:
        return Difference(one, other, one - other, None, None, None, test)
    squares = np.square(sums_by_unit(pulls, units))
    # Where both rank nearly every case alike, the sample hides the rare unit that they do not.
    least = 0.25 / count / truly.shape[1]
    error = max(np.sqrt(squares.sum()), least)
    if error > least:  # Satterthwaite's count, which is small where a few units make the variance
        count = min(count, 1 + squares.sum() ** 2 / (squares @ squares))
    low, high, p = student(one - other, error, count)
    return Difference(one, other, one - other, max(low, -1), min(high, 1), p, test)


def compare_rates(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> Difference:
    """Of two shares of the same cases, such as those that each classifier got right.

    The test is McNemar's exact one, on counts divided by the design effect of the units.
    """
    leads = first.astype(float) - second
    gap, sizes = float(leads.mean()), sums_by_unit(np.ones(len(units)), units)
    # One imagined unit, whose cases all agree, keeps a few units from passing for many.
    size = sizes @ sizes / sizes.sum()
    together = np.square(sums_by_unit(leads - gap, units)).sum() + size**2
    effect = max(1, together / (np.square(leads - gap).sum() + size))
    wins, losses, ties = (np.sum(leads == lead) / effect for lead in (1, -1, 0))
    low, above = _lower_limit(wins, losses, ties)
    high, below = _lower_limit(losses, wins, ties)
    p, test = min(1.0, 2 * above, 2 * below), _named("McNemar's exact test", units)
    return Difference(float(first.mean()), float(second.mean()), gap, low, -high, p, test)


def compare_kappas(
    first: np.ndarray, second: np.ndarray, true: np.ndarray, units: np.ndarray
) -> Difference | None:
    """Of two sets of grades for the same cases, as ranks. None if only one grade is true.

    The error is the jackknife's, which leaves out one unit at a time.
    """
    if len(np.unique(true)) < 2:
        return None
    sizes = sums_by_unit(np.ones(len(units)), units)

    def kappas(given: np.ndarray) -> tuple[float, np.ndarray]:
        """On all the cases, and without each unit."""
        sums = np.array([sums_by_unit(term, units) for term in kappa_terms(true, given)])
        totals = sums.sum(1, keepdims=True)
        return kappa_from(totals / len(units)).item(), kappa_from(
            ratio(totals - sums, len(units) - sizes)
        )

    (one, ours), (other, theirs) = kappas(first), kappas(second)
    test, count = "Jackknife test of kappa", effective_units(units)
    if count < FEWEST_TO_COMPARE or np.isnan(gaps := ours - theirs).any():
        return Difference(one, other, one - other, None, None, None, test)
    # Where both give nearly every case one answer, the sample hides the unit where they differ.
    error = max(np.sqrt((len(gaps) - 1) * gaps.var()), 0.25 / count)
    return Difference(one, other, one - other, *student(one - other, error, count), test)


def _placements(scores: np.ndarray, side: np.ndarray) -> np.ndarray:
    """For each case of one side, the share of the other side that scores lower."""
    return (stats.rankdata(scores)[side] - stats.rankdata(scores[side])) / (~side).sum()


def _lower_limit(wins: float, losses: float, ties: float) -> tuple[float, float]:
    """The lower 97.5% limit of the share of wins less that of losses, and the one-sided p of 0.

    As in Clopper and Pearson's limit, the shares are Dirichlet with one more loss than was seen.
    """
    wins, ties = max(wins, 1e-9), max(ties, 1e-9)
    discordant = special.betaincinv(wins + losses + 1, ties, _GRID)

    def p_of(gap: float) -> float:
        won = ((1 + gap / discordant) / 2).clip(0, 1)
        return float(special.betainc(wins, losses + 1, won).mean())

    return optimize.brentq(lambda gap: p_of(gap) - 0.025, -1, 1), p_of(0)


def _named(test: str, units: np.ndarray) -> str:
    return test if len(np.unique(units)) == len(units) else f"{test}, clustered"
