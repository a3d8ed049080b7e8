"""What an attacker faces: the loss to climb, and the judge of each candidate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from dubito.heads.attention import sum_by_case
from dubito.heads.pooling import SIZES
from dubito.model.inference import usual_batch_size
from dubito.model.predictor import OutputPredictor

# A wrong answer held this firmly is one that a referral rule would accept, short of a very strict
# one. Stopping at the boundary instead would leave only errors that are easy to refer.
SETTLED_DOUBT = 0.01
# Steps follow the gradient's sign, so this share steers exactly where the mixture is flat.
_FALLBACK_SHARE = 0.01

Encoded = TypeVar("Encoded")


class Target(NamedTuple):
    """All that the network reads to give one answer, and the right answer."""

    pixels: Tensor  # (parts, 3, H, W)
    label: int
    covariates: Tensor = torch.zeros(0)  # coded; the attacker cannot change them


@dataclass(frozen=True)
class Verdict:
    """What N candidates achieve. Each field is (N,)."""

    loss: Tensor  # differentiable in the pixels
    wrong: Tensor
    harm: Tensor  # log-odds for a wrong answer, or against a right one
    settled: Tensor  # nothing more is to be gained
    masked: Tensor  # a sampler or a vote stands between the members' logits and the answer


Judge = Callable[[OutputPredictor, Sequence[Target]], Verdict]


def backbone(predictor: OutputPredictor, targets: Sequence[Target]) -> Verdict:
    """The encoder's own head. It is never settled: fooling it says little of the real answer."""
    labels, sizes = _labels_and_sizes(targets, predictor.device)
    of_parts = torch.cat(_in_batches(predictor.backbone_logits, targets, predictor.device))
    logits, never = sum_by_case(of_parts, sizes) / sizes[:, None], torch.zeros_like(labels).bool()
    wrong, harm = _outcome(logits, logits.argmax(1), labels)
    return Verdict(log_odds_against(logits, labels), wrong, harm, never, never)


def deployed(predictor: OutputPredictor, targets: Sequence[Target]) -> Verdict:
    """The mixture, through pooling, members, weights, sampler and covariates."""
    return _judge_deployed(predictor, targets, through_mixture=True)


def members(predictor: OutputPredictor, targets: Sequence[Target]) -> Verdict:
    """The members' weighted logits, with the deployed answer still the judge."""
    return _judge_deployed(predictor, targets, through_mixture=False)


def log_odds_against(scores: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy is the softplus of this, so both rise together, but this never saturates."""
    chosen = F.one_hot(classes, scores.shape[1]).bool()
    return scores.masked_fill(chosen, -torch.inf).logsumexp(1) - scores[chosen]


def _judge_deployed(
    predictor: OutputPredictor, targets: Sequence[Target], through_mixture: bool
) -> Verdict:
    network, (labels, sizes) = predictor.network, _labels_and_sizes(targets, predictor.device)
    encoded = _in_batches(predictor.features, targets, predictor.device)
    features = {name: torch.cat([each[name] for each in encoded]) for name in encoded[0]}
    samples = network(network.pool(features | {SIZES: sizes}), predictor.site)
    predicted = predictor.head.label(samples)
    if network.covariates is not None:
        samples = samples.shifted(network.covariates(torch.stack([x.covariates for x in targets])))
        predicted = samples.answer(predictor.head.spec.by_median)
    mixture, smooth = samples.mixture, samples.smooth_log_mixture
    loss = log_odds_against(smooth, labels)
    if through_mixture:
        loss = log_odds_against(mixture.clamp_min(1e-20).log(), labels) + _FALLBACK_SHARE * loss
    wrong, harm = _outcome(smooth, predicted, labels)
    settled = wrong & (harm >= math.log(1 / SETTLED_DOUBT - 1))
    masked = ~torch.isclose(mixture, smooth.exp(), rtol=1e-3, atol=1e-20).all(1)
    return Verdict(loss, wrong, harm, settled, masked)


def _labels_and_sizes(targets: Sequence[Target], device: torch.device) -> tuple[Tensor, Tensor]:
    labels, sizes = [x.label for x in targets], [len(x.pixels) for x in targets]
    return torch.tensor(labels, device=device), torch.tensor(sizes, device=device)


def _in_batches(
    encode: Callable[[Tensor], Encoded], targets: Sequence[Target], device: torch.device
) -> list[Encoded]:
    """Several batches are encoded again for the gradient, so that a volume fits in memory."""
    batches = torch.cat([x.pixels for x in targets]).split(usual_batch_size(device))
    if len(batches) > 1:
        encode = partial(checkpoint, encode, use_reentrant=False, preserve_rng_state=False)
    return list(map(encode, batches))


def _outcome(scores: Tensor, predicted: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    wrong, doubt = predicted != labels, log_odds_against(scores.detach(), predicted)
    return wrong, torch.where(wrong, -doubt, doubt)
