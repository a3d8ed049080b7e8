"""Fitting what corrects logits on held-out cases: a temperature, or a linear term."""

import math
from collections.abc import Callable

import numpy as np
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


def fit_linear_term(
    x: np.ndarray, logits: np.ndarray, labels: np.ndarray, gained: np.ndarray | float = 0
) -> tuple[np.ndarray, float]:
    """Logistic regression on top of `logits` (N, C), with a standard normal prior.

    Returns the weights (I, C) of the inputs `x` (N, I), and one gain for all of `gained` (N, C).
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    classes = logits.shape[1]
    truth = np.eye(classes)[labels]

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        shift = x @ flat[1:].reshape(-1, classes) + flat[0] * gained
        log_p = log_softmax(logits + shift, axis=1)
        residual = np.exp(log_p) - truth
        gradient = np.append((residual * gained).sum(), x.T @ residual)
        return flat @ flat / 2 - (log_p * truth).sum(), flat + gradient

    flat = minimize(cost, np.zeros(1 + x.shape[1] * classes), jac=True, method="L-BFGS-B").x
    return flat[1:].reshape(-1, classes), flat[0]
