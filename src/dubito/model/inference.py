"""Reading cases and running a network over them, whether in PyTorch or as an exported graph."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from dubito.data.cases import Case, unit_indices
from dubito.data.covariates import Cells, Covariate, code
from dubito.data.ratings import SIMULATED
from dubito.data.task import Output
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.reasons import TOO_LARGE, Reason, Referral
from dubito.encoders.cache import FeatureCache
from dubito.model.network import Inputs, Network, RunOptions, Transform
from dubito.model.repeats import sketches_of, sketches_of_thumbnails
from dubito.readers.parts import Reader
from dubito.readers.regions import NoRegionError
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.progress import progress

if TYPE_CHECKING:
    import torch

    from dubito.decision.voting import Voting
    from dubito.encoders.features import Features
    from dubito.model.parts import PartScores

logger = logging.getLogger(__name__)

AnyNetwork = TypeVar("AnyNetwork", bound=Network)


def usual_batch_size(device: "torch.device") -> int:
    return 8 if device.type == "cpu" else 64  # on a CPU, a small batch stays in the core's cache


@dataclass(frozen=True)
class Scored:
    rows: range  # places among the sources
    assessments: Sequence[Any]  # the network's `Scores`, for each output
    failures: list[Referral | None]  # why a case has no score
    sketches: Sequence[np.ndarray]  # of each case's parts
    counts: dict[str, list[Any]] = field(default_factory=dict)  # the columns that the rows gain
    parts: Sequence["PartScores"] = ()  # of the one case, for each output, if its parts voted
    features: Sequence["Features"] = ()  # on the CPU, as each output pooled them, if they are kept
    files: Sequence[Sequence[str | None]] = ()  # of each case's parts, where they have names


class _Read(NamedTuple):
    row: int
    parts: np.ndarray  # (parts, size, size, 3). One black image, if the case is unreadable
    available: int  # parts, before any was skipped
    failure: Referral | None
    files: Sequence[str | None] = ()
    uncropped: np.ndarray | None = None  # as in `Parts`


@dataclass(frozen=True)
class Scorer(Generic[AnyNetwork]):
    """All of a model but its policy. Training certifies with it, as new cases will be scored."""

    predictor: AnyNetwork
    reader: Reader
    covariates: Sequence[Covariate] = ()
    keeps_features: bool = False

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
        size, coded = batch_size or self.predictor.batch_size, code(self.covariates, attributes)
        options = RunOptions(size, transform, cache, self.keeps_features)
        with progress(description, len(sources), self.reader.noun) as bar:
            yield from self._batches(sources, coded, sites, options, bar)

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
        """The bands that are certified."""
        return self.predictor.qualities

    @property
    def voting(self) -> Sequence["Voting"]:
        """For each output, how a case's parts vote. Here none do: the head sees the whole case."""
        return ()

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
        kinds = [kind for kind in self.qualities if kind in SIMULATED]
        copies = [scored(some, kind)[0] for kind in kinds if len(some)]
        unreadable = any(each and each.reason is Reason.UNREADABLE for each in failures)
        by_output = zip(real, *copies, strict=True)
        return list(map(LabelledEvidence.concatenate, by_output)), unreadable

    def _batches(
        self,
        sources: Sequence[Any],
        coded: np.ndarray,
        sites: Sequence[str | None],
        options: RunOptions,
        bar: Any,
    ) -> Iterator[Scored]:
        batch_size = options.batch_size

        def score_group(cases: Sequence[_Read]) -> Scored:
            rows = range(cases[0].row, cases[-1].row + 1)
            inputs = Inputs(
                rows,
                np.concatenate([case.parts for case in cases]).transpose(0, 3, 1, 2).copy(),
                [len(case.parts) for case in cases],
                coded[rows.start : rows.stop],
                sites[rows.start : rows.stop] or [None] * len(rows),
            )
            found, kept = self.predictor.run(inputs, options)
            is_finite = np.isfinite(np.hstack([x.evidence().probabilities for x in found])).all(1)
            failures = [
                case.failure or (None if ok else TOO_LARGE)
                for case, ok in zip(cases, is_finite, strict=True)
            ]
            sketches = [
                self._sketches(sources[x.row], None if x.failure else x.parts)
                if x.uncropped is None
                else sketches_of_thumbnails([x.uncropped])
                for x in cases
            ]
            columns = {"parts": inputs.sizes, "parts_total": [case.available for case in cases]}
            counts = {
                name: [None if failure else x for x, failure in zip(values, failures, strict=True)]
                for name, values in columns.items()
                if self.reader.has_parts
            }
            return Scored(
                rows,
                found,
                failures,
                sketches,
                counts,
                features=kept,
                files=[x.files for x in cases],
            )

        def score_batch(start: int) -> list[Scored]:
            own = enumerate(sources[start : start + batch_size], start)
            return list(map(score_group, _in_groups((self._read(*x) for x in own), batch_size)))

        for groups in self.predictor.spread(score_batch, range(0, len(sources), batch_size)):
            for scored in groups:
                bar.update(len(scored.rows))
                yield scored

    def _read(self, row: int, source: Any) -> _Read:
        size = self.predictor.size
        try:
            with self.reader.open(source) as opened:
                files = opened.places(range(len(opened))).get("path", ())
                parts = opened.everything(size)
                return _Read(row, parts, opened.available, None, files, opened.uncropped(size))
        except UnreadableImageError as error:
            reason = Reason.NO_REGION if isinstance(error, NoRegionError) else Reason.UNREADABLE
            black = np.zeros((1, size, size, 3), np.float32)
            return _Read(row, black, 1, Referral(reason, error.cause))

    def _sketches(self, source: Any, parts: np.ndarray | None = None) -> np.ndarray:
        """As a survey draws them: of whole images, and not of regions or tiles."""
        if parts is not None and self.reader.margin is None:
            return sketches_of(parts)
        try:
            return sketches_of([self.reader.sample(source, False)])
        except UnreadableImageError:
            return sketches_of([])


def joined(batches: Iterable[Scored]) -> tuple[list[Any], list[Referral | None]]:
    """Each output's scores of all the cases, and why any case has none."""
    scored = list(batches)
    by_output = zip(*(each.assessments for each in scored), strict=True)
    failures = [failure for each in scored for failure in each.failures]
    return [parts[0].concatenate(parts) for parts in by_output], failures


def _in_groups(cases: Iterable[_Read], least: int) -> Iterator[list[_Read]]:
    """Whole cases, as few at a time as have `least` parts, so that memory stays flat."""
    group: list[_Read] = []
    for case in cases:
        group.append(case)
        if sum(len(each.parts) for each in group) >= least:
            yield group
            group = []
    if group:
        yield group


def _damaged(kind: str, seed: int, pixels: "torch.Tensor", owners: Sequence[int]) -> "torch.Tensor":
    import torch

    from dubito.heads.damage import damaged_parts

    cases = pixels.split(list(Counter(owners).values()))
    return torch.cat([damaged_parts(parts, kind, seed) for parts in cases])
