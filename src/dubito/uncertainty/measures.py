"""Measures of uncertainty, written once for every method. Entropies are in nats."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.uncertainty.samples import Samples


def as_columns(samples: Samples) -> dict[str, Tensor]:
    """The measures of a prediction's row that these samples have: (N,), or by class (N, C)."""
    _, members, draws, _ = samples.draws.shape
    columns = {"entropy": predictive_entropy(samples), "aleatoric": aleatoric(samples)}
    if members > 1:
        columns["mutual_information"] = mutual_information(samples)
    if members * draws > 1:
        columns["variation_ratio"] = variation_ratio(samples)
        columns["piw"] = prediction_interval_width(samples)
        columns["pv"] = prediction_variance(samples)
    if samples.logit_variance is not None:
        columns["logit_variance"] = samples.logit_variance
    return columns


def doubt(samples: Samples, predicted: Tensor) -> Tensor:
    """The smooth probability (N,) of every class but the predicted one."""
    smooth = samples.smooth_log_mixture.exp()
    # Summing the other classes keeps doubts that one minus a confidence would round to zero.
    return (smooth * (1 - F.one_hot(predicted.clamp_min(0), int(smooth.shape[1])))).sum(1)


def entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)


def predictive_entropy(samples: Samples) -> Tensor:
    """All of the uncertainty (N,): the entropy of the mixture."""
    return entropy(samples.mixture)


def aleatoric(samples: Samples) -> Tensor:
    """The doubt that members share (N,): the weighted mean of their entropies."""
    return (samples.weights * entropy(samples.probabilities)).sum(1)


def mutual_information(samples: Samples) -> Tensor:
    """The members' disagreement (N,). Draws are averaged first, since they are noise."""
    return (predictive_entropy(samples) - aleatoric(samples)).clamp_min(0)


def votes(draws: Tensor) -> Tensor:
    """Eq. 24: each draw votes for the class whose coordinate is nearest 1."""
    return (draws - 1).abs().argmin(-1)


def vote_shares(samples: Samples) -> Tensor:
    """The weighted share of all draws that vote for each class (N, C). Eq. 23 takes its mode."""
    ballots = F.one_hot(votes(samples.draws), int(samples.draws.shape[-1])).to(samples.weights)
    return (samples.weights.unsqueeze(-1) * ballots.mean(2)).sum(1)


def variation_ratio(samples: Samples) -> Tensor:
    """The share of draws that vote against the winner (N,)."""
    return (1 - vote_shares(samples).amax(-1)).clamp_min(0)


def prediction_variance(samples: Samples) -> Tensor:
    """Eq. 34, PV: the variance of all raw draws (N, C)."""
    draws, weights = _pooled(samples)
    mean = (weights * draws).sum(1, keepdim=True)
    return (weights * (draws - mean).square()).sum(1)


def prediction_interval_width(samples: Samples) -> Tensor:
    """Eq. 33, PIW: the width of the central 95% of all raw draws (N, C)."""
    draws, weights = _pooled(samples)
    ordered, order = draws.sort(1)
    weights = weights.expand_as(draws).gather(1, order)
    return _quantile(ordered, weights, 0.975) - _quantile(ordered, weights, 0.025)


def _pooled(samples: Samples) -> tuple[Tensor, Tensor]:
    """Draws (N, K * M, C) and their weights (N, K * M, 1)."""
    count = int(samples.draws.shape[2])
    weights = (samples.weights / count).unsqueeze(-1).expand(-1, -1, count)
    return samples.draws.flatten(1, 2), weights.flatten(1).unsqueeze(-1)


def _quantile(ordered: Tensor, weights: Tensor, level: float) -> Tensor:
    """A weighted quantile along axis 1, which is numpy's default one when weights are equal.

    It averages the draws under a window one effective draw wide.
    """
    window = weights.square().sum(1, keepdim=True)
    start = level * (1 - window)
    upper = weights.cumsum(1)
    overlap = (upper.minimum(start + window) - (upper - weights).maximum(start)).clamp_min(0)
    return (overlap * ordered).sum(1) / overlap.sum(1)
