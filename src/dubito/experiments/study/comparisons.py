"""Methods beside one another, and beside a clinician, always on the same cases."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dubito.evaluation.grades import ranks_of
from dubito.evaluation.intervals import Bootstrap, auroc_and_interval, interval
from dubito.evaluation.paired import Difference, compare_aurocs, compare_kappas, compare_rates
from dubito.evaluation.risks import THRESHOLDS, added_value, decision_curve, net_benefit
from dubito.experiments.study.columns import Clinician
from dubito.experiments.study.design import Cohort, Design
from dubito.experiments.study.results import ByMethod

_MOST_THRESHOLDS = 12


class Rater(NamedTuple):
    """A method or a clinician, with an answer for each of a cohort's cases."""

    name: str
    scores: np.ndarray  # (N, watched classes); NaN where there is none
    calls: np.ndarray | None  # (N,) class indices


def compare_all(design: Design, outcomes: Mapping[Cohort, ByMethod]) -> list[dict[str, Any]]:
    pairs = [
        (cohort, np.ones(len(cohort.rows), bool), *pair)
        for cohort, by_method in outcomes.items()
        for pair in combinations(_methods(cohort, by_method), 2)
    ]
    for cohort, among in rated_cases(design, outcomes):
        clinician = _as_rater(design, cohort)
        pairs += [(cohort, among, each, clinician) for each in _methods(cohort, outcomes[cohort])]
    return [
        {"validation": cohort.validation.name, "finding": cohort.output.finding}
        | {"methods": [one.name, other.name], "measure": name, "n": int(among.sum())}
        | asdict(difference)
        for cohort, among, one, other in pairs
        for name, difference in _differences(cohort, design.units[cohort.rows], among, one, other)
    ]


def beside_clinician(design: Design, outcomes: Mapping[Cohort, ByMethod]) -> dict[str, Any] | None:
    """In each cohort that was rated: the clinician's own figures, and what each method adds."""
    if design.clinician is None:
        return None
    clinician, seed = design.clinician, design.seed
    found: dict[str, Any] = {"column": clinician.column, "validations": {}}
    found["levels"] = clinician.levels and list(clinician.levels)
    for cohort, among in rated_cases(design, outcomes):
        scores, units = _as_rater(design, cohort).scores[among], design.units[cohort.rows[among]]
        truly, bootstrap = cohort.are_watched(cohort.labels[among]), Bootstrap(units, seed)
        area, span = auroc_and_interval(scores, truly, units, seed)
        figures = {"n": len(units), "auroc": area, "intervals": {"auroc": span} if span else {}}
        if cohort.output.positive:
            risks = {x.name: x.scores[among, 0] for x in _methods(cohort, outcomes[cohort])}
            figures |= _for_one_class(clinician, scores[:, 0], risks, truly[:, 0], bootstrap)
            figures["added_value"] = {
                name: asdict(added_value(each, scores[:, 0], truly[:, 0], units))
                for name, each in risks.items()
            }
        found["validations"][cohort.validation.name] = figures
    return found


def rated_cases(
    design: Design, outcomes: Mapping[Cohort, ByMethod]
) -> Iterator[tuple[Cohort, np.ndarray]]:
    """Each cohort that the clinician rated, and its cases that every method scored too."""
    for cohort, rated in design.rated():
        among = np.all([rated, *(x.predicted >= 0 for x in outcomes[cohort].values())], axis=0)
        if cohort.has_both_sides(among, 2):
            yield cohort, among


def _methods(cohort: Cohort, by_method: ByMethod) -> list[Rater]:
    return [Rater(m, cohort.risks(x.probabilities), x.predicted) for m, x in by_method.items()]


def _as_rater(design: Design, cohort: Cohort) -> Rater:
    assert design.clinician is not None
    name, values = design.clinician.column, design.clinician.values[cohort.rows]
    if design.clinician.levels is not None:
        return Rater(name, values[:, None], None)
    return Rater(name, cohort.are_watched(values).astype(float), values)


def _differences(
    cohort: Cohort, units: np.ndarray, among: np.ndarray, one: Rater, other: Rater
) -> Iterator[tuple[str, Difference]]:
    """A case with no score counts as wrong, and is left out of the kappas and AUROCs."""
    labels, truly = cohort.labels, cohort.are_watched(cohort.labels)
    scored = among & np.isfinite(one.scores + other.scores).all(1)
    if cohort.output.has_grades and one.calls is not None and other.calls is not None:
        columns = (labels, one.calls, other.calls)
        true, *given = (ranks_of(cohort.output, x[among].astype(int)) for x in columns)
        both, own = scored[among], units[among]
        if kappas := compare_kappas(given[0][both], given[1][both], true[both], own[both]):
            yield "kappa", kappas
        near = [(x >= 0) & (np.abs(x - true) <= 1) for x in given]
        yield "within_one", compare_rates(near[0], near[1], own)
    if cohort.has_both_sides(scored):
        curves = slice(1) if len(cohort.output.classes) == 2 else slice(None)  # two are mirrors
        ours, theirs = one.scores[scored, curves], other.scores[scored, curves]
        yield "auroc", compare_aurocs(ours, theirs, truly[scored, curves], units[scored])
    if one.calls is None or other.calls is None:
        return
    calls, ill = np.array([one.calls, other.calls]), truly[:, 0]
    rates = {"accuracy": (calls == labels, among)}
    if cohort.output.positive:
        called = np.isin(calls, cohort.output.numbers(cohort.output.positive))
        rates["sensitivity"] = called, among & ill
        rates["specificity"] = ~called & (calls >= 0), among & ~ill
    for name, ((first, second), cases) in rates.items():
        yield name, compare_rates(first[cases], second[cases], units[cases])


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
