"""Running a predictor over many cases, on every core and process that there is."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, unit_indices
from dubito.data.covariates import Cells, Covariate, code
from dubito.data.task import Output
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.reasons import TOO_LARGE, Reason, Referral
from dubito.decision.voting import Voting
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Features
from dubito.methods.damage import damaged_parts
from dubito.methods.pooling import SIZES
from dubito.model.inputs import in_groups, load_case
from dubito.model.parts import Examination, examine, no_vote, vote
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.parts import Reader
from dubito.readers.regions import NoRegionError
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress

logger = logging.getLogger(__name__)

Transform = Callable[[Tensor, Sequence[int]], Tensor]  # from CPU pixels, and each one's case


def usual_batch_size(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64  # on a CPU, a small batch stays in the core's cache


@dataclass(frozen=True)
class Scored:
    rows: range  # places among the sources
    assessment: Assessment  # a row for each case and output
    failures: list[Referral | None]  # why a case has no score
    examination: Examination | None = None  # of the one case, if its parts voted
    sizes: list[int] | None = None  # each case's parts, if they were pooled
    features: Features | None = None  # on the CPU, pooled for the first output, if they are kept

    def of_output(self, index: int) -> "Scored":
        outputs = len(self.assessment.predicted) // len(self.rows)
        return replace(self, assessment=self.assessment[index::outputs])

    def counts(self) -> dict[str, list[Any]]:
        """The columns that the rows gain."""
        if self.sizes is None:
            return self.examination.counts() if self.examination else {}
        return {"parts": [None if x else n for n, x in zip(self.sizes, self.failures, strict=True)]}


@dataclass(frozen=True)
class Scorer:
    """All of a model but its policy. Training certifies with it, as new cases will be scored."""

    predictor: Predictor
    reader: Reader
    voting: Voting | None = None
    keeps_features: bool = False
    covariates: Sequence[Covariate] = ()

    def score(
        self,
        sources: Sequence[Any],
        *,
        attributes: Sequence[Cells] = (),
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Scored]:
        """`attributes` hold each case's covariates, where the model has any."""
        if batch_size is not None and batch_size < 1:
            raise DubitoError(f"The batch size must be at least 1, not {batch_size}.")
        size = batch_size or usual_batch_size(self.predictor.device)
        score = self._by_batch if self.voting is None else self._by_vote
        with progress(description, len(sources), self.reader.noun) as bar:
            for scored in score(sources, transform, cache, size, bar):
                yield self._with_covariates(scored, attributes) if self.covariates else scored

    def examine(
        self, sources: Sequence[Any], cache: FeatureCache | None, description: str
    ) -> Iterator[Examination]:
        """What is found on each slide's tiles, which no covariate has a say in."""
        size = usual_batch_size(self.predictor.device)
        with progress(description, len(sources), self.reader.noun) as bar:
            for scored in self._by_vote(sources, None, cache, size, bar):
                assert scored.examination is not None
                yield scored.examination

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
        (evidence,), unreadable = self.evidence_by_output(cases, [output], seed, copied)
        return evidence, unreadable

    def evidence_by_output(
        self, cases: Sequence[Case], outputs: Sequence[Output], seed: int, copied: int | None = None
    ) -> tuple[list[LabelledEvidence], bool]:
        """`evidence` for each output, from one pass, on the cases that are labelled for it."""
        labels, units = [output.indices(cases) for output in outputs], unit_indices(cases)
        if not cases:
            return [LabelledEvidence.empty(len(output.classes)) for output in outputs], False

        def scored(rows: np.ndarray, kind: str | None) -> tuple[list[LabelledEvidence], list[Any]]:
            parts = list(
                self.score(
                    [cases[row].source for row in rows],
                    attributes=[cases[row].attributes for row in rows],
                    transform=partial(_damaged, kind, seed) if kind else None,
                    cache=FeatureCache(),
                    description=f"Calibrating on {kind} copies" if kind else "Calibrating",
                )
            )
            assessment = Assessment.concatenate([part.assessment for part in parts])
            failures = [failure for part in parts for failure in part.failures]
            has_score, found = np.array([each is None for each in failures]), []
            for index, truth in enumerate(labels):
                evidence = assessment[index :: len(outputs)].evidence()
                own = LabelledEvidence(
                    evidence, truth[rows], units[rows], np.full(len(rows), bool(kind))
                )
                found.append(own.take(has_score & (truth[rows] >= 0)))
            return found, failures

        real, failures = scored(np.arange(len(cases)), None)
        for case, failure in zip(cases, failures, strict=True):
            if failure:
                logger.warning("Calibrating without %s: %s.", case.path, failure)
        some = np.sort(np.random.default_rng(seed).permutation(len(cases))[:copied])
        copies = [scored(some, kind)[0] for kind in self.qualities[1:] if len(some)]
        unreadable = any(each and each.reason is Reason.UNREADABLE for each in failures)
        joined = map(LabelledEvidence.concatenate, zip(real, *copies, strict=True))
        return list(joined), unreadable

    def _with_covariates(self, scored: Scored, attributes: Sequence[Cells]) -> Scored:
        coded = torch.from_numpy(code(self.covariates, [attributes[row] for row in scored.rows]))
        return replace(scored, assessment=self.predictor.with_covariates(scored.assessment, coded))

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
            failures: list[Referral | None] = []
            sizes: list[int] = []

            def load(source: Any) -> Tensor:
                try:
                    parts, failure = load_case(source, predictor.size, self.reader), None
                except UnreadableImageError as error:
                    parts = torch.zeros(1, 3, predictor.size, predictor.size)
                    failure = why_unread(error)
                failures.append(failure)
                sizes.append(len(parts))
                return parts

            encoded = []
            for group in in_groups(map(load, sources[rows.start : rows.stop]), batch_size):
                first = rows.start + len(sizes) - len(group)
                owners = [row for row, parts in enumerate(group, first) for _ in parts]
                with turn_on(predictor.device):
                    pixels = transform(torch.cat(group), owners) if transform else torch.cat(group)
                    with torch.no_grad():
                        encoded += [predictor.features(x, cache) for x in pixels.split(batch_size)]
            features = {name: torch.cat([x[name] for x in encoded]) for name in encoded[0]}
            if self.reader.has_parts:
                features[SIZES] = torch.tensor(sizes, device=predictor.device)
            with turn_on(predictor.device):
                found = predictor.assess_features(features)
            is_finite = found.samples.mixture.reshape(len(rows), -1).isfinite().all(1)
            for row in (~is_finite).nonzero()[:, 0].tolist():
                failures[row] = failures[row] or TOO_LARGE
            counts = sizes if self.reader.has_parts else None
            return Scored(rows, found, failures, sizes=counts, features=self._kept(features))

        for scored in spread(assess, batches(len(sources), batch_size)):
            bar.update(len(scored.rows))
            yield scored

    @torch.no_grad()
    def _kept(self, features: Features) -> Features | None:
        if not self.keeps_features:
            return None
        return {name: x.cpu() for name, x in self.predictor.method.pool(features).items()}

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
                    found = examine(
                        self.predictor,
                        self.voting,
                        source,
                        parts,
                        batch_size,
                        advance,
                        cache,
                        shift,
                    )
            except UnreadableImageError as error:
                found = Examination(source, failure=Referral(Reason.UNREADABLE, error.cause))
            bag = self.predictor.method.bag
            assessment = self._no_vote if found.failure else vote(found, self.voting, bag)
            yield Scored(rows, assessment, [found.failure], found)
            advance(rows.stop - bar.n)

    @cached_property
    def _no_vote(self) -> Assessment:
        return no_vote(self.predictor)


def why_unread(error: UnreadableImageError) -> Referral:
    lacks_region = isinstance(error, NoRegionError)
    return Referral(Reason.NO_REGION if lacks_region else Reason.UNREADABLE, error.cause)


def _shifted(transform: Transform, rows: range, pixels: Tensor) -> Tensor:
    return transform(pixels, rows)


def _damaged(kind: str, seed: int, pixels: Tensor, owners: Sequence[int]) -> Tensor:
    cases = pixels.split(list(Counter(owners).values()))
    return torch.cat([damaged_parts(parts, kind, seed) for parts in cases])
