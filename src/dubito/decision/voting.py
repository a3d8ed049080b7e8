"""From the probabilities of a slide's tiles to those of the slide."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.data.cases import listing
from dubito.data.task import Output
from dubito.decision.gate import BLURRED, UNFAMILIAR, USED, TileGate
from dubito.decision.reasons import Reason, Referral
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples

RuleName = Literal["mean", "vote", "share"]


class Aggregation(Frozen):
    rule: RuleName
    order: tuple[int, ...]  # class indices, from the lowest score to the highest
    share: float
    tilts: int = 100  # steps in `samples`

    def logits(self, tiles: Tensor) -> Tensor:
        """From probabilities (T, ..., C) to logits (..., C), whose largest is the rule's answer."""
        mean = tiles.mean(0)
        if self.rule == "mean":
            return mean.clamp_min(1e-12).log()
        counts = F.one_hot(tiles.argmax(-1), tiles.shape[-1]).sum(0).to(tiles.dtype)
        if self.rule == "vote":
            return (counts + 0.25 + mean / 2).log()  # under one vote, so it only settles ties
        order = torch.tensor(self.order)
        return _share_margins(counts[..., order], len(tiles), self.share)[..., order.argsort()]

    def samples(self, members: Tensor, weights: Tensor, temperature: float = 1.0) -> Samples:
        """One slide, from its tiles' probabilities (T, K, C) and weights (T, K) by member.

        Each member scores the slide alone, so their disagreement is the slide's epistemic
        uncertainty. They are then tilted together until their mixture is what the rule makes of
        the tiles' own mixtures, which is the answer that a reader of the tile table can check.
        """
        members, weights = members.double(), weights.double()
        mixtures = (weights.unsqueeze(-1) * members).sum(1)
        target = (self.logits(mixtures) / temperature).log_softmax(-1)
        logits, weights = (self.logits(members) / temperature).log_softmax(-1), weights.mean(0)
        log_weights = weights.clamp_min(1e-30).log().unsqueeze(-1)
        for _ in range(self.tilts):
            logits = (logits + target - (log_weights + logits).logsumexp(0)).log_softmax(-1)
        probabilities = logits.exp()[None]
        slide = Samples(probabilities.unsqueeze(2), probabilities, logits[None], weights[None])
        return slide.map(Tensor.float)

    def label(self, tiles: Sequence[int]) -> int:
        """The class of a slide whose tiles have these classes."""
        return int(self.logits(F.one_hot(torch.tensor(tiles), len(self.order)).double()).argmax())


class Voting(Frozen):
    """How a case gets its score from its parts' own: a gate, then a rule."""

    aggregation: Aggregation
    gate: TileGate
    fewest_parts: int  # usable ones, below which a case gets no score
    temperature: float = 1.0
    median_to_z: float = 2.0  # the median part's atypicality varies half as much as one part's

    def why_no_score(self, verdicts: np.ndarray, is_other_stain: bool = False) -> Referral | None:
        tiles, needs = len(verdicts), f"a score takes {self.fewest_parts}"
        used, strange = np.sum(verdicts == USED), np.sum(verdicts == UNFAMILIAR)
        if tiles < self.fewest_parts:
            return Referral(Reason.NO_TISSUE, f"{needs} tiles of tissue, and the slide has {tiles}")
        if 2 * strange > tiles:  # another stain or organ: the few tiles that pass do so by chance
            detail = f"{strange:,} of {tiles:,} tiles are unlike those that the model knows"
            if is_other_stain:
                detail += "; the slide's stain differs from that of the training slides"
            return Referral(Reason.UNFAMILIAR, detail)
        if 2 * (blurred := np.sum(verdicts == BLURRED)) > tiles:
            detail = (
                f"{blurred:,} of {tiles:,} tiles lack fine detail; check whether the slide is out "
                "of focus, or has another magnification or stain than the training slides"
            )
            return Referral(Reason.UNFAMILIAR, detail)
        if used < self.fewest_parts:
            return Referral(Reason.NO_TISSUE, f"{needs} usable tiles, and {tiles:,} gave {used}")
        return None


def choose_aggregation(output: Output, rule: RuleName | None, share: float) -> Aggregation:
    if rule == "share" and not output.order:
        raise DubitoError(
            f"The share rule needs ordered classes, and {listing(output.classes)} are not grades. "
            "List them from lowest to highest, as in --grades normal,tumour."
        )
    return Aggregation(
        rule=rule or ("share" if output.order else "mean"),
        order=output.numbers(output.order or output.classes),
        share=share,
    )


def _share_margins(counts: Tensor, tiles: int, share: float) -> Tensor:
    """For counts (..., C) by rising score, how safely each is the highest that `share` exceed.

    A score must be reached by enough tiles, and the next by too few. Its margin, in log odds, is
    the narrower of the two, so exactly one margin is positive.
    """
    bar = (math.floor(round(share * tiles, 9)) + 0.5) / tiles  # between two counts: never a tie
    reaching = counts.flip(-1).cumsum(-1).flip(-1)[..., 1:]
    excess = ((reaching + bar) / (tiles + 1)).logit() - math.log(bar / (1 - bar))
    return torch.minimum(
        F.pad(excess, (1, 0), value=math.inf), F.pad(-excess, (0, 1), value=math.inf)
    )
