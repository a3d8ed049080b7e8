"""The scorer of cases whose parts vote, such as slides. It takes one case at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.decision.reasons import Reason, Referral
from dubito.decision.voting import Voting
from dubito.model.assessment import Assessment
from dubito.model.inference import Scored, Scorer
from dubito.model.network import RunOptions, Transform
from dubito.model.parts import PartScores, no_votes, score_parts, vote
from dubito.model.predictor import Predictor
from dubito.model.repeats import sketches_of
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.parallel import batches


@dataclass(frozen=True)
class VotingScorer(Scorer[Predictor]):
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
