"""Scoring a case through its parts: each is scored alone, and those that pass the gate count."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.decision.gate import USED
from dubito.decision.reasons import Reason, Referral
from dubito.decision.voting import Voting
from dubito.encoders.cache import FeatureCache
from dubito.encoders.stain import describe_stain, sharpness
from dubito.methods.bag_head import BagHead
from dubito.methods.fold_heads import FOLDS
from dubito.model.inputs import load_batch
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.parts import Parts
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.parallel import batches, spread
from dubito.uncertainty.samples import Samples


@dataclass(frozen=True)
class Examination:
    """All that was found on one case's parts, of which empty ones are left out."""

    source: Any
    places: dict[str, list[Any]] = field(default_factory=dict)  # as `Parts.places` gives them
    scores: Assessment | None = None  # without their draws, which would fill the memory
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    failure: Referral | None = None  # why the case has no score
    sharpness: np.ndarray | None = None
    described: Tensor | None = None  # by the method's head for whole slides, if it has one
    attention: np.ndarray | None = None  # that head's weights; 0 for the parts left out

    @property
    def used(self) -> Tensor:
        return torch.from_numpy(self.verdicts == USED)

    def counts(self) -> dict[str, list[Any]]:
        """The columns that a row gains."""
        unreadable = self.failure is not None and self.failure.reason is Reason.UNREADABLE
        counts = {"tiles": len(self.verdicts), "tiles_used": int(self.used.sum())}
        return {name: [None if unreadable else count] for name, count in counts.items()}


class _Batch(NamedTuple):
    indices: list[int]
    scores: Assessment
    sharpness: Tensor
    described: Tensor | None


def examine(
    predictor: Predictor,
    voting: Voting,
    source: Any,
    parts: Parts,
    batch_size: int,
    advance: Callable[[float], object],
    cache: FeatureCache | None = None,
    transform: Callable[[Tensor], Tensor] | None = None,
) -> Examination:
    """Score the parts that are not empty, and gate them. `advance` hears each batch's share."""

    def score(rows: range) -> _Batch | UnreadableImageError | None:
        try:
            read = {row: parts.read(row, predictor.size) for row in rows}
        except UnreadableImageError as error:
            return error  # not raised here, since every process must hear of it
        kept = {row: part for row, part in read.items() if part is not None}
        if not kept:
            return None
        pixels, _ = load_batch(list(kept.values()), predictor.size)
        with turn_on(predictor.device):
            return _score(predictor, list(kept), transform(pixels) if transform else pixels, cache)

    scored, jobs = [], batches(len(parts), batch_size)
    for rows, batch in zip(jobs, spread(score, jobs), strict=True):
        if isinstance(batch, UnreadableImageError):
            raise batch
        scored += [batch] if batch else []
        advance(len(rows) / len(parts))
    found = Examination(source, parts.places([index for x in scored for index in x.indices]))
    if scored:
        scores = Assessment.concatenate([batch.scores for batch in scored])
        sharp = torch.cat([batch.sharpness for batch in scored]).numpy()
        described = [batch.described for batch in scored if batch.described is not None]
        found = replace(
            found,
            scores=scores,
            verdicts=voting.gate.verdicts(scores.evidence(), sharp),
            sharpness=sharp,
            described=torch.cat(described) if described else None,
        )
    if failure := voting.why_no_score(found.verdicts):
        found = replace(found, failure=replace(failure, detail=f"{failure.detail}{parts.hint}"))
    if bag := predictor.method.bag:
        weights = np.zeros(len(found.verdicts))
        if found.described is not None and not found.failure:
            weights[found.used.numpy()] = bag(found.described[found.used])[1].numpy()
        found = replace(found, attention=weights)
    return found


@torch.no_grad()
def _score(
    predictor: Predictor, indices: list[int], pixels: Tensor, cache: FeatureCache | None
) -> _Batch:
    features = predictor.features(pixels, cache)
    scores, described = predictor.assess_features(features), None
    samples = replace(scores.samples, draws=scores.samples.draws[:, :, :0].clone())
    if bag := predictor.method.bag:
        stain = describe_stain(pixels) if bag.options.stain else None
        described = bag.describe(features, stain).cpu()
    return _Batch(indices, replace(scores, samples=samples), sharpness(pixels), described)


def vote(found: Examination, voting: Voting, bag: BagHead | None = None) -> Assessment:
    """By the `bag`'s attention, or else by the rule.

    The case's atypicality comes from its median part, counting those that were left out.
    """
    assert found.scores is not None
    used = found.scores.samples[found.used]
    if bag and found.described is not None:
        samples = Samples.from_logits(bag(found.described[found.used])[0] / voting.temperature)
    else:
        samples = voting.aggregation.samples(used.probabilities, used.weights, voting.temperature)
        if used.logit_variance is not None:
            samples = replace(samples, logit_variance=used.logit_variance.mean(0, keepdim=True))
    atypicality = voting.median_to_z * found.scores.atypicality.nan_to_num(torch.inf).median()
    return Assessment(samples, samples.mixture.argmax(-1), atypicality[None], torch.zeros(1).long())


def no_vote(predictor: Predictor) -> Assessment:
    """An assessment in the shape that `vote` gives, with nothing in it."""
    with turn_on(predictor.device):
        blank = predictor.assess(torch.ones(1, 3, predictor.size, predictor.size))
    samples = replace(blank.samples, draws=blank.samples.probabilities.unsqueeze(2))
    if predictor.method.bag:
        samples = Samples.from_logits(torch.zeros(1, FOLDS, samples.logits.shape[-1]))
    return replace(blank, samples=samples, bands=torch.zeros(1).long()).without(
        torch.tensor([True])
    )
