"""A case that is as ill as its worst part, such as a patient's worse eye.

The classes come lowest first. For each grade, the case's log odds of reaching it are a weighted sum
of its worst part's and of the mean over its parts. The mean counts where parts tend to be alike.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.heads.attention import max_by_case, mean_weights, sum_by_case

_SUREST = 1e-6
_PLAIN = (1.0, 0.0, 0.0)  # the worst part alone
_PULL = 1.0  # towards that, in units of one case's log loss


class WorstPart(nn.Module):
    weights: Tensor  # of the worst part's log odds, of their mean, and a constant

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(_PLAIN))

    def forward(self, parts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """From the parts' probabilities (P, C), the row of each case's deciding part (N,).

        With it comes the shift of logits (N, C) that makes that part's probabilities the case's.
        """
        expected = parts.nan_to_num().cumsum(1).sum(1).neg()  # rises with the expected grade
        is_worst = expected == max_by_case(expected, sizes)[torch.repeat_interleave(sizes)]
        rows = torch.ones_like(expected).cumsum(0) - 1
        deciding = max_by_case(rows * is_worst, sizes).long()
        case = _probabilities(_log_odds(parts, sizes), self.weights.to(parts))
        return deciding, case.log() - parts[deciding].clamp_min(1e-30).log()

    def fit(self, parts: Tensor, sizes: Tensor, labels: Tensor) -> None:
        """On the probabilities of parts that the head never saw, and their cases' labels."""
        from scipy.optimize import minimize

        odds = _log_odds(parts.double(), sizes)

        def loss(weights: np.ndarray) -> float:
            cases = _probabilities(odds, torch.from_numpy(weights))
            misfit = F.nll_loss(cases.log(), labels, reduction="sum").item()
            return misfit + _PULL * np.square(weights - _PLAIN).sum()

        best = minimize(loss, _PLAIN, bounds=[(0.01, None), (0, None), (None, None)])
        self.weights.copy_(torch.from_numpy(best.x))

    def shares(self, count: int, deciding: int) -> Tensor:
        """The weight of each of a case's parts. They sum to one."""
        of_worst, of_mean, _ = self.weights.cpu()
        is_deciding = torch.arange(count) == deciding
        return (of_worst * is_deciding + of_mean / count) / (of_worst + of_mean)


def _log_odds(parts: Tensor, sizes: Tensor) -> Tensor:
    """(N, C - 1, 3) for each grade but the lowest: the highest log odds, their mean, and 1."""
    below = parts.cumsum(1)[:, :-1]
    reaching = parts.flip(1).cumsum(1).flip(1)[:, 1:]
    odds = reaching.clamp_min(_SUREST).log() - below.clamp_min(_SUREST).log()
    mean = sum_by_case(mean_weights(sizes)[:, None] * odds, sizes)
    return torch.stack([max_by_case(odds, sizes), mean, torch.ones_like(mean)], -1)


def _probabilities(odds: Tensor, weights: Tensor) -> Tensor:
    reaching = (odds @ weights).sigmoid()
    return (F.pad(reaching, (1, 0), value=1) - F.pad(reaching, (0, 1))).clamp_min(_SUREST**2)
