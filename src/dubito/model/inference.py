"""Running a predictor over many cases, on every core and process that there is."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, unit_indices
from dubito.data.task import Output
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.reasons import Reason, Referral
from dubito.decision.voting import Voting
from dubito.encoders.cache import FeatureCache
from dubito.methods.damage import damaged
from dubito.model.inputs import load_batch
from dubito.model.parts import Examination, examine, no_vote, score_parts, vote
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.parts import Reader
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress

logger = logging.getLogger(__name__)

Transform = Callable[[Tensor, range], Tensor]  # from CPU pixels, and their places among the sources


def usual_batch_size(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64  # on a CPU, a small batch stays in the core's cache


@dataclass(frozen=True)
class Scored:
    rows: range  # places among the sources
    assessment: Assessment
    failures: list[Referral | None]  # why a case has no score
    examination: Examination | None = None  # of the one case, if its parts voted


@dataclass(frozen=True)
class Scorer:
    """All of a model but its policy. Training certifies with it, as new cases will be scored."""

    predictor: Predictor
    reader: Reader
    voting: Voting | None = None

    def score(
        self,
        sources: Sequence[Any],
        *,
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Scored]:
        if batch_size is not None and batch_size < 1:
            raise DubitoError(f"The batch size must be at least 1, not {batch_size}.")
        size = batch_size or usual_batch_size(self.predictor.device)
        score = self._by_batch if self.voting is None else self._by_vote
        with progress(description, len(sources), self.reader.noun) as bar:
            yield from score(sources, transform, cache, size, bar)

    @property
    def qualities(self) -> tuple[str, ...]:
        """The bands that are certified. Where parts vote, damaged ones are left out instead."""
        return () if self.voting else self.predictor.method.qualities

    def evidence(
        self, cases: Sequence[Case], output: Output, seed: int = 0, copied: int | None = None
    ) -> tuple[LabelledEvidence, bool]:
        """Of the cases that get a score, and whether any was unreadable.

        The others are referred whatever the rule. At most `copied` cases also get a simulated copy
        for each band of damage.
        """
        labels, units = output.indices(cases), unit_indices(cases)
        if not cases:
            return LabelledEvidence.empty(len(output.classes)), False

        def scored(rows: np.ndarray, kind: str | None) -> tuple[LabelledEvidence, list[Any]]:
            parts = list(
                self.score(
                    [cases[row].source for row in rows],
                    transform=partial(_damaged, kind, seed) if kind else None,
                    cache=FeatureCache(),
                    description=f"Calibrating on {kind} copies" if kind else "Calibrating",
                )
            )
            evidence = Assessment.concatenate([part.assessment for part in parts]).evidence()
            found = LabelledEvidence(
                evidence, labels[rows], units[rows], np.full(len(rows), bool(kind))
            )
            failures = [failure for part in parts for failure in part.failures]
            return found.take(np.array([each is None for each in failures])), failures

        real, failures = scored(np.arange(len(cases)), None)
        for case, failure in zip(cases, failures, strict=True):
            if failure:
                logger.warning("Calibrating without %s: %s.", case.path, failure)
        some = np.sort(np.random.default_rng(seed).permutation(len(cases))[:copied])
        copies = [scored(some, kind)[0] for kind in self.qualities[1:] if len(some)]
        unreadable = any(each and each.reason is Reason.UNREADABLE for each in failures)
        return LabelledEvidence.concatenate([real, *copies]), unreadable

    def _by_batch(
        self,
        sources: Sequence[Any],
        transform: Transform | None,
        cache: FeatureCache | None,
        batch_size: int,
        bar: Any,
    ) -> Iterator[Scored]:
        predictor = self.predictor

        def assess(rows: range) -> Scored:
            pixels, causes = load_batch(
                sources[rows.start : rows.stop], predictor.size, self.reader.scale
            )
            with turn_on(predictor.device):
                found = predictor.assess(transform(pixels, rows) if transform else pixels, cache)
            for row in (~found.samples.mixture.isfinite().all(1)).nonzero()[:, 0].tolist():
                causes[row] = causes[row] or "its values are too large to compute with"
            return Scored(
                rows, found, [Referral(Reason.UNREADABLE, c) if c else None for c in causes]
            )

        for scored in spread(assess, batches(len(sources), batch_size)):
            bar.update(len(scored.rows))
            yield scored

    def _by_vote(
        self,
        sources: Sequence[Any],
        transform: Transform | None,
        cache: FeatureCache | None,
        batch_size: int,
        bar: Any,
    ) -> Iterator[Scored]:
        assert self.voting is not None
        bar.bar_format = "{l_bar}{bar}| {n:.1f}/{total} {unit}s [{elapsed}<{remaining}]"

        def advance(cases: float) -> None:
            bar.update(min(cases, len(sources) - bar.n))  # rounding must not pass the end

        for rows, source in zip(batches(len(sources), 1), sources, strict=True):
            shift = transform and partial(_shifted, transform, rows)
            try:
                with self.reader.open(source) as parts:
                    scores = score_parts(self.predictor, parts, batch_size, advance, cache, shift)
                    found = examine(source, parts, *scores, self.voting)
            except UnreadableImageError as error:
                found = Examination(source, failure=Referral(Reason.UNREADABLE, error.cause))
            assessment = self._no_vote if found.failure else vote(found, self.voting)
            yield Scored(rows, assessment, [found.failure], found)
            advance(rows.stop - bar.n)

    @cached_property
    def _no_vote(self) -> Assessment:
        return no_vote(self.predictor)


def _shifted(transform: Transform, rows: range, pixels: Tensor) -> Tensor:
    return transform(pixels, rows)


def _damaged(kind: str, seed: int, pixels: Tensor, _: range) -> Tensor:
    return torch.stack([damaged(image, kind, seed) for image in pixels])
