"""Weighing members by what they said of cases that they never saw."""

import numpy as np

_PRIOR = 4.0  # weights deviate by about a third


def stack_weights(logits: np.ndarray, labels: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Weights (M,) whose sum of the members' logits (N, M, C) makes the labels likeliest.

    None is negative, so a member that adds nothing gets exactly zero. A Gaussian prior holds them
    near equal shares where cases are few. Only the `allowed` members get any.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    logits, count = logits[:, allowed].astype(float), int(allowed.sum())
    of_truth = logits[np.arange(len(labels)), :, labels].sum(0)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, away = log_softmax(weights @ logits, axis=1), weights - 1 / count
        expected = np.einsum("nc,nmc->m", np.exp(log_p), logits)
        likelihood = log_p[np.arange(len(labels)), labels].sum()
        return _PRIOR * away @ away - likelihood, 2 * _PRIOR * away + expected - of_truth

    weights = np.zeros(len(allowed))
    start, bounds = np.full(count, 1 / count), [(0, None)] * count
    weights[allowed] = minimize(cost, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return weights
