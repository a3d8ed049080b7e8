"""Diffusion over one-hot labels, toward any prior mean m. Equations are arXiv 2310.15952's."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

T = 1000
BETAS = torch.linspace(1e-4, 0.02, T, dtype=torch.float64)
ALPHA_BARS = torch.cat([BETAS.new_ones(1), (1 - BETAS).cumprod(0)])  # indexed by t, from 0

Denoiser = Callable[[Tensor, int], Tensor]  # (y_t, t) to an estimate of y_0
Level = float | Tensor  # alpha-bar, broadcastable against y


def alpha_bar(t: int) -> float:
    return ALPHA_BARS[t].item()


def timesteps(count: int) -> list[int]:
    """`count` evenly spaced steps, from T down to 1."""
    return torch.linspace(T, 1, count, dtype=torch.float64).round().long().tolist()


def marginal(y_0: Tensor, m: Tensor, abar: Level, noise: Tensor) -> Tensor:
    """Eq. 30: y_t in one jump from y_0."""
    return abar**0.5 * y_0 + (1 - abar**0.5) * m + (1 - abar) ** 0.5 * noise


def y_0_from_noise(y_t: Tensor, m: Tensor, abar: Level, noise: Tensor) -> Tensor:
    """Eq. 31: Eq. 30 solved for y_0."""
    return (y_t - (1 - abar**0.5) * m - (1 - abar) ** 0.5 * noise) / abar**0.5


def posterior(y_t: Tensor, y_0: Tensor, m: Tensor, t: int, s: int) -> tuple[Tensor, float]:
    """Eqs. 17-19: the mean and variance of y_s given y_t and y_0, for any s < t."""
    abar_t, abar_s = alpha_bar(t), alpha_bar(s)
    alpha = abar_t / abar_s
    of_y_t = alpha**0.5 * (1 - abar_s) / (1 - abar_t)
    of_y_0 = abar_s**0.5 * (1 - alpha) / (1 - abar_t)
    mean = of_y_t * y_t + of_y_0 * y_0 + (1 - of_y_t - of_y_0) * m
    return mean, (1 - alpha) * (1 - abar_s) / (1 - abar_t)


def label_evidence(y_t: Tensor, m: Tensor, abar: Level) -> Tensor:
    """log p(y_t | class), up to a constant. Added to log p(class | x), it denoises exactly."""
    return abar**0.5 / (1 - abar) * (y_t - (1 - abar**0.5) * m)


def exact_denoiser(logits: Tensor, m: Tensor) -> Denoiser:
    """E[y_0 | y_t] where classes have probabilities softmax(logits)."""
    return lambda y_t, t: (logits + label_evidence(y_t, m, alpha_bar(t))).softmax(-1)


def sample_ancestral(denoise: Denoiser, m: Tensor, noise: Tensor) -> Tensor:
    """Algorithm 1, for any batch shape. It takes one step per slice of `noise` (S, ...)."""
    steps = timesteps(len(noise))
    y = m + noise[0]
    for (t, s), fresh in zip(pairwise(steps), noise[1:], strict=True):
        mean, variance = posterior(y, denoise(y, t), m, t, s)
        y = mean + variance**0.5 * fresh
    return denoise(y, steps[-1])


def sample_flow(denoise: Denoiser, m: Tensor, noise: Tensor, count: int) -> Tensor:
    """The deterministic (DDIM) sampler, which has the same marginals.

    A draw depends on its starting noise alone, so evenly spread noise gives evenly spread draws.
    """
    steps = timesteps(count)
    y = m + noise
    for t, s in pairwise(steps):
        abar_t, abar_s = alpha_bar(t), alpha_bar(s)
        kept = ((1 - abar_s) / (1 - abar_t)) ** 0.5
        y = m + kept * (y - m) + (abar_s**0.5 - kept * abar_t**0.5) * (denoise(y, t) - m)
    return denoise(y, steps[-1])
