"""Running an evaluation: choose the cases, score them under each condition, and measure."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from typing import Any

import numpy as np

from dubito.data.cases import Dataset
from dubito.data.dataset import Labels
from dubito.data.tables.options import TableOptions
from dubito.evaluation import diagnostics
from dubito.evaluation.conditions import CLEAN, Condition
from dubito.evaluation.context import describe_cases, describe_model
from dubito.evaluation.covariates import compare_covariates
from dubito.evaluation.findings import of_all_outputs
from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import measure, reported
from dubito.evaluation.promises import judge_promises
from dubito.evaluation.selection import Selection, select_cases
from dubito.evaluation.subgroups import find_subgroups, unsplit_columns
from dubito.evaluation.table import PredictionTable
from dubito.model.model import Model
from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

Subgroups = Mapping[str, Mapping[str, np.ndarray]]  # masks, by column and value


@dataclass(frozen=True, repr=False, eq=False)
class Results:
    model: Model
    selection: Selection
    labels: np.ndarray  # of each row of predictions: indices into the classes, -1 if not known
    predictions: dict[str, Predictions]  # by condition
    metrics: dict[str, Any]
    by_finding: dict[str, "Results"] = field(default_factory=dict)  # on its labelled cases

    @property
    def by_output(self) -> list["Results"]:
        """Each finding's results, or else these."""
        return list(self.by_finding.values()) or [self]

    @cached_property
    def table(self) -> PredictionTable:
        return PredictionTable.join(
            PredictionTable.of(predictions, self.selection.cases, self.labels).assign(
                condition=name
            )
            for name, predictions in self.predictions.items()
        )


def run_evaluation(
    model: Model,
    dataset: Dataset,
    labels: Labels,
    options: TableOptions,
    conditions: Sequence[Condition],
    limit: int | None,
    seed: int,
    prevalence: float | None,
) -> Results:
    """`labels` and `options` are those that the data set was opened with."""
    task = model.record.task
    selection = select_cases(model, dataset, limit, seed)
    cases = selection.cases
    sites = model.sites_of(cases)
    truth = task.indices(cases)
    logger.info("Evaluating %s cases. %s", f"{len(cases):,}", selection.description)
    if (name := task.outputs[0].positive_name) and not task.findings:
        logger.info("Sensitivity is that for '%s'.", name)
    for warning in selection.warnings:
        logger.warning("%s", warning)

    predictions, notes = {}, {}
    for condition in conditions:
        predictions[condition.name], drift = condition.score(model, cases)
        notes[condition.name] = {"kind": condition.kind, "drift": drift}
    groups = find_subgroups(cases)
    origins = () if model._site else model.record.origins  # the table may call that site otherwise
    context = {
        "unsplit_columns": unsplit_columns(cases, groups),
        "classes": list(model.classes),
        "cases": describe_cases(dataset, selection, labels, options, origins),
        "model": describe_model(model, sites),
        "covariates": compare_covariates(model, cases, predictions[CLEAN], seed),
        "seed": seed,
        "date": date.today().isoformat(),
    }
    results = Results(model, selection, truth.ravel(), predictions, context)
    judge = partial(_judged, notes, prevalence)
    results = _by_finding(results, groups, judge) if task.findings else judge(results, groups)
    if drift := results.metrics["conditions"][CLEAN]["drift"]:
        logger.warning("%s", drift)
    return results


def _judged(
    notes: Mapping[str, dict[str, Any]],
    prevalence: float | None,
    results: Results,
    groups: Subgroups,
) -> Results:
    """With the figures of a model that has one output."""
    model, seed = results.model, results.metrics["seed"]
    output = model.record.task.output
    tables = {name: results.table.where(condition=name) for name in notes}
    conditions = {
        name: notes[name] | _measured(table, model, prevalence, seed)
        for name, table in tables.items()
    }
    clean = tables[CLEAN].outcomes(output.classes)
    subgroups = {
        column: {
            x: measure(clean.take(mask), output, prevalence, seed) for x, mask in masks.items()
        }
        for column, masks in groups.items()
    }
    figures = {"conditions": conditions, "subgroups": subgroups}
    return replace(results, metrics=figures | results.metrics)


