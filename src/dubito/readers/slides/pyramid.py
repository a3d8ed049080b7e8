"""Scanners' own formats and tiled TIFF, read a region at a time through OpenSlide."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import openslide
from PIL import Image

from dubito.readers.slides.slide import Box, Size, Slide, resized
from dubito.readers.slides.subifds import Level
from dubito.support.errors import UnreadableImageError

_LONGEST_READ = 2048  # pixels, so that a slide with no small level still fits in memory
_LEVEL_TOLERANCE = 1.01  # levels are a hair off their nominal 4, 16 and so on


class Pyramid(Slide):
    """Coordinates start at the corner of the scanned area, as they do in QuPath."""

    def __init__(self, path: str, levels: Sequence[Level] = ()) -> None:
        """`levels` are those that OpenSlide does not find."""
        self.name, self.mpp = path, None
        try:
            self._file = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise self._damaged(error) from error
        stated, (width, height) = self._file.properties, self._file.dimensions
        self._origin = [int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self.size = (
            int(stated.get("openslide.bounds-width", width)),
            int(stated.get("openslide.bounds-height", height)),
        )
        self._levels: dict[float, Callable[[tuple[int, int], Size], Image.Image]] = {
            level.shrink: level.read for level in levels
        }
        for index, shrink in enumerate(self._file.level_downsamples):
            self._levels[shrink] = partial(self._read, index)
        with suppress(KeyError, ValueError):
            self.mpp = float(stated["openslide.mpp-x"]), float(stated["openslide.mpp-y"])

    def region(self, box: Box, size: Size, unscanned: str = "white") -> Image.Image:
        left, top, right, bottom = box
        shrink = (right - left) / size[0] * _LEVEL_TOLERANCE
        scale = max((each for each in self._levels if each <= shrink), default=min(self._levels))
        extent = max(round((right - left) / scale), 1), max(round((bottom - top) / scale), 1)
        if max(extent) > _LONGEST_READ and max(size) > 1:
            return self._in_halves(box, size, unscanned)
        corner = left + self._origin[0], top + self._origin[1]
        try:
            scanned = self._levels[scale](corner, extent)
        except (openslide.OpenSlideError, OSError, IndexError, ValueError) as error:
            raise self._damaged(error) from error
        opaque = Image.new("RGB", extent, unscanned)
        opaque.paste(scanned, mask=scanned)
        return resized(opaque, size)

    def close(self) -> None:
        self._file.close()

    def _read(self, level: int, corner: tuple[int, int], extent: Size) -> Image.Image:
        return self._file.read_region(corner, level, extent)

    def _in_halves(self, box: Box, size: Size, unscanned: str) -> Image.Image:
        (left, top, right, bottom), (width, height) = box, size
        whole = Image.new("RGB", size)
        if width >= height:
            x = width // 2
            cut = left + round((right - left) * x / width)
            whole.paste(self.region((left, top, cut, bottom), (x, height), unscanned))
            rest = self.region((cut, top, right, bottom), (width - x, height), unscanned)
            whole.paste(rest, (x, 0))
        else:
            y = height // 2
            cut = top + round((bottom - top) * y / height)
            whole.paste(self.region((left, top, right, cut), (width, y), unscanned))
            rest = self.region((left, cut, right, bottom), (width, height - y), unscanned)
            whole.paste(rest, (0, y))
        return whole

    def _damaged(self, error: Exception) -> UnreadableImageError:
        return UnreadableImageError(self.name, f"a damaged or truncated slide ({error})")
