"""What the tuning slides decide: attention or the rule, uncertain tiles, and the temperature."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dubito.decision.gate import USED, TileGate
from dubito.decision.voting import Voting
from dubito.heads.output_network import OutputNetwork
from dubito.model.parts import PartScores
from dubito.uncertainty.calibration import fit_temperature

logger = logging.getLogger(__name__)

_CLEAR_GAIN = 0.05  # in log loss
_FEWEST_SLIDES = 10  # to show that leaving out tiles helps


def tune_voting(
    voting: Voting,
    network: OutputNetwork,
    slides: Sequence[PartScores],
    truth: np.ndarray,
    may_drop_attention: bool,
) -> Voting:
    """With a temperature. The rule can be checked by hand, so attention must clearly beat it."""
    slides, labels = _scored(slides, truth)
    rule, temperature = voting.aggregation.rule, 1.0
    if slides:
        temperature, losses = _by_rule(voting, slides, [x.used for x in slides], labels)
        if bag := network.bag:
            described = (x.described[x.used] for x in slides if x.described is not None)
            own, own_losses = _calibrated([bag(x)[0][0].double() for x in described], labels)
            logger.info(
                f"On {len(labels):,} tuning slides, the log loss is {own_losses.mean():.2f} with "
                f"attention and {losses.mean():.2f} with the {rule} rule."
            )
            if may_drop_attention and own_losses.mean() > losses.mean() - _CLEAR_GAIN:
                network.bag = None
            else:
                temperature = own
    how = "attention" if network.bag else f"the {rule} rule"
    logger.info(f"A slide's tiles are combined by {how}.")
    return voting.model_copy(update={"temperature": temperature})


def with_gate_if_it_helps(
    voting: Voting, stricter: TileGate, slides: Sequence[PartScores], truth: np.ndarray
) -> Voting:
    """The rule under a stricter gate, if that gains beyond chance and costs no slide its score."""
    slides, labels = _scored(slides, truth)
    kept = [
        x.used & torch.from_numpy(stricter.verdicts(x.scores.evidence()) == USED)
        for x in slides
        if x.scores
    ]
    if len(slides) < _FEWEST_SLIDES or min(int(x.sum()) for x in kept) < voting.fewest_parts:
        return voting
    _, before = _by_rule(voting, slides, [x.used for x in slides], labels)
    temperature, after = _by_rule(voting, slides, kept, labels)
    gains = before - after
    helps = gains.mean() > max(_CLEAR_GAIN, 2 * float(gains.std()) / len(gains) ** 0.5)
    logger.info(
        f"On {len(labels):,} tuning slides, the log loss is {after.mean():.2f} without uncertain "
        f"tiles and {before.mean():.2f} with them. They are {'left out' if helps else 'kept'}."
    )
    changes = {"gate": stricter, "temperature": temperature} if helps else {}
    return voting.model_copy(update=changes)


def _scored(slides: Sequence[PartScores], truth: np.ndarray) -> tuple[list[PartScores], Tensor]:
    """The slides that have a score and a label, and those labels."""
    rows = [row for row, x in enumerate(slides) if x.scores and not x.failure and truth[row] >= 0]
    return [slides[row] for row in rows], torch.tensor(truth[rows])


def _by_rule(
    voting: Voting, slides: Sequence[PartScores], used: Sequence[Tensor], labels: Tensor
) -> tuple[float, Tensor]:
    tiles = (torch.from_numpy(x.scores.evidence().probabilities) for x in slides if x.scores)
    logits = [voting.aggregation.logits(x[own])[None] for x, own in zip(tiles, used, strict=True)]
    return _calibrated(logits, labels)


def _calibrated(logits: Sequence[Tensor], labels: Tensor) -> tuple[float, Tensor]:
    """The temperature for slides' logits by member, and each slide's log loss under it."""
    table = torch.stack(list(logits))
    temperature = fit_temperature(lambda t: (table / t).softmax(-1).mean(1), labels)
    right = (table / temperature).softmax(-1).mean(1)[torch.arange(len(labels)), labels]
    return temperature, -right.clamp_min(1e-6).log()
