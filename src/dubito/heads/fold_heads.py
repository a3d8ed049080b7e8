"""Heads in five copies, each blind to a fifth of the patients, so no case scores itself."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.data.stratify import deal_folds
from dubito.encoders.features import Features
from dubito.heads.layers import ParallelLinear, Squash
from dubito.heads.optimisation import Curve, Examples, Recipe, optimise

FOLDS = 5

_MOST_ROWS = 3000  # to find a view's principal directions
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)  # for inputs of length about 1
_INPUT_NOISE, _SMOOTHING = 0.4, 0.02


def folds_of(examples: Examples) -> Tensor:
    folds = deal_folds(examples.labels.numpy(), examples.units.numpy(), FOLDS, seed=0)
    return torch.from_numpy(folds).to(examples.device)


def own_fold(values: Tensor, folds: Tensor) -> Tensor:
    """From every copy's answer (N, FOLDS, ...) to that of the copy which never saw the case."""
    return values[torch.arange(len(folds)), folds]


class Projection(nn.Module):
    """One view's features as their leading principal components, of length about 1."""

    centre: Tensor
    directions: Tensor

    def __init__(self, widths: dict[str, int], size: int) -> None:
        super().__init__()
        self.names, width = list(widths), sum(widths.values())
        self.standardise = Squash(width)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("directions", torch.zeros(width, size))

    def fit(self, examples: Examples, rows: Tensor) -> None:
        rows = rows[torch.randperm(len(rows))[:_MOST_ROWS]]
        x = self.standardise.fit(torch.cat([examples.take(name, rows) for name in self.names], 1))
        self.centre.copy_(x.mean(0))
        x = (x - self.centre).cpu()
        rank = min(self.directions.shape[1], *x.shape)
        _, singular, directions = torch.svd_lowrank(x, rank, niter=1)
        self.directions[:, :rank] = directions * len(x) ** 0.5 / singular.norm().clamp_min(1e-2)

    def forward(self, features: Features) -> Tensor:
        x = torch.cat([features[name] for name in self.names], 1)
        return (self.standardise(x) - self.centre) @ self.directions


class FoldRidge(nn.Module):
    """Ridge regression on the classes, from (N, I) to logits (N, FOLDS, C)."""

    weight: Tensor

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(FOLDS, inputs + 1, classes))

    def fit(self, x: Tensor, labels: Tensor, folds: Tensor) -> Tensor:
        """Takes the penalty that does best out of fold, and returns each case's error under it."""
        classes = self.weight.shape[-1]
        x, folds = F.pad(x.cpu().double(), (0, 1), value=1), folds.cpu()
        y = F.one_hot(labels.cpu(), classes).double() - 1 / classes
        held = [folds == fold for fold in range(FOLDS)]
        grams = torch.stack([x[rows].T @ x[rows] for rows in held])
        moments = torch.stack([x[rows].T @ y[rows] for rows in held])
        grams, moments, identity = (
            grams.sum(0) - grams,
            moments.sum(0) - moments,
            torch.eye(x.shape[1]),
        )
        weights = [
            torch.cholesky_solve(moments, torch.linalg.cholesky(grams + penalty * identity))
            for penalty in _PENALTIES
        ]
        errors = [(own_fold((x @ w).transpose(0, 1), folds) - y).square().sum(1) for w in weights]
        best = min(range(len(weights)), key=lambda index: float(errors[index].sum()))
        # Over the residual variance, a regression is a discriminant, and so about a logit.
        self.weight.copy_(weights[best] / errors[best].mean().clamp_min(0.05))
        return errors[best]

    def forward(self, x: Tensor) -> Tensor:
        return (F.pad(x, (0, 1), value=1) @ self.weight).transpose(0, 1)


class FoldNetworks(nn.Module):
    """A small network for each of V inputs and each fold, from (N, V, I) to (N, FOLDS, V, C)."""

    gain: Tensor

    def __init__(self, views: int, inputs: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(views, inputs))
        self.hidden = ParallelLinear(views, inputs, FOLDS * hidden)
        self.output = ParallelLinear(views * FOLDS, hidden, classes)
        nn.init.zeros_(self.output.weight)

    def fit(self, name: str, x: Tensor, labels: Tensor, folds: Tensor, recipe: Recipe) -> Curve:
        """It stops at the epoch that does best out of fold."""
        # Half whitened: faint components would be learned too slowly, but are not to be trusted.
        deviations = x.std(0, correction=0) + 1e-4
        deviations = deviations.maximum(0.1 * deviations.mean(-1, keepdim=True))
        self.gain.copy_((deviations * deviations.mean(-1, keepdim=True)).rsqrt())
        sees = folds[:, None] != torch.arange(FOLDS, device=folds.device)

        def losses(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
            truth = labels.view(-1, *[1] * (logits.ndim - 2)).expand(logits.shape[:-1])
            return F.cross_entropy(
                logits.movedim(-1, 1), truth, reduction="none", label_smoothing=smoothing
            )

        def loss(rows: Tensor) -> Tensor:
            noisy = x[rows] + _INPUT_NOISE / self.gain * torch.randn_like(x[rows])
            each = losses(self(noisy), labels[rows], _SMOOTHING).mean(-1)
            return (each * sees[rows]).sum() / sees[rows].sum()

        some = torch.randperm(len(x))[:_MOST_ROWS]
        return optimise(
            name,
            self,
            recipe,
            loss,
            len(x),
            lambda: losses(own_fold(self(x[some]), folds[some]), labels[some]).mean(),
        )

    def forward(self, x: Tensor) -> Tensor:
        views, (_, width, classes) = len(self.gain), map(int, self.output.weight.shape)
        hidden = F.gelu(self.hidden((x * self.gain).transpose(0, 1)))
        # Not `unflatten`, after which an exported graph would take only one batch size.
        hidden = hidden.reshape(views, -1, FOLDS, width).transpose(1, 2)
        logits = self.output(hidden.reshape(views * FOLDS, -1, width))
        return logits.reshape(views, FOLDS, -1, classes).permute(2, 1, 0, 3)
