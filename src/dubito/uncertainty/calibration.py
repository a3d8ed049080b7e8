"""Fitting one temperature on held-out cases."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


@torch.no_grad()
def fit_temperature(
    probabilities_at: Callable[[float], Tensor], labels: Tensor, usual: float = 1.0
) -> float:
    """The temperature under which the labels are likeliest.

    A log-normal prior about `usual` keeps it finite where the few held-out cases are all right.
    """
    from scipy.optimize import minimize_scalar

    def cost(log_ratio: float) -> float:
        probabilities = probabilities_at(usual * math.exp(log_ratio))
        of_truth = probabilities.gather(-1, labels.unsqueeze(-1)).clamp_min(1e-12)
        return -of_truth.log().sum().item() + 2 * log_ratio**2

    return usual * math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x)
