"""Shallow mappings (Eqs. 7 and 27): a small classifier on one block's pooled tokens."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.methods.layers import ParallelHeads, losses
from dubito.methods.optimisation import Lesson, Recipe
from dubito.support.frozen import Frozen

_FOLDS = 3


class MappingOptions(Frozen):
    hidden: PositiveInt = 64
    recipe: Recipe = Recipe(epochs=20, patience=4)


class Mapping(nn.Module):
    """The mean of three networks, each blind to a third of the training units.

    Every training case thus gets a z from a network that never saw it. A denoiser trained on z from
    the mapping's own training cases would learn to copy an overconfident z.
    """

    def __init__(self, feature: str, width: int, classes: int, options: MappingOptions) -> None:
        super().__init__()
        self.feature, self.recipe = feature, options.recipe
        self.folds = ParallelHeads(_FOLDS, [width, options.hidden, classes], dropout=0.2)

    def forward(self, features: Features) -> Tensor:
        """Logits (N, C)."""
        return self.folds(features[self.feature]).mean(1)

    def fit(self, lesson: Lesson) -> Tensor:
        """Train, and return the out-of-fold logits of the training cases."""
        x, labels, tune = lesson.fit.take(self.feature), lesson.fit.truth(), lesson.tune
        x, classify = self.folds.standardise.fit(x), self.folds.classify
        blind = _fold_of(lesson.fit.units, lesson.fit.labels).to(x.device)
        sees = (blind[:, None] != torch.arange(_FOLDS, device=x.device)).float()
        lesson.teach(
            f"mapping on {self.feature}",
            self,
            self.recipe,
            lambda rows: (
                (losses(classify(x[rows]), labels[rows]) * sees[rows]).sum() / sees[rows].sum()
            ),
            lambda: losses(self.folds(tune.take(self.feature)).mean(1, True), tune.truth()).mean(),
        )
        with torch.no_grad():
            return classify(x)[torch.arange(len(x)), blind]


def _fold_of(units: Tensor, labels: Tensor) -> Tensor:
    """Deal whole units to the folds, class by class. With few units, deal single cases."""
    _, unit_of = units.unique(return_inverse=True)
    if unit_of.max() < 4 * _FOLDS * len(labels.unique()):
        unit_of = torch.arange(len(labels))
    unit_labels = labels.new_zeros(int(unit_of.max()) + 1).scatter_reduce(
        0, unit_of, labels, "amax"
    )
    return (unit_labels.argsort(stable=True).argsort() % _FOLDS)[unit_of]
