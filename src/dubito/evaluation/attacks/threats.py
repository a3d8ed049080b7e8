"""What an attacker faces: the loss to climb, and the judge of each candidate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.model.predictor import OutputPredictor

# A wrong answer held this firmly is one that a referral rule would accept, short of a very strict
# one. Stopping at the boundary instead would leave only errors that are easy to refer.
SETTLED_DOUBT = 0.01
# Steps follow the gradient's sign, so this share steers exactly where the mixture is flat.
_FALLBACK_SHARE = 0.01


@dataclass(frozen=True)
class Verdict:
    """What N candidates achieve. Each field is (N,)."""

    loss: Tensor  # differentiable in the pixels
    wrong: Tensor
    harm: Tensor  # log-odds for a wrong answer, or against a right one
    settled: Tensor  # nothing more is to be gained
    masked: Tensor  # a sampler or a vote stands between the members' logits and the answer


Judge = Callable[[OutputPredictor, Tensor, Tensor], Verdict]


def backbone(predictor: OutputPredictor, pixels: Tensor, labels: Tensor) -> Verdict:
    """The encoder's own head. It is never settled: fooling it says little of the real answer."""
    logits, never = predictor.backbone_logits(pixels), torch.zeros_like(labels, dtype=torch.bool)
    wrong, harm = _outcome(logits, logits.argmax(1), labels)
    return Verdict(log_odds_against(logits, labels), wrong, harm, never, never)


def deployed(predictor: OutputPredictor, pixels: Tensor, labels: Tensor) -> Verdict:
    """The mixture, through members, weights and sampler."""
    return _judge_deployed(predictor, pixels, labels, through_mixture=True)


def members(predictor: OutputPredictor, pixels: Tensor, labels: Tensor) -> Verdict:
    """The members' weighted logits, with the deployed answer still the judge."""
    return _judge_deployed(predictor, pixels, labels, through_mixture=False)


def log_odds_against(scores: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy is the softplus of this, so both rise together, but this never saturates."""
    chosen = F.one_hot(classes, scores.shape[1]).bool()
    return scores.masked_fill(chosen, -torch.inf).logsumexp(1) - scores[chosen]


def _judge_deployed(
    predictor: OutputPredictor, pixels: Tensor, labels: Tensor, through_mixture: bool
) -> Verdict:
    samples = predictor(pixels)
    mixture, smooth = samples.mixture, samples.smooth_log_mixture
    loss = log_odds_against(smooth, labels)
    if through_mixture:
        loss = log_odds_against(mixture.clamp_min(1e-20).log(), labels) + _FALLBACK_SHARE * loss
    wrong, harm = _outcome(smooth, predictor.head.label(samples), labels)
    settled = wrong & (harm >= math.log(1 / SETTLED_DOUBT - 1))
    masked = ~torch.isclose(mixture, smooth.exp(), rtol=1e-3, atol=1e-20).all(1)
    return Verdict(loss, wrong, harm, settled, masked)


def _outcome(scores: Tensor, predicted: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    wrong, doubt = predicted != labels, log_odds_against(scores.detach(), predicted)
    return wrong, torch.where(wrong, -doubt, doubt)
