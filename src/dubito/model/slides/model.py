"""A trained model whose cases are slides."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from dubito.data.cases import Dataset
from dubito.data.dataset import open_dataset
from dubito.data.tables.columns import TableOptions
from dubito.decision.gate import USED
from dubito.encoders.cache import FeatureCache
from dubito.model.inference import Transform, choose_batch_size
from dubito.model.inputs import list_inputs, load_batch
from dubito.model.model import Cases, Model
from dubito.model.predictions import UNREADABLE, Predictions
from dubito.model.predictor import Assessment
from dubito.model.slides.cutting import open_tiles, refuse_mpp_for_patches, survey_slides
from dubito.model.slides.judging import assess_slide, why_no_score
from dubito.model.slides.tile_scores import TileScores, no_score, score_tiles
from dubito.readers.slides.pictures import picture_of
from dubito.readers.slides.tiles import GridTiles, Patches, SlideSource
from dubito.storage.tiling import SlideCalibration, Tiling
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.parallel import require_agreement
from dubito.support.progress import progress


@dataclass(frozen=True)
class Examination:
    """All that was found on one slide."""

    source: SlideSource
    scores: TileScores | None = None
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(0, str))  # (T,)
    boxes: np.ndarray | None = None  # (T, 4) x, y, width and height; patches have none
    failure: str | None = None  # why the slide has no score


@dataclass(frozen=True, repr=False, eq=False)
class SlideModel(Model):
    """Its public methods are those of `Model`."""

    _mpp: float | None = None  # see `at_resolution`

    @property
    def tiling(self) -> Tiling:
        assert self.settings.tiling is not None
        return self.settings.tiling

    @property
    def slides(self) -> SlideCalibration:
        assert self.record.slides is not None
        return self.record.slides

    def at_resolution(self, mpp: float | None) -> Self:
        if mpp is None:
            return self
        if self.tiling.mpp is None:
            raise DubitoError(
                "This model cuts tiles at each slide's own resolution, so --mpp would change "
                "nothing. Leave it out, or train with --mpp."
            )
        if not (math.isfinite(mpp) and mpp > 0):
            raise DubitoError(f"--mpp takes microns per pixel, such as 0.25, not {mpp:g}.")
        return replace(self, _mpp=mpp)

    def list_cases(self, inputs: Cases) -> tuple[list[str], list[Any]]:
        if not isinstance(inputs, Mapping):
            return list_inputs(inputs)
        refuse_mpp_for_patches(self._mpp)
        if not inputs:
            raise DubitoError("There are no patches among the inputs. Give their files or folders.")
        listed = map(list_inputs, inputs.values())
        return list(map(str, inputs)), [Patches(tuple(n), tuple(found)) for n, found in listed]

    def stream_showing(
        self,
        inputs: Cases,
        show: Callable[[Predictions, Examination], None],
        batch_size: int | None = None,
    ) -> Iterator[Predictions]:
        """Like `stream`, and `show` is given the tiles behind each row."""
        names, sources = self.list_cases(inputs)
        require_agreement(names, "inputs")
        examined = self.examinations(sources, batch_size=batch_size)

        def rows() -> Iterator[Predictions]:
            for name, found in zip(names, examined, strict=True):
                row = self.row(name, found)
                show(row, found)
                yield row

        return self._watching_for_drift(rows())

    def open(
        self, data: str | os.PathLike, labels: str | os.PathLike | None, table: TableOptions
    ) -> Dataset:
        return survey_slides(
            open_dataset(data, labels, table),
            self.tiling,
            self.classes,
            self.slides.aggregation,
            override="`--mpp MICRONS`, which then holds for every slide",
            mpp=self._mpp,
        )

    def picture(self, source: Any) -> Tensor | None:
        size = self.predictor.size
        try:
            return load_batch([picture_of(source, size)], size)[0][0]
        except UnreadableImageError:
            return None

    def score(
        self,
        names: Sequence[str],
        sources: Sequence[Any],
        *,
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Predictions]:
        require_agreement(names, "inputs")
        found = self.examinations(sources, transform, cache, batch_size, description)
        return (self.row(name, each) for name, each in zip(names, found, strict=True))

    def examinations(
        self,
        sources: Sequence[Any],
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Examination]:
        batch_size = choose_batch_size(batch_size, self.predictor.device)
        with progress(description, len(sources), "slide") as bar:
            bar.bar_format = "{l_bar}{bar}| {n:.1f}/{total} slides [{elapsed}<{remaining}]"

            def advance(slides: float) -> None:
                bar.update(min(slides, len(sources) - bar.n))  # rounding must not pass the end

            for place, source in enumerate(sources):
                shift = transform and partial(_shifted, transform, place)
                try:
                    with open_tiles(source, self.tiling, self._mpp) as tiles:
                        scores = score_tiles(
                            self.predictor, tiles, batch_size, advance, cache, shift
                        )
                except UnreadableImageError as error:
                    yield Examination(source, failure=f"{UNREADABLE}: {error.cause}")
                else:
                    grid = tiles if isinstance(tiles, GridTiles) else None
                    yield self._examination(source, scores, grid)
                advance(place + 1 - bar.n)

    def row(self, name: str, found: Examination) -> Predictions:
        scores = None if found.failure else found.scores
        assessment = assess_slide(scores, self.slides) if scores else self._no_score
        row = self.decide([name], assessment, [found.failure])
        counts = {"tiles": len(found.verdicts), "tiles_used": int(np.sum(found.verdicts == USED))}
        return replace(
            row, extra={k: [None if row.unreadable[0] else n] for k, n in counts.items()}
        )

    def _examination(
        self, source: SlideSource, scores: TileScores | None, grid: GridTiles | None
    ) -> Examination:
        verdicts = self.slides.gate.verdicts(scores.evidence) if scores else np.zeros(0, str)
        failure = why_no_score(verdicts, self.tiling.min_tiles)
        if grid is None:
            return Examination(source, scores, verdicts, None, failure)
        if failure and max(grid.slide.size) < 2 * grid.side:
            failure += "; if this is a patch, group it with `predict --patches` or `--slides`"
        corners = grid.corners[scores.indices if scores else []]
        boxes = np.hstack([corners, np.full_like(corners, grid.side)])
        return Examination(source, scores, verdicts, boxes, failure)

    @cached_property
    def _no_score(self) -> Assessment:
        return no_score(self.predictor)


def _shifted(transform: Transform, place: int, pixels: Tensor) -> Tensor:
    return transform(pixels, range(place, place + 1))
