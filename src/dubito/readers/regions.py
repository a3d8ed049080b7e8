"""The region of an image that masks and boxes mark, and the square that a model sees of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dubito.readers.masks import foreground, marked_planes
from dubito.readers.sources import ImageSource, NotACaseError, path_of
from dubito.readers.volumes.frames import open_volumes
from dubito.readers.volumes.geometry import AS_STORED, Orientation, standard_orientation
from dubito.readers.volumes.placing import MisplacedError, Shadows, place
from dubito.readers.volumes.volume import PlainVolume, Segmentation, Volume
from dubito.support.errors import UnreadableImageError

USUAL_MARGIN = 0.25  # on each side, as a share of the region's longer side

_LEAST_SIDE = 8  # pixels
_SAME_SHAPE = 0.02  # a flat mask may be of another size, if its sides are in this proportion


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


class Outline(NamedTuple):
    box: Box  # in pixels of an image of `shape`
    shape: tuple[int, ...] | None = None  # None for the image's own
    as_stored: bool = False  # whether it was drawn before the frame was turned

    def in_pixels(self, height: int, width: int, orientation: Orientation) -> Box:
        """On a frame of this size, as it is shown."""
        turn = orientation if self.as_stored else AS_STORED
        if turn.axes[1] < turn.axes[2]:
            left, top, right, bottom = self._scaled(height, width)
        else:
            top, left, bottom, right = self._scaled(width, height)
        if turn.flipped[1]:
            top, bottom = height - bottom, height - top
        if turn.flipped[2]:
            left, right = width - right, width - left
        return Box(left, top, right, bottom)

    def _scaled(self, height: int, width: int) -> Box:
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
    outlines: frozenset[Outline]
    frames: tuple[int, ...]  # those that are marked, or none if it holds for all alike
    orientation: Orientation  # in which its volume is to be read

    def box(self, height: int, width: int) -> Box:
        boxes = np.array([x.in_pixels(height, width, self.orientation) for x in self.outlines])
        return Box(*boxes.min(0)[:2], *boxes.max(0)[2:])

    def square(self, height: int, width: int, margin: float) -> tuple[slice, slice]:
        """Its rows and columns. A square keeps the lesion's shape, and slides to stay inside."""
        left, top, right, bottom = self.box(height, width)
        side = max(round(max(right - left, bottom - top) * (1 + 2 * margin)), _LEAST_SIDE)
        return _span(top, bottom, side, height), _span(left, right, side, width)

    def crop(self, pixels: np.ndarray, margin: float) -> np.ndarray:
        return np.ascontiguousarray(pixels[self.square(len(pixels), pixels.shape[1], margin)])


def unmarked(source: ImageSource | Marked) -> ImageSource:
    return source.source if isinstance(source, Marked) else source


def has_region(source: ImageSource | Marked) -> bool:
    """Whether one was given for it, even if that cannot be used."""
    return isinstance(source, Marked) and bool(source.boxes or source.masks or source.fault)


def region_of(scan: Volume, sources: Sequence[tuple[int | None, ImageSource | Marked]]) -> Region:
    """`sources` are the scan's files, each with its stored plane, or None if it holds them all."""
    flat: dict[Outline, set[int | None]] = {}
    masks: dict[object, tuple[ImageSource, set[int | None]]] = {}  # every slice may name the same
    for plane, mark in ((plane, x) for plane, x in sources if isinstance(x, Marked)):
        if mark.fault:
            raise NoRegionError("image", mark.fault)
        for box in mark.boxes:
            flat.setdefault(Outline(box, None, bool(scan.files)), set()).add(plane)
        for mask in mark.masks:
            masks.setdefault(path_of(mask) or id(mask), (mask, set()))[1].add(plane)
    solid = []
    for mask, planes in masks.values():
        for found in _read_mask(mask, scan):
            if isinstance(found, Outline):
                flat.setdefault(found, set()).update(planes)
            else:
                solid.append(found)
    if not flat and not solid:
        raise NoRegionError(
            "image", "its mask is empty" if masks else "no mask or box is given for it"
        )

    orientation = scan.orientation
    if orientation.axes[0] and any(outline.as_stored for outline in flat):
        orientation = standard_orientation(scan.grid, scan.shape, reslice=False)  # as it was drawn
    outlines, marked = set(flat), {plane for planes in flat.values() for plane in planes}
    for shadows in solid:
        across, down, along = (shadows[axis] for axis in orientation.axes)
        down, along = (
            x[::-1] if y else x for x, y in zip((down, along), orientation.flipped[1:], strict=True)
        )
        outlines.add(_outline(down, along, as_stored=False))
        marked.update(np.flatnonzero(across).tolist())
    is_still = not solid or bool(scan.grid and scan.grid.is_clip)
    if None in marked or (is_still and len(outlines) == 1 and len(marked) == scan.shape[0]):
        marked = set()
    frames = orientation.stored([plane for plane in marked if plane is not None], scan.shape)
    return Region(frozenset(outlines), tuple(sorted(frames)), orientation)


