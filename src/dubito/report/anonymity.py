"""Results without anything that could name a patient, for sharing."""

from dataclasses import replace

from dubito.evaluation.results import Results
from dubito.model.predictions import Predictions


def anonymised(results: Results) -> Results:
    """Cases and subgroups get numbers. No rule can tell a site's name from a patient's."""
    subgroups = {
        column: {f"group {number}": each for number, each in enumerate(groups.values(), 1)}
        for column, groups in results.metrics["subgroups"].items()
    }
    places = dict.fromkeys(["data", "labels", "where", "sites", "training_sites"])
    metrics = results.metrics | {
        "subgroups": subgroups,
        "cases": results.metrics["cases"] | places,
        "model": results.metrics["model"] | {"name": None},
    }
    return replace(
        results,
        predictions={name: _numbered(each) for name, each in results.predictions.items()},
        metrics=metrics,
    )


def _numbered(predictions: Predictions) -> Predictions:
    return replace(
        predictions,
        paths=[f"case {number + 1}" for number in range(len(predictions))],
        # Details quote files.
        referrals=[each and replace(each, detail="") for each in predictions.referrals],
    )
