"""Scoring a case through its parts: each is scored alone, and those that pass the gate vote."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.decision.gate import BLURRED, UNFAMILIAR, USED
from dubito.decision.reasons import Reason, Referral
from dubito.decision.voting import Voting
from dubito.encoders.cache import FeatureCache
from dubito.encoders.stain import describe_stain, pinkness, sharpness
from dubito.heads.bag_head import BagHead
from dubito.heads.fold_heads import FOLDS
from dubito.model.assessment import Assessment
from dubito.model.inference import Scored, Scorer
from dubito.model.inputs import load_batch
from dubito.model.network import RunOptions, Transform
from dubito.model.predictor import Predictor
from dubito.model.repeats import sketches_of
from dubito.readers.parts import Parts
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.parallel import batches, spread
from dubito.uncertainty.samples import Samples


@dataclass(frozen=True)
class PartScores:
    """What one output makes of a case's parts, of which empty ones are left out.

    Its verdicts and its failure are the same for every output.
    """

    source: Any
    places: dict[str, list[Any]] = field(default_factory=dict)  # as `Parts.places` gives them
    scores: Assessment | None = None  # without their draws, which would fill the memory
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    failure: Referral | None = None  # why the case has no score
    is_other_stain: bool = False  # than the training slides have
    described: Tensor | None = None  # by the output's head for whole slides, if it has one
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
    sharpness: Tensor
    pinkness: Tensor
    scores: list[Assessment]  # these two by output
    described: list[Tensor | None]


def score_parts(
    predictor: Predictor,
    voting: Sequence[Voting],
    source: Any,
    parts: Parts,
    batch_size: int,
    advance: Callable[[float], object],
    cache: FeatureCache | None = None,
    transform: Callable[[Tensor], Tensor] | None = None,
) -> list[PartScores]:
    """For each output, score the parts and gate them. `advance` hears each batch's share."""

    def score(rows: range) -> _Batch | UnreadableImageError | None:
        try:
            read = {row: parts.read(row, predictor.size) for row in rows}
        except UnreadableImageError as error:
            return error  # not raised here, since every process must hear of it
        kept = {row: part for row, part in read.items() if part is not None}
        if not kept:
            return None
        pixels = load_batch(list(kept.values()), predictor.size)
        with turn_on(predictor.device):
            return _score(predictor, list(kept), transform(pixels) if transform else pixels, cache)

    scored, jobs = [], batches(len(parts), batch_size)
    for rows, batch in zip(jobs, spread(score, jobs), strict=True):
        if isinstance(batch, UnreadableImageError):
            raise batch
        scored += [batch] if batch else []
        advance(len(rows) / len(parts))
    empty = PartScores(source, parts.places([index for x in scored for index in x.indices]))
    found = _gated(empty, scored, voting) if scored else [empty] * len(voting)
    if failure := voting[0].why_no_score(found[0].verdicts, found[0].is_other_stain):
        failure = replace(failure, detail=f"{failure.detail}{parts.hint}")
    pairs = zip(found, predictor.outputs, strict=True)
    return [_weighed(replace(each, failure=failure), output.bag) for each, output in pairs]


@torch.no_grad()
def _score(
    predictor: Predictor, indices: list[int], pixels: Tensor, cache: FeatureCache | None
) -> _Batch:
    features, bags = predictor.features(pixels, cache), [x.bag for x in predictor.outputs]
    scores = [
        replace(x, samples=replace(x.samples, draws=x.samples.draws[:, :, :0].clone()))
        for x in predictor.assess(features)
    ]
    stain = describe_stain(pixels) if any(bag and bag.options.stain for bag in bags) else None
    described = [None if bag is None else bag.describe(features, stain).cpu() for bag in bags]
    return _Batch(indices, sharpness(pixels), pinkness(pixels), scores, described)


