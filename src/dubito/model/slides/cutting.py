"""Slides as a model's settings see them: a data set of slides, and each one's tiles."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dubito.data.cases import Dataset
from dubito.data.patches import group_patches, holds_patches, slide_column
from dubito.data.survey import survey
from dubito.decision.voting import Aggregation
from dubito.model.inference import label_indices
from dubito.readers.slides.opening import ResolutionError, open_slide, resolution_of, tile_side
from dubito.readers.slides.pictures import picture_of
from dubito.readers.slides.tiles import GridTiles, Patches, PatchTiles, SlideSource, Tiles
from dubito.storage.tiling import Tiling
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_SURVEYED_SIDE = 512
_IN_PREDICTION = "`dubito predict --mpp MICRONS`"  # other commands stop sooner, in the survey


@contextmanager
def open_tiles(source: SlideSource, tiling: Tiling, mpp: float | None = None) -> Iterator[Tiles]:
    """`mpp` overrides the resolution that the slide states."""
    if isinstance(source, Patches):
        yield PatchTiles(source, tiling.min_tissue)
        return
    with open_slide(source) as slide:
        side = tiling.tile
        if tiling.mpp is not None:
            actual = mpp or resolution_of(slide, tiling.assumed_mpp, _IN_PREDICTION)
            side = tile_side(slide, tiling.tile, tiling.mpp, actual)
        yield GridTiles(slide, side, tiling.tile, tiling.min_tissue)


def refuse_mpp_for_patches(mpp: float | None) -> None:
    if mpp is not None:
        raise DubitoError(
            "Patches are not cut again, so --mpp would change nothing. Leave it out, and give "
            "patches of the size and resolution that the model was trained on."
        )


def survey_slides(
    dataset: Dataset,
    tiling: Tiling,
    classes: Sequence[str],
    aggregation: Aggregation,
    *,
    override: str,
    mpp: float | None = None,
) -> Dataset:
    """A surveyed data set with one case for each slide, from slides or from their patches.

    Unless `mpp` is given, a slide of unknown resolution is an error that names the `override`.
    """
    if holds_patches(dataset, tiling.tile):
        refuse_mpp_for_patches(mpp)
        dataset = _grouped(dataset, tiling, classes, aggregation)
    one_at_a_time = threading.Lock()  # a large flat image takes gigabytes

    def read(source: SlideSource) -> np.ndarray:
        if isinstance(source, Patches):
            return np.asarray(picture_of(source, _SURVEYED_SIDE))
        with one_at_a_time, open_slide(source) as slide:
            try:
                if tiling.mpp is not None and mpp is None:
                    resolution_of(slide, tiling.assumed_mpp, override)
            except ResolutionError as error:  # not a damaged file, to pass over with a warning
                raise DubitoError(f"{error}.") from None
            return np.asarray(slide.thumbnail(_SURVEYED_SIDE))

    return survey(dataset, read=read)


def has_patch_labels(dataset: Dataset) -> bool:
    return any(isinstance(case.source, Patches) and case.source.labels for case in dataset.cases)


def _grouped(
    dataset: Dataset, tiling: Tiling, classes: Sequence[str], aggregation: Aggregation
) -> Dataset:
    label_indices(dataset.cases, classes)
    slides = group_patches(
        dataset,
        slide_column(dataset, tiling.slide_column),
        lambda labels: classes[aggregation.label([classes.index(name) for name in labels])],
    )
    logger.info(f"{len(dataset.cases):,} patches make {len(slides.cases):,} slides.")
    if has_patch_labels(slides):
        logger.warning(
            "Patches of one slide have different labels, so each keeps its own, and the slide's "
            f"label is what the {aggregation.rule} rule makes of them."
        )
    return slides
