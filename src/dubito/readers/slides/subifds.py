"""A pyramid's smaller levels where OME-TIFF keeps them: in SubIFDs, which OpenSlide passes over."""

import io
import itertools
import math
from pathlib import Path

import tifffile
from PIL import Image, TiffImagePlugin

from dubito.readers.slides.slide import Size

_STRIP_OFFSETS, _STRIP_BYTES, _WIDTH, _HEIGHT = 273, 279, 256, 257
# Depth, compression, colour space, samples, predictor, alpha, JPEG tables and subsampling.
_ENCODING_TAGS = (258, 259, 262, 277, 317, 338, 347, 530)


class Level:
    def __init__(self, path: str, page: tifffile.TiffPage, shrink: float) -> None:
        self.shrink = shrink
        self._path, self._size = Path(path), (page.imagewidth, page.imagelength)
        self._tile = page.chunks[1], page.chunks[0]
        self._tiled = page.is_tiled
        self._segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        self._encoding = {tag: page.tags[tag].value for tag in _ENCODING_TAGS if tag in page.tags}

    def read(self, corner: tuple[int, int], extent: Size) -> Image.Image:
        """As OpenSlide does: RGBA, from a corner in the pixels of the largest level."""
        left, top = (round(place / self.shrink) for place in corner)
        (width, height), (tile_width, tile_height) = self._size, self._tile
        right, bottom = min(left + extent[0], width), min(top + extent[1], height)
        region = Image.new("RGBA", (max(right - left, 0), max(bottom - top, 0)))
        rows = range(max(top, 0) // tile_height, math.ceil(bottom / tile_height))
        columns = range(max(left, 0) // tile_width, math.ceil(right / tile_width))
        with self._path.open("rb") as file:
            for row, column in itertools.product(rows, columns):
                offset, length = self._segments[row * math.ceil(width / tile_width) + column]
                if length:
                    file.seek(offset)
                    x, y = column * tile_width, row * tile_height
                    lines = tile_height if self._tiled else min(tile_height, height - y)
                    region.paste(self._decode(file.read(length), lines), (x - left, y - top))
        return region.crop((0, 0, *extent))

    def _decode(self, segment: bytes, lines: int) -> Image.Image:
        """Wrapped as a TIFF of its own for Pillow, since tifffile alone has no JPEG or LZW."""
        tags = TiffImagePlugin.ImageFileDirectory_v2()
        layout = {_WIDTH: self._tile[0], _HEIGHT: lines, _STRIP_BYTES: len(segment)}
        tags.update(self._encoding | layout | {_STRIP_OFFSETS: 0})  # Pillow adds the tags' length
        tags.save(file := io.BytesIO())
        file.write(segment)
        return Image.open(file, formats=["TIFF"]).convert("RGBA")


def smaller_levels(path: str, first: tifffile.TiffPage) -> list[Level]:
    """Those that show the whole of the `first` page, as a label or a mask does not."""
    levels = []
    for page in first.pages or ():
        shrink = first.imagewidth / page.imagewidth
        in_proportion = abs(first.imagelength / shrink - page.imagelength) <= 2
        alike = page.bitspersample == 8 and page.samplesperpixel == first.samplesperpixel
        if shrink > 1 and in_proportion and alike and page.axes in ("YX", "YXS"):
            levels.append(Level(path, page, shrink))
    return levels
