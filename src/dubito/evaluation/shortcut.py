"""A check for shortcuts: how well does a thumbnail, too small to show anatomy, give the label?"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch.nn import functional as F

from dubito.data import probes
from dubito.data.cases import unit_indices
from dubito.data.stratify import stratified_sample
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.intervals import JEFFREYS, Bootstrap, interval
from dubito.evaluation.results import Results
from dubito.support.parallel import threaded

SIDE, FOLDS, FEWEST_CASES = 4, probes.FOLDS, 40
_MOST_CASES = 1000


@dataclass(frozen=True)
class Shortcut:
    """Balanced accuracies on the same cases, each with its 95% interval."""

    n: int
    chance: float
    thumbnail: float
    thumbnail_interval: list[float]
    model: float
    model_interval: list[float]

    @property
    def verdict(self) -> Literal["chance", "weak", "half", "as good"]:
        """`half`: the thumbnail gains at least half as much over chance as the model does."""
        if self.thumbnail_interval[0] <= self.chance:
            return "chance"
        if self.thumbnail >= self.model:
            return "as good"
        return "half" if self.thumbnail >= (self.chance + self.model) / 2 else "weak"

    def figures(self) -> dict[str, Any]:
        return vars(self) | {"verdict": self.verdict}


def check_thumbnails(
    results: Results, made: dict[str, np.ndarray | None] | None = None
) -> Shortcut | None:
    """None where parts vote, or where there are too few cases, classes or patients to tell.

    `made` keeps the thumbnails by path, for the next finding.
    """
    if not results.model.sees_whole_cases:
        return None
    cases, seed = results.selection.cases, results.metrics["seed"]
    made = {} if made is None else made

    def thumbnail(row: int) -> np.ndarray | None:
        picture = results.model.picture(cases[row].source)
        return None if picture is None else F.adaptive_avg_pool2d(picture, SIDE).flatten().numpy()

    sample = stratified_sample([case.label for case in cases], _MOST_CASES, seed).tolist()
    new = [row for row in sample if cases[row].path not in made]
    made.update(zip((cases[row].path for row in new), threaded(thumbnail, new), strict=True))
    thumbnails = {row: pixels for row in sample if (pixels := made[cases[row].path]) is not None}
    rows = list(thumbnails)
    labels, units = results.labels[rows], unit_indices(cases)[rows]
    present = np.unique(labels)
    if len(rows) < FEWEST_CASES or len(present) < 2 or len(set(units)) < 2:
        return None
    bootstrap = Bootstrap(units, seed)

    def balanced_accuracy(predicted: np.ndarray) -> tuple[float, list[float]]:
        prior = JEFFREYS / len(present)
        statistic = np.mean(
            [bootstrap.rate(predicted == c, labels == c, prior) for c in present], 0
        )
        return float(statistic[0]), interval(statistic)

    x = np.stack(list(thumbnails.values()))
    x = (x - x.mean(0)) / x.std(0).clip(min=1e-6)
    guesses = probes.out_of_fold(x, labels, units, len(results.model.classes), seed).argmax(1)
    return Shortcut(
        len(rows),
        1 / len(present),
        *balanced_accuracy(guesses),
        *balanced_accuracy(results.predictions[CLEAN].evidence.predicted[rows]),
    )