def _gated(
    empty: PartScores, scored: Sequence[_Batch], voting: Sequence[Voting]
) -> list[PartScores]:
    """A part is used if it passes the gate of every output."""
    sharp = torch.cat([batch.sharpness for batch in scored]).numpy()
    is_other_stain = voting[0].gate.is_other_stain(torch.cat([x.pinkness for x in scored]).numpy())
    found, verdicts = [], []
    for index, own in enumerate(voting):
        scores = Assessment.concatenate([batch.scores[index] for batch in scored])
        described = [x for batch in scored if (x := batch.described[index]) is not None]
        joined = torch.cat(described) if described else None
        found.append(replace(empty, scores=scores, described=joined))
        verdicts.append(own.gate.verdicts(scores.evidence(), sharp))
    shared = reduce(lambda first, other: np.where(first == USED, other, first), verdicts)
    if is_other_stain:  # stains differ in fine detail, so less of it says nothing about focus
        shared = np.where(shared == BLURRED, UNFAMILIAR, shared)
    return [replace(each, verdicts=shared, is_other_stain=is_other_stain) for each in found]


def _weighed(found: PartScores, bag: BagHead | None) -> PartScores:
    if bag is None:
        return found
    weights = np.zeros(len(found.verdicts))
    if found.described is not None and not found.failure:
        weights[found.used.numpy()] = bag(found.described[found.used])[1].numpy()
    return replace(found, attention=weights)


def vote(found: PartScores, voting: Voting, bag: BagHead | None = None) -> Assessment:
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


def no_votes(predictor: Predictor) -> list[Assessment]:
    """For each output, an assessment in the shape that `vote` gives, with nothing in it."""
    with turn_on(predictor.device), torch.no_grad():
        features = predictor.features(torch.ones(1, 3, predictor.size, predictor.size))
        blanks = predictor.assess(features)
    found = []
    for blank, output in zip(blanks, predictor.outputs, strict=True):
        samples = replace(blank.samples, draws=blank.samples.probabilities.unsqueeze(2))
        if output.bag:
            samples = Samples.from_logits(torch.zeros(1, FOLDS, samples.logits.shape[-1]))
        blank = replace(blank, samples=samples, bands=torch.zeros(1).long())
        found.append(blank.without(torch.tensor([True])))
    return found


@dataclass(frozen=True)
class VotingScorer(Scorer[Predictor]):
    """For cases whose parts vote, such as slides. It takes one case at a time."""

    voting: Sequence[Voting] = ()

    @property
    def qualities(self) -> tuple[str, ...]:
        """No band is certified, since damaged parts are left out of the vote."""
        return ()

    def _batches(
        self,
        sources: Sequence[Any],
        coded: np.ndarray,
        sites: Sequence[str | None],
        options: RunOptions,
        bar: Any,
    ) -> Iterator[Scored]:
        predictor, transform, cache = self.predictor, options.transform, options.cache
        bar.bar_format = "{l_bar}{bar}| {n:.1f}/{total} {unit}s [{elapsed}<{remaining}]"

        def advance(cases: float) -> None:
            bar.update(min(cases, len(sources) - bar.n))  # rounding must not pass the end

        for rows, source in zip(batches(len(sources), 1), sources, strict=True):
            shift = transform and partial(_shifted, transform, rows)
            try:
                with self.reader.open(source) as parts:
                    found = score_parts(
                        predictor,
                        self.voting,
                        source,
                        parts,
                        options.batch_size,
                        advance,
                        cache,
                        shift,
                    )
            except UnreadableImageError as error:
                unread = PartScores(source, failure=Referral(Reason.UNREADABLE, error.cause))
                found = [unread] * len(self.voting)
            if failure := found[0].failure:
                votes, sketches = self._no_votes, sketches_of([])
            else:
                bags = (output.bag for output in predictor.outputs)
                votes, sketches = list(map(vote, found, self.voting, bags)), self._sketches(source)
            if self.covariates:
                with turn_on(predictor.device):
                    votes = predictor.with_covariates(votes, torch.from_numpy(coded[rows]))
            yield Scored(rows, votes, [failure], [sketches], found[0].counts(), found)
            advance(rows.stop - bar.n)

    @cached_property
    def _no_votes(self) -> list[Assessment]:
        return no_votes(self.predictor)


def _shifted(transform: Transform, rows: range, pixels: Tensor) -> Tensor:
    return transform(pixels, [rows.start] * len(pixels))
