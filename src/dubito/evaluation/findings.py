"""The figures of a model of findings as a whole. Each finding's own are any two-class model's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import mean_of, reported
from dubito.model.predictions import Predictions

Figures = dict[str, Any]


def figures_together(
    predictions: Mapping[str, Predictions],
    truth: np.ndarray,
    units: np.ndarray,
    groups: Mapping[str, Mapping[str, np.ndarray]],
    by_finding: Mapping[str, Figures],
    seed: int,
) -> Figures:
    """By condition and by subgroup. `truth` is (cases, findings), and -1 where not known."""

    def of_condition(name: str) -> Figures:
        each = {finding: own["conditions"][name] for finding, own in by_finding.items()}
        notes = {key: next(iter(each.values()))[key] for key in ("kind", "drift")}
        whole = _measure(predictions[name], truth, units, np.ones(len(truth), bool), seed)
        return notes | whole | {"findings": each}

    def of_subgroup(column: str, value: str) -> Figures:
        each = {name: own["subgroups"][column].get(value) for name, own in by_finding.items()}
        whole = _measure(predictions[CLEAN], truth, units, groups[column][value], seed)
        return whole | {"findings": {name: own for name, own in each.items() if own}}

    return {
        "conditions": {name: of_condition(name) for name in predictions},
        "subgroups": {c: {value: of_subgroup(c, value) for value in groups[c]} for c in groups},
    }


def describe_findings(model: Figures, by_finding: Mapping[str, Figures]) -> Figures:
    """The model counts as certified if any finding is."""
    each = {
        name: {key: own["model"][key] for key in ("certified", "targets")}
        for name, own in by_finding.items()
    }
    return model | {"certified": any(own["certified"] for own in each.values()), "findings": each}


def _measure(
    predictions: Predictions, truth: np.ndarray, units: np.ndarray, among: np.ndarray, seed: int
) -> Figures:
    """`auroc` is the mean over the findings that are both present and absent among these cases.

    `coverage` is the share of answers that are accepted, and `cases_accepted` that of cases with
    no referral at all. `positives` and `missed` are summed over the findings.
    """
    columns = predictions.probabilities[:, 1], predictions.evidence.predicted, predictions.accepted
    scores, predicted, accepted = (x.reshape(truth.shape)[among].T for x in columns)
    labels, bootstrap = truth[among].T, Bootstrap(units[among], seed)
    everyone = np.ones(labels.shape[1], bool)
    each = zip(scores, labels == 1, (labels >= 0) & (predicted >= 0), strict=True)
    statistics = {
        "auroc": mean_of([bootstrap.auroc(*finding) for finding in each]),
        "coverage": bootstrap.rate(accepted.mean(0), everyone),
        "cases_accepted": bootstrap.rate(accepted.all(0), everyone),
    }
    return {
        "n": len(everyone),
        "units": len(np.unique(units[among])),
        "positives": int(np.sum(labels == 1)),
        "missed": int(np.sum(accepted & (labels == 1) & (predicted == 0))),
        **reported(statistics),
    }
