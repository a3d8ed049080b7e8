"""Scoring a case through its parts: each is scored alone, and those that pass the gate vote."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.decision.gate import USED
from dubito.decision.reasons import Reason, Referral
from dubito.decision.voting import Voting
from dubito.encoders.cache import FeatureCache
from dubito.model.inputs import load_batch
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.parts import Parts
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.parallel import batches, spread


@dataclass(frozen=True)
class Examination:
    """All that was found on one case's parts, of which empty ones are left out."""

    source: Any
    places: dict[str, list[Any]] = field(default_factory=dict)  # as `Parts.places` gives them
    scores: Assessment | None = None  # without their draws, which would fill the memory
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(0, str))
    failure: Referral | None = None  # why the case has no score

    @property
    def used(self) -> Tensor:
        return torch.from_numpy(self.verdicts == USED)

    def counts(self) -> dict[str, list[Any]]:
        """The columns that a row gains."""
        unreadable = self.failure is not None and self.failure.reason is Reason.UNREADABLE
        counts = {"tiles": len(self.verdicts), "tiles_used": int(self.used.sum())}
        return {name: [None if unreadable else count] for name, count in counts.items()}


def score_parts(
    predictor: Predictor,
    parts: Parts,
    batch_size: int,
    advance: Callable[[float], object],
    cache: FeatureCache | None = None,
    transform: Callable[[Tensor], Tensor] | None = None,
) -> tuple[list[int], Assessment | None]:
    """The parts that are not empty, and their scores. `advance` hears each batch's share."""

    def score(rows: range) -> tuple[list[int], Assessment] | UnreadableImageError | None:
        try:
            read = {row: parts.read(row, predictor.size) for row in rows}
        except UnreadableImageError as error:
            return error  # not raised here, since every process must hear of it
        kept = {row: part for row, part in read.items() if part is not None}
        if not kept:
            return None
        pixels, _ = load_batch(list(kept.values()), predictor.size)
        with turn_on(predictor.device):
            scores = predictor.assess(transform(pixels) if transform else pixels, cache)
        samples = replace(scores.samples, draws=scores.samples.draws[:, :, :0].clone())
        return list(kept), replace(scores, samples=samples)

    indices, scored, jobs = [], [], batches(len(parts), batch_size)
    for rows, batch in zip(jobs, spread(score, jobs), strict=True):
        if isinstance(batch, UnreadableImageError):
            raise batch
        if batch is not None:
            indices += batch[0]
            scored.append(batch[1])
        advance(len(rows) / len(parts))
    return indices, Assessment.concatenate(scored) if scored else None


def examine(
    source: Any, parts: Parts, indices: list[int], scores: Assessment | None, voting: Voting
) -> Examination:
    verdicts = voting.gate.verdicts(scores.evidence()) if scores else np.zeros(0, str)
    if failure := voting.why_no_score(verdicts):
        failure = replace(failure, detail=f"{failure.detail}{parts.hint}")
    return Examination(source, parts.places(indices), scores, verdicts, failure)


def vote(found: Examination, voting: Voting) -> Assessment:
    """The case's atypicality comes from its median part, counting those that were left out."""
    assert found.scores is not None
    used = found.scores.samples[found.used]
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
    return replace(blank, samples=samples, bands=torch.zeros(1).long()).without(
        torch.tensor([True])
    )
