"""Would more cases help? The first method is trained again on fewer, and scored on the same."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dubito.data.stratify import deal_folds, stratified_sample
from dubito.evaluation.grades import quadratic_kappa, ranks_of
from dubito.evaluation.intervals import Bootstrap, auroc_and_interval
from dubito.evaluation.metrics import Outcomes, reported
from dubito.evaluation.paired import Difference, compare_aurocs, compare_kappas
from dubito.evaluation.table import PredictionTable
from dubito.experiments.study.design import INTERNAL, Cohort, Design, Split, Validation

_DIVISORS = (8, 4, 2)  # of the patients that a fold trains on
_FEWEST_CASES, _FEWEST_UNITS_OF_A_CLASS = 20, 3
_SMALL_GAIN = 0.01  # in AUROC or kappa

# Each size's value with its interval, and the gain from the last doubling.
Measured = tuple[list[tuple[float | None, Sequence[float] | None]], Difference | None]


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
    """Of kappa for grades, and otherwise of the AUROC."""
    tables = {size: cohort.select(table) for size, table in by_size.items()}
    found = {
        size: table.outcomes(cohort.output.classes)
        for size, table in tables.items()
        if len(table) == len(cohort.rows)  # a small sample may not teach a rare finding
    }
    scored = np.all([np.isfinite(each.probabilities[:, 0]) for each in found.values()], axis=0)
    measure, measured = ("kappa", _kappas) if cohort.output.has_grades else ("auroc", _aurocs)
    curve: dict[str, Any] = {"measure": measure, "points": []}
    curve |= {"last_doubling": None, "verdict": "unknown"}
    if not found or not cohort.has_both_sides(scored):
        return curve
    estimates, gain = measured(design, cohort, list(found.values()), scored)
    points = []
    for size, (value, span) in zip(found, estimates, strict=True):
        low, high = span or (None, None)
        points.append({"cases": size, measure: value, "low": low, "high": high})
    if gain is None or gain.low is None or gain.high is None:
        return curve | {"points": points}
    verdict = "rising" if gain.low > 0 else "flat" if gain.high < _SMALL_GAIN else "unclear"
    last = {measure: gain.difference, "low": gain.low, "high": gain.high}
    return curve | {"points": points, "last_doubling": last, "verdict": verdict}


def _aurocs(design: Design, cohort: Cohort, found: list[Outcomes], scored: np.ndarray) -> Measured:
    units, truly = design.units[cohort.rows[scored]], cohort.are_watched(cohort.labels[scored])
    scores = [cohort.risks(each.probabilities)[scored] for each in found]
    gain = compare_aurocs(scores[-1], scores[-2], truly, units) if len(found) > 1 else None
    return [auroc_and_interval(each, truly, units, design.seed) for each in scores], gain


def _kappas(design: Design, cohort: Cohort, found: list[Outcomes], scored: np.ndarray) -> Measured:
    units, true = design.units[cohort.rows[scored]], ranks_of(cohort.output, cohort.labels[scored])
    given = [ranks_of(cohort.output, each.predicted[scored]) for each in found]
    gain = compare_kappas(given[-1], given[-2], true, units) if len(found) > 1 else None
    bootstrap = Bootstrap(units, design.seed)
    figures = (reported({"kappa": quadratic_kappa(true, each, bootstrap)}) for each in given)
    return [(each["kappa"], each["intervals"].get("kappa")) for each in figures], gain
