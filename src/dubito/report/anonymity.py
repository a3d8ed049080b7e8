"""Results without anything that could name a patient, for sharing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dubito.evaluation.results import Results
from dubito.model.predictions import Predictions
from dubito.report.verdict import verdict
from dubito.storage.record import Record

_NAMING = ("site", "decided_by")  # columns
_DRIFT = "Possible drift: some of these images differ from the calibration images."


def anonymised(results: Results, numbers: Mapping[str, int] | None = None) -> Results:
    """Cases and subgroups get numbers. No rule can tell a site's name from a patient's."""
    numbers = numbers or {case.path: n for n, case in enumerate(results.selection.cases, 1)}
    subgroups = {
        column: {f"group {number}": each for number, each in enumerate(groups.values(), 1)}
        for column, groups in results.metrics["subgroups"].items()
    }
    places = dict.fromkeys(["data", "labels", "where", "sites", "training_sites"])
    guarantee = with_sites_numbered(results.model.record).guarantee()
    conditions = {name: _unnamed_drift(x) for name, x in results.metrics["conditions"].items()}
    unnamed = {"name": None, "guarantee": guarantee, "sites_without_rule": None}
    metrics = results.metrics | {
        "conditions": conditions,
        "subgroups": subgroups,
        "cases": results.metrics["cases"] | places,
        "model": results.metrics["model"] | unnamed,
    }
    shown = replace(
        results,
        predictions={name: _numbered(each, numbers) for name, each in results.predictions.items()},
        by_finding={name: anonymised(own, numbers) for name, own in results.by_finding.items()},
        metrics=metrics,
    )
    if "verdict" in metrics:
        metrics["verdict"] = str(verdict([each.metrics for each in shown.by_output]))
    return shown


def with_sites_numbered(record: Record) -> Record:
    names = {site: f"site {number}" for number, site in enumerate(record.site_names, 1)}
    policies = (x.model_copy(update={"site": names.get(x.site or "")}) for x in record.policies)
    return record.model_copy(update={"policies": tuple(policies)})


def _unnamed_drift(figures: dict[str, Any]) -> dict[str, Any]:
    """The warning can name a site."""
    shown = figures | {"drift": figures["drift"] and _DRIFT}
    if "findings" in figures:
        shown["findings"] = {name: _unnamed_drift(x) for name, x in figures["findings"].items()}
    return shown


def _numbered(predictions: Predictions, numbers: Mapping[str, int]) -> Predictions:
    return replace(
        predictions,
        paths=[f"case {numbers[path]}" for path in predictions.paths],
        # Details quote files.
        referrals=[each and replace(each, detail="") for each in predictions.referrals],
        extra={name: column for name, column in predictions.extra.items() if name not in _NAMING},
    )
