"""The region of an image that a mask or a box marks, and the square that a model sees of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dubito.readers.images import ImageSource
from dubito.readers.intensity import PER_FILE
from dubito.readers.volumes.frames import open_volume
from dubito.support.errors import UnreadableImageError

USUAL_MARGIN = 0.25  # on each side, as a share of the region's longer side

_LEAST_SIDE = 8  # pixels
_SAME_SHAPE = 0.02  # a mask may be of another size, if its sides are in this proportion


class NoRegionError(UnreadableImageError):
    """The image is sound, but nothing says where in it to look."""


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Marked:
    """An image, volume or clip with its region, which is the union of its boxes and masks.

    A slice of a series may have neither, where other slices do.
    """

    source: ImageSource
    boxes: tuple[Box, ...] = ()  # in pixels, or in shares of the sides if one lies within 0..1
    masks: tuple[ImageSource, ...] = ()
    fault: str | None = None  # why a region that was given cannot be used


@dataclass(frozen=True)
class Outline:
    box: Box  # in pixels of an image of `shape`
    shape: tuple[int, ...] | None = None  # None for the image's own
    frames: tuple[int, ...] = ()  # those that a mask of several frames marks
    depth: int = 1  # the mask's frames

    def in_pixels(self, height: int, width: int) -> Box:
        if self.shape is None:
            down, across = (height, width) if max(self.box) <= 1 else (1, 1)
        else:
            down, across = height / self.shape[0], width / self.shape[1]  # type: ignore[assignment]
            if abs(down / across - 1) > _SAME_SHAPE:
                sizes = f"{self.shape[1]} x {self.shape[0]} pixels, and it is {width} x {height}"
                raise NoRegionError("image", f"its mask is {sizes}")
        left, top, right, bottom = self.box
        box = Box(left * across, top * down, right * across, bottom * down)
        if box.left >= width or box.top >= height or box.right <= 0 or box.bottom <= 0:
            raise NoRegionError("image", f"its box lies outside its {width} x {height} pixels")
        return box


@dataclass(frozen=True)
class Region:
    outlines: tuple[Outline, ...]
    frames: tuple[int, ...]  # empty for all
    depth: int

    def crop(self, pixels: np.ndarray, margin: float) -> np.ndarray:
        """A square, so that the lesion keeps its shape. It slides inwards to stay on the image."""
        height, width = pixels.shape[:2]
        boxes = np.array([each.in_pixels(height, width) for each in self.outlines])
        (left, top), (right, bottom) = boxes.min(0)[:2], boxes.max(0)[2:]
        side = max(round(max(right - left, bottom - top) * (1 + 2 * margin)), _LEAST_SIDE)
        rows, columns = _span(top, bottom, side, height), _span(left, right, side, width)
        return np.ascontiguousarray(pixels[rows, columns])


def unmarked(source: ImageSource | Marked) -> ImageSource:
    return source.source if isinstance(source, Marked) else source


def region_of(*sources: ImageSource | Marked) -> Region:
    """The region of one source, or of the slices of a series in their order."""
    marks = [each if isinstance(each, Marked) else Marked(each) for each in sources]
    if fault := next((mark.fault for mark in marks if mark.fault), None):
        raise NoRegionError("image", fault)
    outlines, frames = [], set[int]()
    for index, mark in enumerate(marks):
        for outline in [*map(Outline, mark.boxes), *map(_outline, mark.masks)]:
            outlines.append(outline)
            frames.update(outline.frames or ([index] if len(marks) > 1 else []))
    if not outlines:
        raise NoRegionError("image", "no mask or box is given for it")
    return Region(tuple(outlines), tuple(sorted(frames)), max(each.depth for each in outlines))


def _outline(source: ImageSource) -> Outline:
    try:
        with open_volume(source) as mask:
            return _bounds(mask.frames(range(mask.count), PER_FILE), mask.count)
    except NoRegionError:
        raise
    except UnreadableImageError as error:
        raise NoRegionError(error.name, f"its mask cannot be read: {error.cause}") from None


def _bounds(frames: Iterable[np.ndarray], depth: int) -> Outline:
    anywhere = np.zeros((1, 1), bool)
    marked: list[int] = []
    for index, frame in enumerate(frames):
        values = np.atleast_3d(frame).max(-1)
        # A mask of 0 and 1 counts as one of 0 and 255 does, but JPEG's ringing does not.
        inside = values > values.max() / 8
        anywhere, marked = anywhere | inside, marked + [index] * bool(inside.any())
    if not marked:
        raise NoRegionError("image", "its mask is empty")
    rows, columns = np.flatnonzero(anywhere.any(1)), np.flatnonzero(anywhere.any(0))
    box = Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
    return Outline(box, anywhere.shape, tuple(marked) if depth > 1 else (), depth)


def _span(start: float, stop: float, side: int, length: int) -> slice:
    first = min(max(round((start + stop - side) / 2), 0), max(length - side, 0))
    return slice(first, first + side)
