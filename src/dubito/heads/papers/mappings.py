"""Shallow mappings (Eqs. 7 and 27): a small classifier on one block's pooled tokens."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dubito.data.stratify import deal_folds
from dubito.encoders.features import Features
from dubito.heads.layers import ParallelHeads, losses
from dubito.heads.optimisation import Recipe, TrainingData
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

    def fit(self, data: TrainingData) -> Tensor:
        """Train, and return the out-of-fold logits of the training cases."""
        x, labels, tune = data.fit.take(self.feature), data.fit.truth(), data.tune
        x, classify = self.folds.standardise.fit(x), self.folds.classify
        folds = deal_folds(data.fit.labels.numpy(), data.fit.units.numpy(), _FOLDS)
        blind = torch.from_numpy(folds).to(x.device)
        sees = (blind[:, None] != torch.arange(_FOLDS, device=x.device)).float()
        data.train(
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
