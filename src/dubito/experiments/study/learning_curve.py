"""Would more cases help? The first method is trained again on fewer, and scored on the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dubito.data.stratify import deal_folds, stratified_sample
from dubito.evaluation.intervals import auroc_and_interval
from dubito.evaluation.paired import compare_aurocs
from dubito.evaluation.table import PredictionTable
from dubito.experiments.study.design import INTERNAL, Cohort, Design, Split, Validation

_DIVISORS = (8, 4, 2)  # of the patients that a fold trains on
_FEWEST_CASES, _FEWEST_UNITS_OF_A_CLASS = 20, 3
_SMALL_GAIN = 0.01  # in AUROC


def smaller_trainings(design: Design) -> dict[int, Validation]:
    """By size, a sample of each half of the patients, to be scored on the other half.

    So two trainings score every case, where the folds would need one each.
    """
    cases = design.cases[: len(design.internal.rows)]
    labels = np.unique([case.label for case in cases], return_inverse=True)[1]
    units = design.units[: len(cases)]
    halves = deal_folds(labels, units, 2, design.seed)
    whole = len(np.unique(units)) * (1 - 1 / len(design.internal.splits))

    def sample(half: int, size: int) -> np.ndarray:
        own = np.flatnonzero(halves == half)
        distinct, first = np.unique(units[own], return_index=True)
        chosen = distinct[stratified_sample(labels[own[first]].tolist(), size, design.seed)]
        return own[np.isin(units[own], chosen)]

    def is_enough(rows: np.ndarray, cohort: Cohort) -> bool:
        each = (cohort.rows[cohort.labels == index] for index in np.unique(cohort.labels))
        bearers = (len(set(units[np.intersect1d(rows, of_class)])) for of_class in each)
        return len(rows) >= _FEWEST_CASES and min(bearers) >= _FEWEST_UNITS_OF_A_CLASS

    found = {}
    for divisor in _DIVISORS:
        samples = [sample(half, round(whole / divisor)) for half in (0, 1)]
        if any(all(is_enough(x, c) for x in samples) for c in design.cohorts_of(design.internal)):
            size = round(sum(map(len, samples)) / 2)
            splits = [
                Split(half, f"learning curve, {size:,} cases", rows, np.flatnonzero(halves != half))
                for half, rows in enumerate(samples)
            ]
            found[size] = Validation(INTERNAL, "", splits)
    return found


def learning_curve(design: Design, by_size: Mapping[int, PredictionTable]) -> dict[str, Any]:
    """From the predictions after training on so many cases, fewest first."""
    cohorts = design.cohorts_of(design.internal)
    each = {cohort.output.finding: _curve(design, cohort, by_size) for cohort in cohorts}
    return each.get(None) or {"findings": each}


def _curve(
    design: Design, cohort: Cohort, by_size: Mapping[int, PredictionTable]
) -> dict[str, Any]:
    tables = {size: cohort.select(table) for size, table in by_size.items()}
    scores = {
        size: cohort.risks(table.outcomes(cohort.output.classes).probabilities)
        for size, table in tables.items()
        if len(table) == len(cohort.rows)  # a small sample may not teach a rare finding
    }
    scored = np.all([np.isfinite(each[:, 0]) for each in scores.values()], axis=0)
    scores = {size: x[scored] for size, x in scores.items() if cohort.has_both_sides(scored)}
    units, truly = design.units[cohort.rows[scored]], cohort.are_watched(cohort.labels[scored])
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
