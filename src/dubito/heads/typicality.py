"""How unlike the training images a case's features are."""

from typing import Any

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.heads.damage import resaved_name
from dubito.heads.layers import Members, Standardise
from dubito.heads.optimisation import Examples, TrainingData

_RANK = 64
_ENOUGH_HELD_OUT = 16
_MOST_ROWS = 1500  # for one Gaussian
_SHARP_KNEE, _SHARP_CEILING = 3.0, 5.5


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
        residual = (x.norm(dim=1).square().sum() / len(x) - variances.sum()) / (x.shape[1] - rank)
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
    def fit(self, data: TrainingData) -> None:
        # Cases look typical of a Gaussian that was fitted to them, so the scale needs others.
        borrow = data.tune is data.fit or len(data.tune) < _ENOUGH_HELD_OUT
        held = (torch.arange(len(data.fit)) % 4 == 0) & borrow
        taught = ~held if borrow else slice(None)  # a mask would copy gigabytes
        distances = []
        for name, gaussian in zip(self.names, self.gaussians, strict=True):
            gaussian.fit(data.fit.take(name, taught))  # type: ignore[operator]
            distances.append(
                gaussian(data.fit.take(name, held) if borrow else data.tune.take(name))
            )
        self.set_scale(torch.stack(distances, 1))

    def fit_blind(
        self,
        examples: Examples,
        rows: Tensor,
        folds: Tensor,
        usual: Tensor | slice = slice(None),
        with_resaved: bool = False,
    ) -> Tensor:
        """Fit to `rows`, and score each out of fold. The `usual` ones among them set the scale."""
        distances, is_real = [], examples.kinds[rows] == 0
        for name, gaussian in zip(self.names, self.gaussians, strict=True):
            features = examples.take(name, rows)
            has_copies = with_resaved and resaved_name(name) in examples.features
            copies = examples.take(resaved_name(name), rows) if has_copies else features[:, :0]
            taught = _with_copies(features, copies, folds, is_real)
            distances.append(_blind_distances(gaussian, *taught)[: len(rows)])
        table = torch.stack(distances, 1)
        self.set_scale(table[usual])
        return self.overall_of(self.scaled(table)).cpu()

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
    """A `Typicality` for each band of quality: a noisy image is compared with noisy ones.

    Good images are also judged by their `sharp` features, which show texture and have their own
    scale. Both checks of good images learn from resaved copies that compression is harmless.
    """

    def __init__(self, widths: dict[str, int], bands: int, sharp: dict[str, int]) -> None:
        super().__init__()
        self.bands = Members[Typicality](Typicality(widths) for _ in range(bands))
        self.sharp = Typicality(sharp) if sharp else None

    @torch.no_grad()
    def fit(self, examples: Examples, bands: Tensor, folds: Tensor) -> Tensor:
        """Returns each example's atypicality under Gaussians that never saw its patient."""
        bands, folds, found = bands.cpu(), folds.cpu(), torch.zeros(len(examples))
        is_real = examples.kinds == 0
        for band, typicality in enumerate(self.bands):
            rows = _enough(bands == band, torch.ones_like(is_real))
            usual = is_real[rows] if not band and is_real[rows].any() else slice(None)
            scores = typicality.fit_blind(examples, rows, folds[rows], usual, with_resaved=not band)
            found[rows] = torch.where(bands[rows] == band, scores, found[rows])
        if self.sharp:
            rows = _enough(is_real & (bands == 0), is_real)
            scores = _levelled(self.sharp.fit_blind(examples, rows, folds[rows], with_resaved=True))
            scores = scores.maximum(found[rows])
            found[rows] = torch.where(bands[rows] == 0, scores, found[rows])
        return found

    def forward(self, features: Features, bands: Tensor) -> Tensor:
        # Most batches lie in one band. An exported graph must be ready for any.
        present = range(len(self.bands)) if torch.jit.is_tracing() else bands.tolist()
        good, *damaged = (
            typicality(features) if band in present else torch.zeros_like(bands, dtype=torch.float)
            for band, typicality in enumerate(self.bands)
        )
        good = good.maximum(_levelled(self.sharp(features))) if self.sharp else good
        return torch.stack([good, *damaged], 1).gather(1, bands[:, None])[:, 0]


def _levelled(sharp: Tensor) -> Tensor:
    """In the same order, but bounded.

    Every image of another scanner scores high. Once that site is calibrated, its threshold would
    else rise so far that it let images of another kind through.
    """
    room = _SHARP_CEILING - _SHARP_KNEE
    return sharp.clamp_max(_SHARP_KNEE) + room * ((sharp - _SHARP_KNEE).relu() / room).tanh()


def _enough(wanted: Tensor, otherwise: Tensor) -> Tensor:
    return (wanted if wanted.sum() >= _ENOUGH_HELD_OUT else otherwise).nonzero()[:, 0]


def _with_copies(
    features: Tensor, copies: Tensor, folds: Tensor, is_real: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The features and then their copies that are not all 0, with folds, and which to learn from.

    A case teaches only if it has a copy, so copies weigh as much as cases in a set of any size.
    Simulated rows have no copies, and are thinned as much.
    """
    paired = copies.any(1).cpu()
    if len(folds[paired].unique()) < 2:
        return features, folds, torch.ones_like(paired)
    every = round(float(is_real.sum() / paired.sum()))
    teaches = paired | (~is_real & ((~is_real).cumsum(0) % every == 0))
    features = torch.cat([features, copies[paired]])
    return features, torch.cat([folds, folds[paired]]), torch.cat([teaches, paired[paired]])


def _blind_distances(gaussian: Any, features: Tensor, folds: Tensor, teaches: Tensor) -> Tensor:
    """It leaves `gaussian` fitted without one fold, so that new cases score as these do."""
    distances = features.new_zeros(len(features))
    for fold in folds.unique():
        held = folds == fold
        others = features if held.all() else features[teaches & ~held]
        gaussian.fit(others[:: len(others) // _MOST_ROWS + 1])
        distances[held] = gaussian(features[held])
    return distances
