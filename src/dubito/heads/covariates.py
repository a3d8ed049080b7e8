"""What covariates add to an image's evidence: a logistic regression on top of its logits."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.data.stratify import deal_folds
from dubito.uncertainty.calibration import fit_linear_term

COVARIATES = "covariates"  # their name among the widths of features

_FOLDS = 5
_PENALTIES = (1000, 100, 10, 1, 0.1)


class CovariateTerm(nn.Module):
    """From coded covariates (N, width) to a shift of the logits (N, C)."""

    weight: Tensor
    alone: Tensor  # a classifier that sees no image, for the report to compare with

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width + 1, classes))
        self.register_buffer("alone", torch.zeros(width + 1, classes))

    def fit(self, coded: Tensor, logits: Tensor, labels: Tensor, units: Tensor) -> Tensor:
        """`logits` come from heads that never saw these cases. Returns shifts, blind too."""
        weight, blind = _cross_validated(coded, logits, labels, units)
        self.weight.copy_(weight)
        return blind

    def fit_alone(self, coded: Tensor, labels: Tensor, units: Tensor) -> None:
        nothing = torch.zeros(len(coded), self.alone.shape[1])
        self.alone.copy_(_cross_validated(coded, nothing, labels, units)[0])

    def forward(self, coded: Tensor) -> Tensor:
        return _with_ones(coded.to(self.weight)) @ self.weight

    def without_image(self, coded: Tensor) -> Tensor:
        """Probabilities (N, C)."""
        return (_with_ones(coded.to(self.alone)) @ self.alone).softmax(-1)


def _cross_validated(
    coded: Tensor, logits: Tensor, labels: Tensor, units: Tensor
) -> tuple[Tensor, Tensor]:
    """Weights under the penalty that does best out of fold, and the shifts (N, C) out of fold."""
    x, offsets, y = _with_ones(coded).double().numpy(), logits.double().numpy(), labels.numpy()
    folds = deal_folds(y, units.numpy(), _FOLDS, seed=0)
    blind = np.zeros((len(_PENALTIES), *offsets.shape))
    for shifts, penalty in zip(blind, _PENALTIES, strict=True):
        for held in (folds == fold for fold in np.unique(folds)):
            shifts[held] = x[held] @ _regression(x[~held], offsets[~held], y[~held], penalty)
    best = int(np.argmin([F.cross_entropy(logits + torch.from_numpy(s), labels) for s in blind]))
    weight = _regression(x, offsets, y, _PENALTIES[best])
    return torch.from_numpy(weight).float(), torch.from_numpy(blind[best]).float()


def _regression(x: np.ndarray, offsets: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """Multinomial, with fixed offsets and a ridge penalty that is light on the intercept."""
    spreads = np.append(np.full(x.shape[1] - 1, penalty), min(penalty, 1)) ** -0.5
    return spreads[:, None] * fit_linear_term(spreads * x, offsets, y)[0]


def _with_ones(coded: Tensor) -> Tensor:
    return F.pad(coded, (0, 1), value=1)
