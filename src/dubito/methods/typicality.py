"""How unlike the training images a case's features are."""

from typing import Any

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.methods.layers import Members, Standardise
from dubito.methods.optimisation import Examples, Lesson

_RANK = 64
_ENOUGH_HELD_OUT = 16
_MOST_ROWS = 1500  # for one Gaussian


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
        self.precisions.zero_()
        self.directions.zero_()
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
        self.set_scale(torch.stack(distances, 1))

    def set_scale(self, table: Tensor) -> None:
        """From the distances (N, F) of cases that the Gaussians never saw."""
        self.centres.copy_(table.mean(0))
        self.spreads.copy_(table.std(0, correction=0).clamp_min(0.1))
        peaks = self.scaled(table).amax(1)
        self.overall.copy_(torch.stack([peaks.mean(), peaks.std(correction=0).clamp_min(0.5)]))

    def by_feature(self, features: Features) -> Tensor:
        """Atypicality (N, F), in the order of `names`."""
        distances = [g(features[name]) for name, g in zip(self.names, self.gaussians, strict=True)]
        return self.scaled(torch.stack(distances, 1))

    def scaled(self, distances: Tensor) -> Tensor:
        return (distances - self.centres) / self.spreads

    def forward(self, features: Features) -> Tensor:
        return self.overall_of(self.by_feature(features))

    def overall_of(self, by_feature: Tensor) -> Tensor:
        """Atypicality (N,) of the case as a whole. A mean would hide what one feature sees."""
        return (by_feature.amax(1) - self.overall[0]) / self.overall[1]


class BandTypicality(nn.Module):
    """A `Typicality` for each band of quality: a noisy image is compared with noisy ones."""

    def __init__(self, widths: dict[str, int], bands: int) -> None:
        super().__init__()
        self.bands = Members[Typicality](Typicality(widths) for _ in range(bands))

    @torch.no_grad()
    def fit(self, examples: Examples, bands: Tensor, folds: Tensor) -> Tensor:
        """Returns each example's atypicality under Gaussians that never saw its patient."""
        bands, folds, found = bands.cpu(), folds.cpu(), torch.zeros(len(examples))
        for band, typicality in enumerate(self.bands):
            among = bands == band
            among = among if among.sum() >= _ENOUGH_HELD_OUT else torch.ones_like(among)
            rows = among.nonzero()[:, 0]
            table = torch.stack(
                [
                    _blind_distances(gaussian, examples.take(name, rows), folds[rows])
                    for name, gaussian in zip(typicality.names, typicality.gaussians, strict=True)
                ],
                1,
            )
            as_they_are = examples.kinds[rows] == 0
            typicality.set_scale(table[as_they_are] if not band and as_they_are.any() else table)
            scores = typicality.overall_of(typicality.scaled(table))
            found[rows] = torch.where(bands[rows] == band, scores.cpu(), found[rows])
        return found

    def forward(self, features: Features, bands: Tensor) -> Tensor:
        scores = torch.stack([typicality(features) for typicality in self.bands], 1)
        return scores.gather(1, bands[:, None])[:, 0]


def _blind_distances(gaussian: Any, features: Tensor, folds: Tensor) -> Tensor:
    """It leaves `gaussian` fitted without one fold, so that new cases score as these do."""
    distances = features.new_zeros(len(features))
    for fold in folds.unique():
        held = folds == fold
        others = features if held.all() else features[~held]
        gaussian.fit(others[:: len(others) // _MOST_ROWS + 1])
        distances[held] = gaussian(features[held])
    return distances
