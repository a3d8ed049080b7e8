"""How unlike the training images a case's features are."""

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.methods.layers import Standardise
from dubito.methods.optimisation import Lesson

_RANK = 64
_ENOUGH_HELD_OUT = 16


class Gaussian(nn.Module):
    """A low-rank plus isotropic Gaussian of one feature. It gives log Mahalanobis distances."""

    directions: Tensor
    precisions: Tensor
    residual_precision: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        rank = min(_RANK, width // 2)
        self.standardise = Standardise(width)
        self.register_buffer("directions", torch.zeros(width, rank))
        self.register_buffer("precisions", torch.zeros(rank))
        self.register_buffer("residual_precision", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        x = self.standardise.fit(features).cpu()
        rank = min(len(self.precisions), len(x) // 4)  # few cases support few directions
        _, singular, directions = torch.svd_lowrank(x, max(rank, 1))
        variances = singular[:rank].square() / len(x)
        residual = (x.square().sum() / len(x) - variances.sum()) / (x.shape[1] - rank)
        residual = residual.clamp_min(0) + 0.01
        self.directions[:, :rank] = directions[:, :rank]
        self.precisions[:rank] = 1 / (variances + residual)
        self.residual_precision.copy_(1 / residual)

    def forward(self, features: Tensor) -> Tensor:
        x = self.standardise(features)
        along = x @ self.directions
        residual = (x - along @ self.directions.T).square().sum(-1)
        return (along.square() @ self.precisions + residual * self.residual_precision).log1p()


class Typicality(nn.Module):
    """One Gaussian per feature, with distances scaled so that held-out cases score about 0 +- 1."""

    centres: Tensor
    spreads: Tensor
    overall: Tensor  # the centre and spread of the highest score over features

    def __init__(self, widths: dict[str, int]) -> None:
        super().__init__()
        self.names = list(widths)
        self.gaussians = nn.ModuleList(map(Gaussian, widths.values()))
        self.register_buffer("centres", torch.zeros(len(widths)))
        self.register_buffer("spreads", torch.ones(len(widths)))
        self.register_buffer("overall", torch.tensor([0.0, 1.0]))

    @torch.no_grad()
    def fit(self, lesson: Lesson) -> None:
        # Cases look typical of a Gaussian that was fitted to them, so the scale needs others.
        borrow = lesson.tune is lesson.fit or len(lesson.tune) < _ENOUGH_HELD_OUT
        held = (torch.arange(len(lesson.fit)) % 4 == 0) & borrow
        distances = []
        for name, gaussian in zip(self.names, self.gaussians, strict=True):
            gaussian.fit(lesson.fit.take(name, ~held))  # type: ignore[operator]
            distances.append(
                gaussian(lesson.fit.take(name, held) if borrow else lesson.tune.take(name))
            )
        table = torch.stack(distances, 1)
        self.centres.copy_(table.mean(0))
        self.spreads.copy_(table.std(0, correction=0).clamp_min(0.1))
        peaks = ((table - self.centres) / self.spreads).amax(1)
        self.overall.copy_(torch.stack([peaks.mean(), peaks.std(correction=0).clamp_min(0.5)]))

    def by_feature(self, features: Features) -> Tensor:
        """Atypicality (N, F), in the order of `names`."""
        distances = [g(features[name]) for name, g in zip(self.names, self.gaussians, strict=True)]
        return (torch.stack(distances, 1) - self.centres) / self.spreads

    def forward(self, features: Features) -> Tensor:
        """Atypicality (N,) of the case as a whole. A mean would hide what one feature sees."""
        return (self.by_feature(features).amax(1) - self.overall[0]) / self.overall[1]
