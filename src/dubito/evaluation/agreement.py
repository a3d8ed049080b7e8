"""How well readers agree. Ratings are (cases, readers) class indices, or -1 for none."""

import numpy as np

from dubito.evaluation.intervals import JEFFREYS, Bootstrap
from dubito.uncertainty.scores import ratio


def agreement(
    ratings: np.ndarray, units: np.ndarray, seed: int = 0, are_ranks: bool = False
) -> dict[str, np.ndarray]:
    """The share of pairs of readings that agree, and kappa, as resampled statistics.

    Kappa is Cohen's for two readers and Fleiss's for more. Each case needs two readings. If the
    ratings `are_ranks` of grades, it has quadratic weights.
    """
    bootstrap, everyone = Bootstrap(units, seed), np.ones(len(units), bool)
    given = ratings[:, :, None] == np.arange(ratings.max() + 1)
    counts = given.sum(1)
    readings = counts.sum(1)
    levels = np.arange(counts.shape[1])
    same = np.eye(len(levels))
    credit = 1 - ((levels[:, None] - levels) / max(levels[-1], 1)) ** 2 if are_ranks else same

    def agreeing(credit: np.ndarray) -> np.ndarray:
        return ((counts @ credit * counts).sum(1) - readings) / (readings * (readings - 1))

    # Imagined units, one that disagrees and one that agrees on each class, keep a rare class on
    # which the readers never met from fixing kappa at 0.
    apart = bootstrap.imagined(everyone)
    alike = np.array([bootstrap.imagined(everyone, 2 * JEFFREYS / len(counts.T)) for _ in counts.T])
    total = bootstrap.total(everyone) + apart + alike.sum(0)

    def shares(values: np.ndarray) -> np.ndarray:
        real = np.array([bootstrap.total(column) for column in values.T])
        return (real + alike + apart / len(alike)) / total

    if ratings.shape[1] == 2:
        first, second = shares(given[:, 0]), shares(given[:, 1])
    else:
        first = second = shares(counts / readings[:, None])
    by_chance = (first * (credit @ second)).sum(0)
    seen = (bootstrap.total(agreeing(credit)) + alike.sum(0)) / total
    kappa = ratio(seen - by_chance, np.round(1 - by_chance, 12))
    return {"agreement": bootstrap.rate(agreeing(same), everyone), "kappa": kappa}
