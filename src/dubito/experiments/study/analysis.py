"""The figures of one method: overall, by fold and by subgroup, ready for JSON."""

from typing import Any

import numpy as np

from dubito.evaluation.findings import of_all_outputs
from dubito.evaluation.grades import quadratic_kappa, ranks_of
from dubito.evaluation.intervals import Bootstrap, estimate, rarest_units
from dubito.evaluation.metrics import Outcomes, measure, measure_cut_offs
from dubito.evaluation.risks import THRESHOLDS, calibration_line, decision_curve, net_benefit
from dubito.evaluation.table import PredictionTable
from dubito.experiments.study.design import EXTERNAL, INTERNAL, Cohort, Design
from dubito.uncertainty.scores import auroc

Metrics = dict[str, Any]

# Unless a class is positive, these are means over the classes, as balanced accuracy always is.
_OF_A_CLASS = ("sensitivity", "specificity", "ppv", "npv", "sensitivity_with_referral")


def analyse(design: Design, table: PredictionTable) -> dict[str, Metrics | None]:
    """From one method's table, by validation. `external` is None where there was none."""
    found: dict[str, Metrics | None] = {INTERNAL: None, EXTERNAL: None}
    for validation in design.validations:
        own, cohorts = table.where(_validation=validation.name), design.cohorts_of(validation)
        each = ((x.output.finding, _of_cohort(design, x, x.select(own))) for x in cohorts)
        found[validation.name] = of_all_outputs(each, own, design.seed)
    return found


def _of_cohort(design: Design, cohort: Cohort, table: PredictionTable) -> Metrics:
    outcomes, subgroups = table.outcomes(cohort.output.classes), {}
    for column, masks in design.subgroups.items():
        parts = {x: outcomes.take(mask[cohort.rows]) for x, mask in masks.items()}
        parts = {value: part for value, part in parts.items() if len(part.labels)}
        if len(parts) > 1:  # or it would repeat the cohort
            subgroups[column] = {x: _measure(cohort, parts[x], design.seed) for x in parts}
    figures = _measure(cohort, outcomes, design.seed)
    figures |= {"subgroups": subgroups, "referrals": table.referrals()}
    if cohort.output.has_grades:
        figures["at_least"] = measure_cut_offs(outcomes, cohort.output, design.seed)
    if cohort.validation is design.internal:
        folds = [outcomes.take(np.isin(cohort.rows, x.scored)) for x in design.internal.splits]
        figures["auroc_by_fold"] = [_auroc(cohort, fold.scored) for fold in folds]
        if cohort.output.has_grades:
            figures["kappa_by_fold"] = [_kappa(cohort, fold) for fold in folds]
    return figures


def _measure(cohort: Cohort, outcomes: Outcomes, seed: int) -> Metrics:
    """What `evaluate` measures, with the calibration line and decision curve of watched classes."""
    metrics, scored = measure(outcomes, cohort.output, seed=seed), outcomes.predicted >= 0
    withhold_intervals(metrics, outcomes)
    metrics |= {"calibration_slope": None, "calibration_intercept": None}
    metrics["decision_curve"] = {"thresholds": THRESHOLDS.tolist(), "classes": {}}
    each = cohort.risks(outcomes.probabilities).T, cohort.are_watched(outcomes.labels).T
    for name, risks, truly in zip(cohort.watched, *each, strict=True):
        places = [metrics] if cohort.output.positive else []
        places += [metrics["per_class"][name]] if name in metrics["per_class"] else []
        line = calibration_line(risks[scored], truly[scored], outcomes.units[scored])
        for key, fitted in line.items():
            for figures in places:
                figures[key] = fitted and fitted.value
                if fitted and fitted.low is not None:
                    figures["intervals"][key] = [fitted.low, fitted.high]
        metrics["decision_curve"]["classes"][name] = {
            "model": decision_curve(risks, truly).tolist(),
            "treat_all": net_benefit(np.ones_like(truly), truly).tolist(),
        }
    return metrics


def withhold_intervals(metrics: Metrics, outcomes: Outcomes) -> None:
    """Remove from the result of `measure` those that would miss too often, with so few units."""
    positive, units, unsure = metrics["positive_classes"], outcomes.units, []
    for index, (name, figures) in enumerate(metrics["per_class"].items()):
        if figures["n"] and not rarest_units(outcomes.labels[:, None] == index, units):
            figures["intervals"].pop("auroc", None)
            unsure += ["balanced_accuracy", "kappa"]
            if name in (positive or [name]):
                unsure += ["auroc"] if positive else ["auroc", *_OF_A_CLASS]
        if not positive and not rarest_units(outcomes.predicted[:, None] == index, units):
            unsure += ["ppv", "npv"]
    for key in unsure:
        metrics["intervals"].pop(key, None)


def _kappa(cohort: Cohort, outcomes: Outcomes) -> float | None:
    true, given = (ranks_of(cohort.output, x) for x in (outcomes.labels, outcomes.predicted))
    return estimate(quadratic_kappa(true, given, Bootstrap(outcomes.units)))


def _auroc(cohort: Cohort, outcomes: Outcomes) -> float | None:
    risks, truly = cohort.risks(outcomes.probabilities), cohort.are_watched(outcomes.labels)
    area = float(np.mean(list(map(auroc, risks.T, truly.T))))
    return None if np.isnan(area) else area
