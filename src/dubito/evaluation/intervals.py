"""95% intervals by a Bayesian bootstrap of patients, or of whatever units are independent.

A statistic is an array: first its value on the data, then its value under each resampling.
Arithmetic on statistics therefore carries their uncertainty along.
"""

import zlib

import numpy as np
from scipy import special

from dubito.uncertainty.scores import BINS, confidence_bins, ratio, weighted_auroc

_MOST_DRAWS, _FEWEST_DRAWS = 2000, 200
_WEIGHT_BUDGET = 4_000_000  # draws times cases
JEFFREYS = 0.5  # units imagined on each side of a proportion
FEWEST_UNITS = 5  # in each class, for the interval of anything but a proportion


class Bootstrap:
    """Reweights whole units at random, with the same weights for every statistic."""

    def __init__(self, units: np.ndarray, seed: int = 0) -> None:
        distinct, self._unit = np.unique(units, return_inverse=True)
        draws = np.clip(_WEIGHT_BUDGET // max(len(units), 1), _FEWEST_DRAWS, _MOST_DRAWS)
        self._seed, self._random = seed, np.random.default_rng(seed)
        self._weights = self._random.standard_exponential((1 + draws, len(distinct)))
        self._weights[0] = 1

    def total(self, values: np.ndarray) -> np.ndarray:
        return self._weights @ np.bincount(self._unit, values, self._weights.shape[1])

    def mean(self, values: np.ndarray, among: np.ndarray) -> np.ndarray:
        return ratio(self.total(np.where(among, values, 0)), self.total(among))

    def rate(self, hits: np.ndarray, among: np.ndarray, prior: float = JEFFREYS) -> np.ndarray:
        """The mean of values in 0..1. Half a unit at each end keeps 0 and 1 from looking certain.

        For a proportion of independent cases, this gives Jeffreys' interval.
        """

        def side(values: np.ndarray) -> np.ndarray:
            # Seeded by the cases, so that a quantity has one interval under any name: one class's
            # PPV is the other's NPV, and the error mirrors the accuracy.
            counted = np.where(among, values, -1).astype(float)
            random = np.random.default_rng([self._seed, zlib.crc32(counted.tobytes())])
            return self.total(np.where(among, values, 0)) + self.imagined(among, prior, random)

        yes = side(hits)
        return ratio(yes, yes + side(1 - hits))

    def imagined(
        self, among: np.ndarray, units: float = JEFFREYS, random: np.random.Generator | None = None
    ) -> np.ndarray:
        """The weight of a prior fraction of a typical unit. It is 0 for the value on the data."""
        size = among.sum() / max(effective_units(self._unit[among]), 1)
        return np.insert((random or self._random).gamma(units, size, len(self._weights) - 1), 0, 0)

    def auroc(
        self, scores: np.ndarray, positive: np.ndarray, among: np.ndarray, prior: float = JEFFREYS
    ) -> np.ndarray:
        """Each side gains half a unit, so that few cases, or an area of 1, do not look certain.

        That unit's own area is 0.5 less in the lower half of the draws, and 0.5 more in the upper.
        """
        areas = weighted_auroc(scores[among], positive[among], self._weights[:, self._unit[among]])
        is_lower = np.argsort(np.argsort(areas)) < len(areas) / 2  # half, even where all are equal
        own = (areas + np.where(is_lower, -0.5, 0.5)).clip(0, 1)
        for side in (among & positive, among & ~positive):
            imagined = self.imagined(side, prior)
            areas = areas + (own - areas) * ratio(imagined, imagined + self.total(side))
        return areas

    def ece(self, confidence: np.ndarray, correct: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Noise inflates ECE, so plain resampling would never admit a calibrated model.

        The lower half of the draws is instead the estimate less the summed error of the bins,
        which by the triangle inequality is the most that noise can have added.
        """
        confidence = np.where(among, confidence, 0)
        bins = confidence_bins(confidence)
        gaps = np.array(
            [self.mean((bins == index) * (correct - confidence), among) for index in range(BINS)]
        )
        values = np.abs(gaps).sum(axis=0)
        # Resampling sees no noise in a bin without errors, but a calibrated model would have some.
        variances = np.bincount(bins, (confidence * (1 - confidence)).clip(min=0), BINS)
        spreads = np.maximum(gaps.std(axis=1), ratio(np.sqrt(variances), among.sum()))
        noise = spreads @ np.abs(self._random.standard_normal(gaps.shape))
        draws = np.where(values < np.median(values), (values[0] - noise).clip(min=0), values)
        return np.append(values[0], draws[1:])


def estimate(statistic: np.ndarray) -> float | None:
    return None if np.isnan(statistic[0]) else float(statistic[0])


def interval(statistic: np.ndarray) -> list[float]:
    """The central 95% of the draws, stretched if need be to hold the estimate."""
    low, high = np.nanquantile(statistic[1:], [0.025, 0.975])
    return [float(min(low, statistic[0])), float(max(high, statistic[0]))]


def student(value: float, error: float, units: float) -> tuple[float, float, float]:
    """The 95% limits, and the two-sided p of 0, for an error estimated from so many units."""
    margin = special.stdtrit(units - 1, 0.975) * error
    p = 2 * special.stdtr(units - 1, -abs(value) / error)
    return float(value - margin), float(value + margin), float(p)


def sums_by_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(units, return_inverse=True)[1], values)


def effective_units(units: np.ndarray) -> float:
    """Kish's count: the number of units if they are of one size, and fewer if some dominate."""
    sizes = np.unique(units, return_counts=True)[1]
    return float(sizes.sum() ** 2 / max(sizes @ sizes, 1))


def rarest_units(truly: np.ndarray, units: np.ndarray) -> float | None:
    """The effective units on the smallest side of truths (N, K), or None if they are too few."""
    sides = [units[side] for column in truly.T for side in (column, ~column)]
    if min(len(np.unique(side)) for side in sides) < FEWEST_UNITS:
        return None
    return max(min(map(effective_units, sides)), 2)


def auroc_and_interval(
    scores: np.ndarray, truly: np.ndarray, units: np.ndarray, seed: int
) -> tuple[float, list[float] | None]:
    """The mean over the columns of scores and truths (N, K), which share one prior."""
    bootstrap, everyone = Bootstrap(units, seed), np.ones(len(units), bool)
    columns, prior = zip(scores.T, truly.T, strict=True), JEFFREYS / truly.shape[1]
    area = np.mean([bootstrap.auroc(x, y, everyone, prior) for x, y in columns], axis=0)
    return float(area[0]), interval(area) if rarest_units(truly, units) else None
