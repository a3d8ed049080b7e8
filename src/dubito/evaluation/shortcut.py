"""A check for shortcuts: how well does a thumbnail, too small to show anatomy, give the label?"""

import warnings
from dataclasses import dataclass

import numpy as np
from torch.nn import functional as F

from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.intervals import JEFFREYS, Bootstrap, interval
from dubito.evaluation.results import Results
from dubito.evaluation.selection import stratified_sample
from dubito.model.inference import unit_indices
from dubito.support.parallel import threaded

SIDE, FOLDS, FEWEST_CASES = 4, 5, 40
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
    def beats_chance(self) -> bool:
        return self.thumbnail_interval[0] > self.chance

    @property
    def is_worrying(self) -> bool:
        """The thumbnail gets at least half of the way from chance to the model."""
        return self.beats_chance and self.thumbnail >= (self.chance + self.model) / 2


def check_thumbnails(results: Results) -> Shortcut | None:
    """None for slides, or where there are too few cases, classes or patients to tell."""
    if results.model.settings.tiling is not None:
        return None
    cases, seed = results.selection.cases, results.metrics["seed"]

    def thumbnail(row: int) -> np.ndarray | None:
        picture = results.model.picture(cases[row].source)
        return None if picture is None else F.adaptive_avg_pool2d(picture, SIDE).flatten().numpy()

    sample = stratified_sample([case.label for case in cases], _MOST_CASES, seed).tolist()
    read = zip(sample, threaded(thumbnail, sample), strict=True)
    thumbnails = {row: pixels for row, pixels in read if pixels is not None}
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

    return Shortcut(
        len(rows),
        1 / len(present),
        *balanced_accuracy(_out_of_fold(np.stack(list(thumbnails.values())), labels, units, seed)),
        *balanced_accuracy(results.predictions[CLEAN].evidence.predicted[rows]),
    )


def _out_of_fold(x: np.ndarray, labels: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """Each case's label by a logistic regression that saw none of its patient's images."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    _, unit = np.unique(units, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(unit.max() + 1)[unit] % FOLDS
    predicted = np.empty_like(labels)
    for held in (folds == fold for fold in np.unique(folds)):
        if len(set(labels[~held])) == 1:
            predicted[held] = labels[~held][0]
            continue
        learner = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        with warnings.catch_warnings(action="ignore"):  # a rough fit is enough for a warning sign
            predicted[held] = learner.fit(x[~held], labels[~held]).predict(x[held])
    return predicted
