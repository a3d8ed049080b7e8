"""Methods beside one another, and beside a clinician, always on the same cases."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dubito.evaluation.intervals import Bootstrap, auroc_and_interval, interval
from dubito.evaluation.paired import Difference, compare_aurocs, compare_rates
from dubito.evaluation.risks import THRESHOLDS, added_value, decision_curve, net_benefit
from dubito.experiments.study.columns import Clinician
from dubito.experiments.study.design import Design, has_enough_to_compare
from dubito.experiments.study.running import Answers

_MOST_THRESHOLDS = 12


class Rater(NamedTuple):
    """A method or a clinician, with an answer for each of the study's cases."""

    name: str
    scores: np.ndarray  # (N, watched classes)
    calls: np.ndarray | None  # (N,) class indices


def compare_all(design: Design, answers: Mapping[str, Answers]) -> list[dict[str, Any]]:
    methods = [
        Rater(name, design.risks(each.probabilities), each.predicted)
        for name, each in answers.items()
    ]
    pairs = [(c.name, c.rows, *pair) for c in design.cohorts for pair in combinations(methods, 2)]
    if design.clinician:
        clinician = as_rater(design, design.clinician)
        pairs += [(*rated, each, clinician) for rated in rated_cases(design) for each in methods]
    return [
        {"validation": cohort, "methods": [one.name, other.name], "measure": name, "n": len(rows)}
        | asdict(difference)
        for cohort, rows, one, other in pairs
        for name, difference in _differences(design, rows, one, other)
    ]


def beside_clinician(design: Design, answers: Mapping[str, Answers]) -> dict[str, Any] | None:
    """In each cohort that was rated: the clinician's own figures, and what each method adds."""
    if design.clinician is None:
        return None
    clinician, seed = design.clinician, design.seed
    found: dict[str, Any] = {"column": clinician.column, "validations": {}}
    found["levels"] = clinician.levels and list(clinician.levels)
    for cohort, rows in rated_cases(design):
        scores, units = as_rater(design, clinician).scores[rows], design.units[rows]
        truly, bootstrap = design.are_watched(design.labels[rows]), Bootstrap(units, seed)
        area, span = auroc_and_interval(scores, truly, units, seed)
        figures = {"n": len(rows), "auroc": area, "intervals": {"auroc": span} if span else {}}
        if design.output.positive:
            risks = {name: design.risks(x.probabilities)[rows, 0] for name, x in answers.items()}
            figures |= _for_one_class(clinician, scores[:, 0], risks, truly[:, 0], bootstrap)
            figures["added_value"] = {
                name: asdict(added_value(each, scores[:, 0], truly[:, 0], units))
                for name, each in risks.items()
            }
        found["validations"][cohort] = figures
    return found


def rated_cases(design: Design) -> Iterator[tuple[str, np.ndarray]]:
    """Each cohort that the clinician rated, and the cases with a rating."""
    for cohort in design.cohorts:
        if design.clinician and has_enough_to_compare(design, cohort.rows):
            yield cohort.name, cohort.rows[np.isfinite(design.clinician.values[cohort.rows])]


def as_rater(design: Design, clinician: Clinician) -> Rater:
    values = clinician.values
    if clinician.levels is not None:
        return Rater(clinician.column, values[:, None], None)
    return Rater(clinician.column, design.are_watched(values).astype(float), values)


def _differences(
    design: Design, rows: np.ndarray, one: Rater, other: Rater
) -> Iterator[tuple[str, Difference]]:
    labels, units = design.labels[rows], design.units[rows]
    truly = design.are_watched(labels)
    curves = slice(1) if len(design.output.classes) == 2 else slice(None)  # two would be mirrors
    ours, theirs = one.scores[rows, curves], other.scores[rows, curves]
    yield "auroc", compare_aurocs(ours, theirs, truly[:, curves], units)
    if one.calls is None or other.calls is None:
        return
    first, second = one.calls[rows], other.calls[rows]
    yield "accuracy", compare_rates(first == labels, second == labels, units)
    if design.output.positive:
        ill = truly[:, 0]
        first, second = design.are_watched(first)[:, 0], design.are_watched(second)[:, 0]
        yield "sensitivity", compare_rates(first[ill], second[ill], units[ill])
        yield "specificity", compare_rates(~first[~ill], ~second[~ill], units[~ill])


def _for_one_class(
    clinician: Clinician,
    scores: np.ndarray,
    risks: Mapping[str, np.ndarray],
    truly: np.ndarray,
    bootstrap: Bootstrap,
) -> dict[str, Any]:
    """The clinician at each threshold, and decision curves for the rated cases."""
    names = {score: name for name, score in (clinician.levels or {"positive": 1}).items()}
    levels = np.unique(scores)[1:]
    levels = levels[:: len(levels) // _MOST_THRESHOLDS + 1]
    thresholds = []
    for level in levels:
        flagged = scores >= level
        rates = {
            "sensitivity": bootstrap.rate(flagged, truly),
            "specificity": bootstrap.rate(~flagged, ~truly),
        }
        # Each method's threshold is set to raise no more false alarms than this level does.
        allowed = int((flagged & ~truly).sum())
        bars = {m: np.append(-1, np.sort(x[~truly]))[-1 - allowed] for m, x in risks.items()}
        thresholds.append(
            {"at_least": names[level], **{key: rate[0] for key, rate in rates.items()}}
            | {"intervals": {key: interval(rate) for key, rate in rates.items()}}
            | {"matched_sensitivity": {m: (x[truly] > bars[m]).mean() for m, x in risks.items()}}
        )
    curve = {
        "thresholds": THRESHOLDS.tolist(),
        "methods": {name: decision_curve(each, truly).tolist() for name, each in risks.items()},
        "clinician": {names[x]: net_benefit(scores >= x, truly).tolist() for x in levels},
        "treat_all": net_benefit(np.ones_like(truly), truly).tolist(),
    }
    return {"thresholds": thresholds, "decision_curve": curve}
