"""Running the predictor over one slide's tiles, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dubito.decision.evidence import Evidence
from dubito.encoders.cache import FeatureCache
from dubito.model.inputs import load_batch
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.slides.tiles import Tiles
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.parallel import batches, spread
from dubito.uncertainty.samples import Samples


@dataclass(frozen=True)
class TileScores:
    """The tiles that hold tissue. Their draws are not kept, as those would fill the memory."""

    indices: np.ndarray  # (T,) places among the slide's `Tiles`
    assessment: Assessment

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def evidence(self) -> Evidence:
        return self.assessment.evidence()


def score_tiles(
    predictor: Predictor,
    tiles: Tiles,
    batch_size: int,
    advance: Callable[[float], object],
    cache: FeatureCache | None = None,
    transform: Callable[[Tensor], Tensor] | None = None,
) -> TileScores | None:
    """None if there is only glass. `advance` hears what share of the tiles each batch was."""

    def score(rows: range) -> TileScores | UnreadableImageError | None:
        try:
            read = {row: tiles.read(row, predictor.size) for row in rows}
        except UnreadableImageError as error:
            return error  # not raised here, since every process must hear of it
        tissue = {row: tile for row, tile in read.items() if tile is not None}
        if not tissue:
            return None
        pixels, _ = load_batch(list(tissue.values()), predictor.size)
        with turn_on(predictor.device):
            assessment = predictor.assess(transform(pixels) if transform else pixels, cache)
        return TileScores(np.array(list(tissue)), _without_draws(assessment))

    parts, jobs = [], batches(len(tiles), batch_size)
    for rows, part in zip(jobs, spread(score, jobs), strict=True):
        if isinstance(part, UnreadableImageError):
            raise part
        if part is not None:
            parts.append(part)
        advance(len(rows) / len(tiles))
    return _joined(parts) if parts else None


def _without_draws(assessment: Assessment) -> Assessment:
    full = assessment.samples
    none = full.draws[:, :, :0].clone()
    samples = Samples(none, full.probabilities, full.logits, full.weights, full.logit_variance)
    return Assessment(samples, assessment.predicted, assessment.atypicality)


def _joined(parts: Sequence[TileScores]) -> TileScores:
    indices = np.concatenate([part.indices for part in parts])
    return TileScores(indices, Assessment.concatenate([part.assessment for part in parts]))


def no_score(predictor: Predictor) -> Assessment:
    """A slide's assessment in the shape that this predictor gives, with nothing in it."""
    size = predictor.size
    with turn_on(predictor.device):
        blank = predictor.assess(torch.ones(1, 3, size, size))
    probabilities = blank.samples.probabilities
    samples = Samples(
        probabilities.unsqueeze(2),
        probabilities,
        probabilities,
        blank.samples.weights,
        blank.samples.logit_variance,
    )
    return Assessment(samples, blank.predicted, blank.atypicality).without(torch.tensor([True]))
