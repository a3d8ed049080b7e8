"""Would more cases help? The first method is trained again on fewer, and scored on the same."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dubito.data.stratify import deal_folds, stratified_sample
from dubito.evaluation.intervals import auroc_and_interval
from dubito.evaluation.paired import compare_aurocs
from dubito.experiments.study.design import Design

Split = tuple[np.ndarray, np.ndarray]  # the cases to train on, and those to score

_DIVISORS = (8, 4, 2)  # of the patients that a fold trains on
_FEWEST_CASES, _FEWEST_UNITS_OF_A_CLASS = 20, 3
_SMALL_GAIN = 0.01  # in AUROC


def smaller_trainings(design: Design) -> Iterator[tuple[Split, Split]]:
    """For each size, a sample of each half of the patients, to be scored on the other half.

    So two trainings score every case, where the folds would need one each.
    """
    count = len(design.folds)
    labels, units = design.labels[:count], design.units[:count]
    halves = deal_folds(labels, units, 2, design.seed)
    whole = len(np.unique(units)) * (1 - 1 / design.fold_count)

    def split(half: int, size: int) -> Split:
        own = np.flatnonzero(halves == half)
        distinct, first = np.unique(units[own], return_index=True)
        chosen = distinct[stratified_sample(labels[own[first]].tolist(), size, design.seed)]
        return own[np.isin(units[own], chosen)], np.flatnonzero(halves != half)

    def is_enough(rows: np.ndarray) -> bool:
        bearers = (set(units[rows[labels[rows] == index]]) for index in np.unique(labels))
        return len(rows) >= _FEWEST_CASES and min(map(len, bearers)) >= _FEWEST_UNITS_OF_A_CLASS

    for divisor in _DIVISORS:
        one, other = (split(half, round(whole / divisor)) for half in (0, 1))
        if is_enough(one[0]) and is_enough(other[0]):
            yield one, other


def learning_curve(design: Design, by_size: Mapping[int, np.ndarray]) -> dict[str, Any]:
    """From the development cases' probabilities after training on so many cases, fewest first."""
    count = len(design.folds)
    units, truly = design.units[:count], design.are_watched(design.labels[:count])
    scores = {size: design.risks(each) for size, each in by_size.items()}
    points = []
    for size, each in scores.items():
        area, span = auroc_and_interval(each, truly, units, design.seed)
        low, high = span or (None, None)
        points.append({"cases": size, "auroc": area, "low": low, "high": high})
    if len(scores) > 1:
        *_, half, whole = scores.values()
        gain = compare_aurocs(whole, half, truly, units)
        if gain.low is not None and gain.high is not None:
            verdict = "rising" if gain.low > 0 else "flat" if gain.high < _SMALL_GAIN else "unclear"
            last = {"auroc": gain.difference, "low": gain.low, "high": gain.high}
            return {"points": points, "last_doubling": last, "verdict": verdict}
    return {"points": points, "last_doubling": None, "verdict": "unknown"}
