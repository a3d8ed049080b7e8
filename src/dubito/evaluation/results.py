"""Running an evaluation: choose the cases, score them under each condition, and measure."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from dubito.data.cases import unit_indices
from dubito.data.dataset import Data, Labels
from dubito.data.splits import warn_of
from dubito.data.tables.columns import TableOptions
from dubito.data.task import positive_class
from dubito.decision.reasons import Reason
from dubito.evaluation import diagnostics
from dubito.evaluation.by_site import known_sites, score_by_site
from dubito.evaluation.conditions import CLEAN, Texts, plan_conditions
from dubito.evaluation.context import describe_cases, describe_model
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.evaluation.metrics import Outcomes, measure
from dubito.evaluation.selection import Selection, select_cases
from dubito.evaluation.subgroups import find_subgroups, unsplit_columns
from dubito.model.model import Model
from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    model: Model
    selection: Selection
    labels: np.ndarray  # (N,) indices into the model's classes
    predictions: dict[str, Predictions]  # by condition
    metrics: dict[str, Any]


def run_evaluation(
    model: Model,
    data: Data,
    *,
    labels: Labels = None,
    table: Mapping[str, str | None] | None = None,
    shifts: Texts = (),
    attacks: Texts = (),
    threat: Texts = "adaptive",
    limit: int | None = None,
    seed: int = 0,
    prevalence: float | None = None,
    positive: str | None = None,
) -> Results:
    _check(limit, seed, prevalence)
    output = model.record.task.output
    classes, order = output.classes, output.order
    positive = positive_class(classes, output.positive if positive is None else positive)
    conditions = plan_conditions(model, shifts, attacks, threat, seed)
    options = TableOptions.parse(table or {})
    dataset = model.open(data, labels, options)
    warn_of(dataset.problems)
    selection = select_cases(model, dataset, limit, seed)
    cases = selection.cases
    if len(sites := set(known_sites(model, cases))) == 1:
        model = model.at_site(*sites)
    truth, units = output.indices(cases), unit_indices(cases)
    logger.info("Evaluating %s cases. %s", f"{len(cases):,}", selection.description)
    if positive:
        logger.info("Sensitivity and missed cases are those of the class '%s'.", positive)
    for warning in selection.warnings:
        logger.warning("%s", warning)

    predictions, figures = {}, {}
    for condition in conditions:
        scored, drift = score_by_site(condition, model, cases, truth)
        predictions[condition.name] = scored
        outcomes = _outcomes(scored, truth, units)
        measured = measure(outcomes, classes, prevalence, positive, seed, order)
        figures[condition.name] = {"kind": condition.kind, "drift": drift} | _extended(
            measured, model, scored, outcomes, seed
        )
    if drift := figures[CLEAN]["drift"]:
        logger.warning("%s", drift)

    clean = _outcomes(predictions[CLEAN], truth, units)
    subgroups = {
        column: {
            value: measure(clean.take(mask), classes, prevalence, positive, seed, order)
            for value, mask in masks.items()
        }
        for column, masks in find_subgroups(cases).items()
    }
    metrics = {
        "conditions": figures,
        "subgroups": subgroups,
        "unsplit_columns": unsplit_columns(cases, subgroups),
        "classes": list(classes),
        "cases": describe_cases(dataset, selection, labels, options),
        "model": describe_model(model),
        "seed": seed,
        "date": date.today().isoformat(),
    }
    return Results(model, selection, truth, predictions, metrics)


def _check(limit: int | None, seed: int, prevalence: float | None) -> None:
    """Refuse now what would otherwise fail after the long part."""
    if limit is not None and limit < 1:
        raise DubitoError(f"The limit is a number of cases, at least 1, not {limit}.")
    if seed < 0:
        raise DubitoError(f"The seed must be 0 or more, not {seed}.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise DubitoError(f"A prevalence lies between 0 and 1, such as 0.05, not {prevalence:g}.")


def _outcomes(predictions: Predictions, labels: np.ndarray, units: np.ndarray) -> Outcomes:
    return Outcomes(
        labels=labels,
        predicted=predictions.evidence.predicted,
        probabilities=predictions.probabilities,
        accepted=predictions.accepted,
        unfamiliar=predictions.referred_as(Reason.UNFAMILIAR),
        units=units,
    )


def _extended(
    measured: dict[str, Any], model: Model, scored: Predictions, outcomes: Outcomes, seed: int
) -> dict[str, Any]:
    """With the figures that take more than outcomes: of reasons, sets and uncertainty."""
    scores = diagnostics.uncertainty_scores(scored)
    held = scored.sets[np.arange(len(scored)), outcomes.labels]
    bootstrap = Bootstrap(outcomes.units, seed)

    def with_sets(figures: dict[str, Any], among: np.ndarray) -> dict[str, Any]:
        coverage = bootstrap.rate(held, among)
        spans = figures["intervals"] | ({"set_coverage": interval(coverage)} if among.any() else {})
        return figures | {"set_coverage": estimate(coverage), "intervals": spans}

    return with_sets(measured, np.ones_like(held)) | {
        "per_class": {
            name: with_sets(figures, outcomes.labels == index)
            for index, (name, figures) in enumerate(measured["per_class"].items())
        },
        "referrals": dict(Counter(str(each.reason) for each in scored.referrals if each)),
        "set_size": float(scored.sets.sum(1).mean()),
        "error_detection": diagnostics.error_detection(scores, outcomes, seed),
        "uncertainty": diagnostics.uncertainty_by_outcome(scores, outcomes, model.classes),
    }
