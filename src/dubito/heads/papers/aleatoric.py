"""A head that predicts the noise in its own logits (Kendall and Gal 2017)."""

import math
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL
from dubito.heads.base import Head, HeadSpec
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.heads.papers.mc_dropout import DenseHead, Rate
from dubito.heads.papers.noise import even_normal
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples, equal_weights


def corrupt(logits: Tensor, log_variance: Tensor, noise: Tensor, limit: float = 20.0) -> Tensor:
    """c + sigma * eps: from logits (..., C) and a log variance (...) to (..., M, C)."""
    sigma = (log_variance.clamp(-limit, limit) / 2).exp()
    return logits.unsqueeze(-2) + sigma[..., None, None] * noise


def aleatoric_loss(noisy_logits: Tensor, labels: Tensor) -> Tensor:
    """-log of the true class's mean probability over draws (N, M, C), computed in log space."""
    log_mean = noisy_logits.log_softmax(-1).logsumexp(1) - math.log(noisy_logits.shape[1])
    return -log_mean.gather(1, labels.unsqueeze(1)).mean()


class Aleatoric(Head):
    class Options(Frozen):
        dropout: Rate = 0.0  # above zero, dropout passes become members
        passes: PositiveInt = 50
        draws: PositiveInt = 64
        hidden: tuple[PositiveInt, PositiveInt] = (256, 128)
        recipe: Recipe = Recipe()

    constants: ClassVar = {"log_variance_limit": 20.0}

    noise: Tensor

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.limit = self.constant("log_variance_limit")
        outputs = spec.classes + 1  # the last is the log variance
        self.head = DenseHead(
            spec.width(FINAL), options.hidden, outputs, options.dropout, options.passes
        )
        # Passes share their noise, so that it adds nothing to their disagreement.
        self.register_buffer("noise", even_normal(1, options.draws, spec.classes)[0])

    def learn(self, data: TrainingData) -> None:
        def loss(examples: Examples, rows: Tensor) -> Tensor:
            output = self.head(examples.take(FINAL.name, rows))
            noise = torch.randn_like(self.noise) if self.head.training else self.noise
            noisy = corrupt(output[..., :-1], output[..., -1], noise, self.limit)
            return aleatoric_loss(noisy.flatten(1, 2), examples.truth(rows))

        fit, tune = data.fit, data.tune
        self.head.standardise.fit(fit.take(FINAL.name))
        data.train(
            "aleatoric head",
            self.head,
            self.options.recipe,
            lambda rows: loss(fit, rows),
            lambda: loss(tune, torch.arange(len(tune))),
        )

    def sample(self, features: Features) -> Samples:
        output = self.head(features[FINAL.name])
        noisy = corrupt(output[..., :-1], output[..., -1], self.noise, self.limit)
        variance = output[..., -1].clamp_max(self.limit).exp().mean(1)
        return Samples(
            noisy, noisy.softmax(-1).mean(2), output[..., :-1], equal_weights(output), variance
        )

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        """`sample` leaves noisy logits in `draws`; here they become probabilities."""
        assert samples.logit_variance is not None
        log_draws = (samples.draws / temperature).log_softmax(-1)
        logits = log_draws.logsumexp(2)
        variance = samples.logit_variance / temperature**2
        return Samples(log_draws.exp(), logits.softmax(-1), logits, samples.weights, variance)