def _read_mask(source: ImageSource, scan: Volume) -> list[Outline | Shadows]:
    try:
        with open_volumes(source) as masks:
            try:
                return [found for mask in foreground(masks) for found in _on_scan(mask, scan)]
            except MisplacedError as error:
                raise NoRegionError("image", str(error)) from None
    except NoRegionError:
        raise
    except NotACaseError as error:  # such as an RT structure set
        cause = "its mask is a kind of DICOM that is not read; save it as NIfTI or DICOM SEG"
        raise NoRegionError(error.name, cause) from None
    except UnreadableImageError as error:
        raise NoRegionError(error.name, f"its mask cannot be read: {error.cause}") from None


def _on_scan(mask: Volume, scan: Volume) -> Iterator[Outline | Shadows]:
    """By position if both have one. Otherwise voxel goes with voxel, or it is a flat picture."""
    if mask.grid and scan.grid:
        _check_position(mask, scan)
        if (shadows := place(marked_planes(mask), mask.grid, scan.grid, scan.shape))[0].any():
            yield shadows
        return
    is_flat = mask.shape[0] == 1 or isinstance(mask, Segmentation)
    if not is_flat and any(a != b for a, b in zip(mask.shape, scan.shape, strict=False)):
        sizes = (" x ".join(map(str, each.shape[::-1])) for each in (mask, scan))
        lacking = "the mask does" if scan.grid else "it does"
        raise MisplacedError(
            "its mask has the shape {}, and it has {}. ".format(*sizes)
            + f"They must be the same, since {lacking} not say where it lies in the patient"
        )
    across, down, along = [], np.zeros(1, bool), np.zeros(1, bool)
    for plane in marked_planes(mask):
        across.append(plane.any())
        down, along = down | plane.any(1), along | plane.any(0)
    if any(across) and is_flat:
        yield _outline(down, along, bool(scan.files) or isinstance(mask, PlainVolume))
    elif any(across):
        yield [np.array(across), down, along]


def _check_position(mask: Volume, scan: Volume) -> None:
    """The identity on an array of the scan's shape may be a position, or a writer's default."""
    assert mask.grid and scan.grid
    if not mask.grid.is_default or mask.shape != scan.shape or scan.grid.is_clip:
        return
    half = (np.array(scan.shape) - 1) / 2
    own, scans = (grid.origins[0] + half @ grid.steps for grid in (mask.grid, scan.grid))
    if not np.allclose(own, scans, atol=0.5):
        raise MisplacedError(
            "its mask does not overlap it as its shape suggests: the mask's affine is the "
            "identity, and the scan's is not the same. Save the mask with the scan's affine"
        )


def _outline(down: np.ndarray, along: np.ndarray, as_stored: bool) -> Outline:
    rows, columns = np.flatnonzero(down).tolist(), np.flatnonzero(along).tolist()
    box = Box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
    return Outline(box, (len(down), len(along)), as_stored)


def _span(start: float, stop: float, side: int, length: int) -> slice:
    first = min(max(round((start + stop - side) / 2), 0), max(length - side, 0))
    return slice(first, first + side)
