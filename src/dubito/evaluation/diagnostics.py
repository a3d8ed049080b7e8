"""Whether a model's uncertainty is worth having: is it higher where the model is wrong?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import Outcomes, reported
from dubito.evaluation.table import Row
from dubito.model.predictions import MEASURES

BASELINE = "confidence"


def uncertainty_scores(rows: Sequence[Row], doubt: np.ndarray) -> dict[str, np.ndarray]:
    """Each measure that this model gives, by case. Higher is less sure, for confidence too."""
    columns = {
        name: np.array([row.get(name) for row in rows], dtype=float)
        for name in (BASELINE, *MEASURES, "logit_variance")
    }
    scores = {BASELINE: 1 - columns.pop(BASELINE), "doubt": doubt}
    return scores | {name: x for name, x in columns.items() if not np.isnan(x).all()}


def error_detection(
    scores: Mapping[str, np.ndarray], outcomes: Outcomes, seed: int
) -> dict[str, dict[str, Any]]:
    """The AUROC with which each score finds errors, and its paired gain over plain confidence."""
    bootstrap, scored = Bootstrap(outcomes.units, seed), outcomes.predicted >= 0
    wrong = outcomes.predicted != outcomes.labels
    if len(set(wrong[scored])) < 2:
        return {name: {"auroc": None, "gain": None, "intervals": {}} for name in scores}
    # Each AUROC draws its own prior, which keeps a gain from one lucky pair from looking certain.
    aurocs = {name: bootstrap.auroc(each, wrong, scored) for name, each in scores.items()}
    return {
        name: reported({"auroc": x, "gain": x - aurocs[BASELINE]}) for name, x in aurocs.items()
    }


def uncertainty_by_outcome(
    scores: Mapping[str, np.ndarray], outcomes: Outcomes, classes: Sequence[str]
) -> dict[str, dict[str, dict[str, Any]]]:
    """Mean uncertainty by true class, among correct and among wrong predictions."""
    correct = outcomes.predicted == outcomes.labels
    groups = {"correct": correct, "wrong": ~correct & (outcomes.predicted >= 0)}

    def means(among: np.ndarray) -> dict[str, Any]:
        return {"n": int(among.sum())} | {
            name: float(scores[name][among].mean()) if name in scores and among.any() else None
            for name in ("entropy", "piw", "pv")
        }

    return {
        name: {key: means(group & (outcomes.labels == index)) for key, group in groups.items()}
        for index, name in enumerate(classes)
    }
