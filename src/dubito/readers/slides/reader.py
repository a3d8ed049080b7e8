"""The reader of models that cut slides into tiles."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from PIL import Image

from dubito.readers.files import content_kind
from dubito.readers.parts import Parts, Reader
from dubito.readers.slides.opening import ResolutionError, open_slide, resolution_of, tile_side
from dubito.readers.slides.tiles import GridTiles, Patches, PatchTiles, SlideSource
from dubito.readers.sources import ImageSource
from dubito.support.errors import DubitoError, UnreadableImageError

_SURVEYED_SIDE = 512
_SAMPLED = 3
_SMALLEST_PATCH = 4
one_at_a_time = threading.Lock()  # a large flat image takes gigabytes


@dataclass(frozen=True)
class SlideReader(Reader):
    noun: ClassVar[str] = "slide"
    has_parts: ClassVar[bool] = True

    tile: int
    min_tissue: float
    mpp: float | None = None  # to cut tiles at; None keeps each slide's own
    assumed_mpp: float | None = None  # for slides that state none
    true_mpp: float | None = None  # whatever they state

    @contextmanager
    def open(self, source: SlideSource) -> Iterator[Parts]:
        if isinstance(source, Patches):
            yield PatchTiles(source, self.min_tissue)
            return
        with open_slide(source) as slide:
            side = self.tile
            if self.mpp is not None:
                remedy = "`dubito predict --mpp MICRONS`"  # other commands stop in the survey
                actual = self.true_mpp or resolution_of(slide, self.assumed_mpp, remedy)
                side = tile_side(slide, self.tile, self.mpp, actual)
            yield GridTiles(slide, side, self.tile, self.min_tissue)

    def picture(self, source: SlideSource, longest: int) -> np.ndarray:
        return np.asarray(picture_of(source, longest))

    def sample(self, source: SlideSource, training: bool) -> np.ndarray:
        """A slide of unknown resolution stops the survey: it is not a damaged file to pass over."""
        if isinstance(source, Patches) or self.mpp is None or self.true_mpp:
            return self.picture(source, _SURVEYED_SIDE)
        remedy = "`--mpp MICRONS`, which then holds for every slide"
        if training:
            remedy = "`--set tiling.assumed_mpp=MICRONS`"
        with one_at_a_time, open_slide(source) as slide:
            try:
                resolution_of(slide, self.assumed_mpp, remedy)
            except ResolutionError as error:
                raise DubitoError(f"{error}.") from None
            return np.asarray(slide.thumbnail(_SURVEYED_SIDE))

    def at_resolution(self, mpp: float | None) -> Self:
        if mpp is None:
            return self
        if self.mpp is None:
            raise DubitoError(
                "This model cuts tiles at each slide's own resolution, so --mpp would change "
                "nothing. Leave it out, or train with --mpp."
            )
        if not (math.isfinite(mpp) and mpp > 0):
            raise DubitoError(f"--mpp takes microns per pixel, such as 0.25, not {mpp:g}.")
        return replace(self, true_mpp=mpp)

    def joined(self, names: Sequence[str], sources: Sequence[ImageSource]) -> Patches:
        self._refuse_resolution()
        return Patches(tuple(names), tuple(sources))

    def holds_parts(self, sources: Sequence[ImageSource]) -> bool:
        """They are patches if a few from across the set are all too small to be cut in two."""
        sides = []
        for source in sources[:: max(len(sources) // _SAMPLED, 1)]:
            with suppress(UnreadableImageError), open_slide(source) as slide:
                sides.append(max(slide.size))
                if sides[-1] >= 2 * self.tile:
                    return False
        if sides:
            self._refuse_resolution()
        return bool(sides)

    def is_self_contained(self, file: Path) -> bool:
        return content_kind(file) is not None  # some slide formats are an index of other files

    def _refuse_resolution(self) -> None:
        if self.true_mpp is not None:
            raise DubitoError(
                "Patches are not cut again, so --mpp would change nothing. Leave it out, and give "
                "patches of the size and resolution that the model was trained on."
            )


def picture_of(source: SlideSource, longest: int) -> Image.Image:
    """A thumbnail, or a mosaic of patches that does not depend on their names or order."""
    if not isinstance(source, Patches):
        with one_at_a_time, open_slide(source) as slide:
            return slide.thumbnail(longest)
    across = math.ceil(math.sqrt(len(source.names)))
    side = max(longest // across, _SMALLEST_PATCH)
    small = [source.image(index).resize((side, side)) for index in range(len(source.names))]
    mosaic = Image.new("RGB", (across * side, across * side), "white")
    for place, patch in enumerate(sorted(small, key=Image.Image.tobytes)):
        mosaic.paste(patch, (place % across * side, place // across * side))
    return mosaic
