"""Attention over a case's parts (Ilse et al. 2018), in five copies, each blind to a fold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.heads.fold_heads import FOLDS, own_fold
from dubito.heads.layers import ParallelLinear
from dubito.heads.optimisation import Bags, Curve, Recipe, optimise

_INPUT_NOISE = 0.3
_MOST_JUDGED = 2000  # cases, after each epoch


def softmax_by_case(scores: Tensor, sizes: Tensor) -> Tensor:
    """Weights that sum to one within each case, whose parts are consecutive rows."""
    owners = torch.repeat_interleave(sizes)
    powers = (scores - max_by_case(scores.detach(), sizes)[owners]).exp()
    return powers / sum_by_case(powers, sizes)[owners]


def sum_by_case(values: Tensor, sizes: Tensor) -> Tensor:
    totals = values.new_zeros(sizes.shape[0], *values.shape[1:])
    return totals.index_add(0, torch.repeat_interleave(sizes), values)


def max_by_case(values: Tensor, sizes: Tensor) -> Tensor:
    """Of floats (P, ...), where each case's parts are consecutive rows."""
    owners = torch.repeat_interleave(sizes).view(-1, *[1] * (values.ndim - 1))
    lowest = values.new_full((sizes.shape[0], *values.shape[1:]), -torch.inf)
    return lowest.scatter_reduce(0, owners.expand_as(values), values, "amax")


def mean_weights(sizes: Tensor) -> Tensor:
    return (1 / sizes).repeat_interleave(sizes)


class Attention(nn.Module):
    """It starts as the mean, and learns with a linear head on the parts that it weighs."""

    def __init__(
        self, inputs: int, hidden: int, classes: int, ranks: Sequence[int] | None = None
    ) -> None:
        """With each class's rank, the head finds one severity, and the classes lie along it."""
        super().__init__()
        self.ranks = ranks
        self.bias = nn.Parameter(torch.zeros(FOLDS, classes))
        self.hidden = ParallelLinear(FOLDS, inputs, hidden)
        self.score = ParallelLinear(FOLDS, hidden, 1)
        self.head = ParallelLinear(FOLDS, inputs, 1 if ranks else classes)
        for layer in (self.score, self.head):
            nn.init.zeros_(layer.weight)

    def forward(self, x: Tensor, sizes: Tensor) -> Tensor:
        """Each copy's weights (parts, FOLDS), from inputs (parts, I) of length about 1."""
        hidden = F.gelu(self.hidden(x * x.shape[1] ** 0.5))
        return softmax_by_case(self.score(hidden)[..., 0].T, sizes)

    def logits(self, x: Tensor, sizes: Tensor) -> Tensor:
        """Each copy's answer for the cases (N, FOLDS, C)."""
        of_parts = self.head(x * x.shape[1] ** 0.5).transpose(0, 1)
        pooled = sum_by_case(self(x, sizes)[..., None] * of_parts, sizes)
        if not self.ranks:
            return pooled + self.bias
        # The odds of each class against the one below rise with severity, at evenly spaced steps.
        places = x.new_tensor(self.ranks) - (len(self.ranks) - 1) / 2
        return pooled * places - places.square() / 2 + self.bias

    def fit(self, x: Tensor, bags: Bags, labels: Tensor, folds: Tensor, recipe: Recipe) -> Curve:
        """`x` has a row for each of the `bags`' parts. It stops where it does best out of fold."""
        sees = folds[:, None] != torch.arange(FOLDS, device=folds.device)

        def logits(cases: Tensor, noise: float) -> Tensor:
            parts = x[bags.rows(cases)]
            noisy = parts + noise * x.shape[1] ** -0.5 * torch.randn_like(parts)
            return self.logits(noisy, bags.sizes[cases].to(x.device))

        def loss(cases: Tensor) -> Tensor:
            truth = labels[cases, None].expand(-1, FOLDS)
            each = F.cross_entropy(logits(cases, _INPUT_NOISE).mT, truth, reduction="none")
            return (each * sees[cases]).sum() / sees[cases].sum()

        def blind_loss() -> Tensor:
            return F.cross_entropy(own_fold(logits(some, 0), folds[some]), labels[some])

        some = torch.randperm(len(labels))[:_MOST_JUDGED]
        return optimise("attention", self, recipe, loss, len(labels), blind_loss)
