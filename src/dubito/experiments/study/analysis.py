"""The figures of one method: overall, by fold and by subgroup, ready for JSON."""

from collections import Counter
from typing import Any

import numpy as np

from dubito.decision.reasons import Reason
from dubito.evaluation.intervals import rarest_units
from dubito.evaluation.metrics import Outcomes, measure
from dubito.evaluation.risks import THRESHOLDS, calibration_line, decision_curve, net_benefit
from dubito.experiments.study.design import EXTERNAL, INTERNAL, Design
from dubito.experiments.study.running import REFERRAL, Answers
from dubito.uncertainty.scores import auroc

Metrics = dict[str, Any]

# Unless a class is positive, these are means over the classes, as balanced accuracy always is.
_OF_A_CLASS = ("sensitivity", "specificity", "ppv", "npv", "sensitivity_with_referral")


def analyse(design: Design, answers: Answers) -> dict[str, Metrics | None]:
    """By cohort. `external` is None where nothing was held out."""
    referrals = answers.column(REFERRAL)
    outcomes = Outcomes(
        labels=design.labels,
        predicted=answers.predicted,
        probabilities=answers.probabilities,
        accepted=answers.column("decision") == "accept",
        unfamiliar=referrals == str(Reason.UNFAMILIAR),
        units=design.units,
    )
    found: dict[str, Any] = {INTERNAL: None, EXTERNAL: None}
    for cohort in design.cohorts:
        rows, subgroups = cohort.rows, {}
        for column, masks in design.subgroups.items():
            parts = {value: rows[mask[rows]] for value, mask in masks.items() if mask[rows].any()}
            if len(parts) > 1:  # or it would repeat the cohort
                subgroups[column] = {x: _measure(design, outcomes.take(parts[x])) for x in parts}
        found[cohort.name] = _measure(design, outcomes.take(rows)) | {"subgroups": subgroups}
        reasons = Counter(filter(None, referrals[rows].tolist()))
        found[cohort.name]["referrals"] = dict(reasons.most_common())
    folds = (np.flatnonzero(design.folds == fold) for fold in range(design.fold_count))
    found[INTERNAL]["auroc_by_fold"] = [_auroc(design, outcomes.take(rows)) for rows in folds]
    return found


def _measure(design: Design, outcomes: Outcomes) -> Metrics:
    """What `evaluate` measures, with the calibration line and decision curve of watched classes."""
    metrics = measure(outcomes, design.output, seed=design.seed)
    withhold_intervals(metrics, outcomes)
    metrics |= {"calibration_slope": None, "calibration_intercept": None}
    metrics["decision_curve"] = {"thresholds": THRESHOLDS.tolist(), "classes": {}}
    each = design.risks(outcomes.probabilities).T, design.are_watched(outcomes.labels).T
    for name, risks, truly in zip(design.watched, *each, strict=True):
        places = [metrics] if design.output.positive else []
        places += [metrics["per_class"][name]] if name in metrics["per_class"] else []
        for key, fitted in calibration_line(risks, truly, outcomes.units).items():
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


def _auroc(design: Design, outcomes: Outcomes) -> float:
    risks, truly = design.risks(outcomes.probabilities), design.are_watched(outcomes.labels)
    return float(np.mean(list(map(auroc, risks.T, truly.T))))