def _by_finding(
    results: Results, groups: Subgroups, judge: Callable[[Results, Subgroups], Results]
) -> Results:
    """Each finding is judged as a model of its own. One with no labelled case is left out."""
    cases, names = results.selection.cases, results.model.record.task.findings
    truth, each = results.labels.reshape(len(cases), -1), {}
    for index, name in enumerate(names):
        model = results.model.of_output(index)
        if not len(known := np.flatnonzero(truth[:, index] >= 0)):
            continue
        rows = {key: x.of_output(index).take(known) for key, x in results.predictions.items()}
        own = Results(
            model,
            replace(results.selection, cases=[cases[row] for row in known]),
            truth[known, index],
            rows,
            results.metrics | {"model": describe_model(model, rows[CLEAN].sites), "finding": name},
        )
        among = {
            column: {value: mask[known] for value, mask in masks.items() if mask[known].any()}
            for column, masks in groups.items()
        }
        each[name] = judge(own, among)
    if not each:
        raise DubitoError("None of these cases is labelled for any of the model's findings.")
    metrics = {name: own.metrics for name, own in each.items()}
    together = _of_all_findings(results, groups, metrics)
    return replace(results, metrics=together, by_finding=each)


def _of_all_findings(
    results: Results, groups: Subgroups, by_finding: Mapping[str, dict[str, Any]]
) -> dict[str, Any]:
    """The model counts as certified if any finding is."""
    seed, clean = results.metrics["seed"], results.table.where(condition=CLEAN)

    def of_condition(name: str) -> dict[str, Any]:
        each = {finding: own["conditions"][name] for finding, own in by_finding.items()}
        notes = {key: next(iter(each.values()))[key] for key in ("kind", "drift")}
        return notes | of_all_outputs(each.items(), results.table.where(condition=name), seed)

    def of_subgroup(column: str, value: str) -> dict[str, Any]:
        each = ((name, own["subgroups"][column].get(value)) for name, own in by_finding.items())
        table = clean.take(groups[column][value][clean.column("_place", int)])
        return of_all_outputs([(name, own) for name, own in each if own], table, seed)

    rules = {
        name: {key: own["model"][key] for key in ("certified", "targets")}
        for name, own in by_finding.items()
    }
    certified = any(own["certified"] for own in rules.values())
    return {
        "conditions": {name: of_condition(name) for name in results.predictions},
        "subgroups": {c: {value: of_subgroup(c, value) for value in groups[c]} for c in groups},
        **results.metrics,
        "model": results.metrics["model"] | {"certified": certified, "findings": rules},
    }


def _measured(
    table: PredictionTable, model: Model, prevalence: float | None, seed: int
) -> dict[str, Any]:
    """What `measure` gives, with the figures of promises, reasons, sets and uncertainty."""
    outcomes, held = table.outcomes(model.classes), table.column("_set_holds_label", bool)
    measured = measure(outcomes, model.record.task.output, prevalence, seed)
    scores = diagnostics.uncertainty_scores(table.rows, table.column("_doubt", float))
    sites = table.column("_rule_site").tolist()
    bootstrap = Bootstrap(outcomes.units, seed)

    def with_sets(figures: dict[str, Any], among: np.ndarray) -> dict[str, Any]:
        sets = reported({"set_coverage": bootstrap.rate(held, among)})
        return figures | sets | {"intervals": figures["intervals"] | sets["intervals"]}

    return with_sets(measured, np.ones_like(held)) | {
        "per_class": {
            name: with_sets(figures, outcomes.labels == index)
            for index, (name, figures) in enumerate(measured["per_class"].items())
        },
        "promises": judge_promises(model.record.policies, sites, outcomes, seed),
        "referrals": table.referrals(),
        "set_size": float(table.column("_set_size", float).mean()),
        "error_detection": diagnostics.error_detection(scores, outcomes, seed),
        "uncertainty": diagnostics.uncertainty_by_outcome(scores, outcomes, model.classes),
    }
