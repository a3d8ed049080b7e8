"""Running a predictor over many cases, on every core and process that there is."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
from dubito.heads.damage import damaged_parts
from dubito.heads.pooling import SIZES
from dubito.model.assessment import Assessment
from dubito.model.inputs import as_tensor, in_groups
from dubito.model.parts import PartScores, no_votes, score_parts, vote
from dubito.model.predictor import Predictor
from dubito.model.repeats import sketches_of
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
    assessments: Sequence[Assessment]  # for each output
    failures: list[Referral | None]  # why a case has no score
    sketches: Sequence[np.ndarray]  # of each case's parts
    counts: dict[str, list[Any]] = field(default_factory=dict)  # the columns that the rows gain
    parts: Sequence[PartScores] = ()  # of the one case, for each output, if its parts voted
    features: Sequence[Features] = ()  # on the CPU, as each output pooled them, if they are kept


@dataclass(frozen=True)
class Scorer:
    """All of a model but its policy. Training certifies with it, as new cases will be scored."""

    predictor: Predictor
    reader: Reader
    voting: Sequence[Voting] = ()
    keeps_features: bool = False
    covariates: Sequence[Covariate] = ()

    def score(
        self,
        sources: Sequence[Any],
        *,
        attributes: Sequence[Cells] = (),
        sites: Sequence[str | None] = (),
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Scored]:
        """`attributes` hold each case's covariates, and `sites` its site, where they matter."""
        if batch_size is not None and batch_size < 1:
            raise DubitoError(f"The batch size must be at least 1, not {batch_size}.")
        size = batch_size or usual_batch_size(self.predictor.device)
        score = self._by_vote if self.voting else partial(self._by_batch, sites)
        with progress(description, len(sources), self.reader.noun) as bar:
            for scored in score(sources, transform, cache, size, bar):
                yield self._with_covariates(scored, attributes) if self.covariates else scored

    def score_cases(
        self,
        cases: Sequence[Case],
        description: str,
        sites: Sequence[str | None] = (),
        transform: Transform | None = None,
    ) -> Iterator[Scored]:
        """`score`, for cases that training may meet again."""
        return self.score(
            [case.source for case in cases],
            attributes=[case.attributes for case in cases],
            sites=sites,
            transform=transform,
            cache=FeatureCache(),
            description=description,
        )

    @property
    def qualities(self) -> tuple[str, ...]:
        """The bands that are certified. Where parts vote, damaged ones are left out instead."""
        return () if self.voting else self.predictor.qualities

    def evidence(
        self,
        cases: Sequence[Case],
        outputs: Sequence[Output],
        seed: int = 0,
        copied: int | None = None,
        sites: Sequence[str | None] = (),
        among: np.ndarray | None = None,
    ) -> tuple[list[LabelledEvidence], bool]:
        """For each output, of its labelled cases that get a score; and whether any was unreadable.

        The others are referred whatever the rule. At most `copied` cases also get a simulated copy
        for each band of damage. `among` is a mask of the cases to score.
        """
        labels, units = [output.indices(cases) for output in outputs], unit_indices(cases)
        chosen = np.arange(len(cases)) if among is None else np.flatnonzero(among)
        if not len(chosen):
            return [LabelledEvidence.empty(len(output.classes)) for output in outputs], False

        def scored(rows: np.ndarray, kind: str | None) -> tuple[list[LabelledEvidence], list[Any]]:
            assessments, failures = joined(
                self.score_cases(
                    [cases[row] for row in rows],
                    f"Calibrating on {kind} copies" if kind else "Calibrating",
                    [sites[row] for row in rows] if sites else (),
                    partial(_damaged, kind, seed) if kind else None,
                )
            )
            has_score, found = np.array([each is None for each in failures]), []
            for assessment, truth in zip(assessments, labels, strict=True):
                evidence = assessment.evidence()
                own = LabelledEvidence(
                    evidence, truth[rows], units[rows], np.full(len(rows), bool(kind)), rows
                )
                found.append(own.take(has_score & (truth[rows] >= 0)))
            return found, failures

        real, failures = scored(chosen, None)
        for row, failure in zip(chosen.tolist(), failures, strict=True):
            if failure:
                logger.warning("Calibrating without %s: %s.", cases[row].path, failure)
        some = np.sort(np.random.default_rng(seed).permutation(chosen)[:copied])
        copies = [scored(some, kind)[0] for kind in self.qualities[1:] if len(some)]
        unreadable = any(each and each.reason is Reason.UNREADABLE for each in failures)
        by_output = zip(real, *copies, strict=True)
        return list(map(LabelledEvidence.concatenate, by_output)), unreadable

    def _with_covariates(self, scored: Scored, attributes: Sequence[Cells]) -> Scored:
        coded = torch.from_numpy(code(self.covariates, [attributes[row] for row in scored.rows]))
        with turn_on(self.predictor.device):
            assessments = self.predictor.with_covariates(scored.assessments, coded)
        return replace(scored, assessments=assessments)

    def _by_batch(
        self,
        sites: Sequence[str | None],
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
            totals: list[int] = []
            sketches: list[np.ndarray] = []

            def load(source: Any) -> Tensor:
                try:
                    with self.reader.open(source) as opened:
                        parts = as_tensor(opened.everything(predictor.size))
                    total, failure = opened.available, None
                except UnreadableImageError as error:
                    parts, total = torch.zeros(1, 3, predictor.size, predictor.size), 1
                    failure = why_unread(error)
                failures.append(failure)
                sizes.append(len(parts))
                totals.append(total)
                sketches.append(self._sketches(source, None if failure else parts))
                return parts

            encoded = []
            for group in in_groups(map(load, sources[rows.start : rows.stop]), batch_size):
                first = rows.start + len(sizes) - len(group)
                owners = [row for row, parts in enumerate(group, first) for _ in parts]
                with turn_on(predictor.device):
                    pixels = transform(torch.cat(group), owners) if transform else torch.cat(group)
                    with torch.no_grad():
                        encoded += [predictor.features(x, cache) for x in pixels.split(batch_size)]
            with turn_on(predictor.device):
                features = {name: torch.cat([x[name] for x in encoded]) for name in encoded[0]}
                if self.reader.has_parts:
                    features[SIZES] = torch.tensor(sizes, device=predictor.device)
                found = predictor.assess(features, sites[rows.start : rows.stop])
                kept = self._kept(features)
            is_finite = torch.cat([x.samples.mixture for x in found], 1).isfinite().all(1)
            for row in (~is_finite).nonzero()[:, 0].tolist():
                failures[row] = failures[row] or TOO_LARGE
            columns = {"parts": sizes, "parts_total": totals} if self.reader.has_parts else {}
            counts = {
                name: [None if failure else x for x, failure in zip(values, failures, strict=True)]
                for name, values in columns.items()
            }
            return Scored(rows, found, failures, sketches, counts, features=kept)

        for scored in spread(assess, batches(len(sources), batch_size)):
            bar.update(len(scored.rows))
            yield scored

    def _sketches(self, source: Any, parts: Tensor | None = None) -> np.ndarray:
        """As a survey draws them: of whole images, and not of regions or tiles."""
        if parts is not None and self.reader.margin is None:
            return sketches_of(parts.permute(0, 2, 3, 1).numpy())
        try:
            return sketches_of([self.reader.sample(source, False)])
        except UnreadableImageError:
            return sketches_of([])

    @torch.no_grad()
    def _kept(self, features: Features) -> list[Features]:
        outputs = self.predictor.outputs if self.keeps_features else ()
        return [{name: x.cpu() for name, x in each.pool(features).items()} for each in outputs]

    def _by_vote(
        self,
        sources: Sequence[Any],
        transform: Transform | None,
        cache: FeatureCache | None,
        batch_size: int,
        bar: Any,
    ) -> Iterator[Scored]:
        bar.bar_format = "{l_bar}{bar}| {n:.1f}/{total} {unit}s [{elapsed}<{remaining}]"

        def advance(cases: float) -> None:
            bar.update(min(cases, len(sources) - bar.n))  # rounding must not pass the end

        for rows, source in zip(batches(len(sources), 1), sources, strict=True):
            shift = transform and partial(_shifted, transform, rows)
            try:
                with self.reader.open(source) as parts:
                    found = score_parts(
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
                unread = PartScores(source, failure=Referral(Reason.UNREADABLE, error.cause))
                found = [unread] * len(self.voting)
            if failure := found[0].failure:
                votes, sketches = self._no_votes, sketches_of([])
            else:
                bags = (output.bag for output in self.predictor.outputs)
                votes, sketches = list(map(vote, found, self.voting, bags)), self._sketches(source)
            yield Scored(rows, votes, [failure], [sketches], found[0].counts(), found)
            advance(rows.stop - bar.n)

    @cached_property
    def _no_votes(self) -> list[Assessment]:
        return no_votes(self.predictor)


def joined(batches: Iterable[Scored]) -> tuple[list[Assessment], list[Referral | None]]:
    """Each output's assessment of all the cases, and why any case has no score."""
    scored = list(batches)
    by_output = zip(*(each.assessments for each in scored), strict=True)
    failures = [failure for each in scored for failure in each.failures]
    return list(map(Assessment.concatenate, by_output)), failures


def why_unread(error: UnreadableImageError) -> Referral:
    lacks_region = isinstance(error, NoRegionError)
    return Referral(Reason.NO_REGION if lacks_region else Reason.UNREADABLE, error.cause)


def _shifted(transform: Transform, rows: range, pixels: Tensor) -> Tensor:
    return transform(pixels, [rows.start] * len(pixels))


def _damaged(kind: str, seed: int, pixels: Tensor, owners: Sequence[int]) -> Tensor:
    cases = pixels.split(list(Counter(owners).values()))
    return torch.cat([damaged_parts(parts, kind, seed) for parts in cases])
