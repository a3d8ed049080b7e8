"""Small networks that several methods share."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.heads.optimisation import Recipe, TrainingData

_SATURATION = 2.0  # deviations


Member = TypeVar("Member", bound=nn.Module)


class Members(nn.ModuleList, Generic[Member]):
    """A `ModuleList` whose members keep their type."""

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Member]: ...

        def __getitem__(self, index: int) -> Member: ...  # type: ignore[override]


class Standardise(nn.Module):
    """Zero mean and unit deviation over the training cases, feature by feature."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Tensor) -> Tensor:
        deviation, mean = torch.std_mean(features, 0, correction=0)
        self.mean.copy_(mean)
        # A nearly constant feature would otherwise turn rounding error into signal.
        self.scale.copy_(1 / deviation.clamp_min(0.05 * deviation.mean() + 1e-6))
        return self(features)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.scale)  # a training set can take gigabytes


class Squash(Standardise):
    """Standardises, then saturates, so that no feature far outside its range decides a case."""

    def forward(self, features: Tensor) -> Tensor:
        return _SATURATION * (super().forward(features) / _SATURATION).tanh()


class ParallelLinear(nn.Module):
    """Independent linear layers, from (N, I) or (K, N, I) to (K, N, O) in one product."""

    def __init__(self, copies: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(copies, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(copies, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class ParallelHeads(nn.Module):
    """Independently initialised classifiers of one feature, from (N, I) to logits (N, K, C)."""

    def __init__(self, copies: int, widths: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.copies, self.dropout = copies, dropout
        self.standardise = Squash(widths[0])
        self.layers = nn.ModuleList(ParallelLinear(copies, i, o) for i, o in pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(self.standardise(features))

    def classify(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = layer(F.dropout(F.gelu(x), self.dropout, self.training) if depth else x)
        return x.transpose(0, 1)

    def fit(self, name: str, feature: str, data: TrainingData, recipe: Recipe) -> None:
        fit, tune = data.fit, data.tune
        self.standardise.fit(fit.take(feature))
        data.train(
            name,
            self,
            recipe,
            lambda rows: losses(self(fit.take(feature, rows)), fit.truth(rows)).mean(),
            lambda: losses(self(tune.take(feature)), tune.truth()).mean(),
        )


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each member's cross-entropy (N, K), from logits (N, K, C) and labels (N,)."""
    return F.cross_entropy(logits.mT, labels[:, None].expand(-1, logits.shape[1]), reduction="none")
