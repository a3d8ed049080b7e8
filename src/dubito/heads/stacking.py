"""Weighing members by what they said of cases that they never saw."""

import numpy as np

_PRIOR = 4.0  # weights deviate by about a third


def stack_weights(
    logits: np.ndarray, labels: np.ndarray, allowed: np.ndarray, shifts: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (M,) for the members' logits (N, M, C), and an intercept (C,), that make the labels
    likeliest. The intercept is 0 unless it `shifts`.

    No weight is negative, so a member that adds nothing gets exactly zero. A Gaussian prior holds
    them near equal shares where cases are few. Only the `allowed` members get any.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, classes = int(allowed.sum()), logits.shape[2]
    constant = np.broadcast_to(np.eye(classes), (len(logits), classes, classes))
    logits = np.concatenate([logits[:, allowed], constant], 1)  # a member for each class
    of_truth = logits[np.arange(len(labels)), :, labels].sum(0)
    start = np.concatenate([np.full(count, 1 / count), np.zeros(classes)])

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, away = log_softmax(weights @ logits, axis=1), weights - start
        expected = np.einsum("nc,nmc->m", np.exp(log_p), logits)
        likelihood = log_p[np.arange(len(labels)), labels].sum()
        return _PRIOR * away @ away - likelihood, 2 * _PRIOR * away + expected - of_truth

    bounds = [(0, None)] * count + [(None, None) if shifts else (0, 0)] * classes
    found = minimize(cost, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    weights = np.zeros(len(allowed))
    weights[allowed] = found[:count]
    return weights, found[count:]
