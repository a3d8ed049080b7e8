"""The figures of a model of findings as a whole. Each finding's own are any two-class model's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dubito.data.task import ABSENT, PRESENT
from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import mean_of, reported
from dubito.evaluation.table import PredictionTable

Figures = dict[str, Any]


def of_all_outputs(
    each: Iterable[tuple[str | None, Figures]], table: PredictionTable, seed: int
) -> Figures:
    """From each output's finding and figures. The output of classes has no finding.

    Returns its figures, or those of all findings together with each one's under `findings`.
    """
    by_finding = dict(each)
    if None in by_finding:
        return by_finding[None]
    return _together(table, seed) | {"findings": by_finding}


def _together(table: PredictionTable, seed: int) -> Figures:
    """`auroc` is the mean over the findings that are both present and absent among these cases.

    `coverage` is the share of answers that are accepted, and `cases_accepted` that of cases with
    no referral at all. `positives` and `missed` are summed over the findings.
    """
    outcomes, count = table.outcomes((ABSENT, PRESENT)), len(set(table.column("finding")))
    columns = outcomes.probabilities[:, 1], outcomes.predicted, outcomes.accepted, outcomes.labels
    scores, predicted, accepted, labels = (x.reshape(-1, count).T for x in columns)
    units = outcomes.units[::count]
    bootstrap, everyone = Bootstrap(units, seed), np.ones(len(units), bool)
    each = zip(scores, labels == 1, (labels >= 0) & (predicted >= 0), strict=True)
    statistics = {
        "auroc": mean_of([bootstrap.auroc(*finding) for finding in each]),
        "coverage": bootstrap.rate(accepted.mean(0), everyone),
        "cases_accepted": bootstrap.rate(accepted.min(0), everyone),
    }
    return {
        "n": len(units),
        "units": len(np.unique(units)),
        "positives": int(np.sum(labels == 1)),
        "missed": int(np.sum(accepted & (labels == 1) & (predicted == 0))),
        **reported(statistics),
    }
