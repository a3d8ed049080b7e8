"""Where a volume's voxels lie in the patient, and the one orientation in which all are shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from dubito.readers import formats

Planes = Callable[[Sequence[int]], Iterable[np.ndarray]]  # reads stored planes by their indices

_THICKER = 1.501  # slices over pixels, where the scan had a plane; 1.5 must not hang on rounding
_HELD_PIXELS = 2**24  # at once, where frames cannot be read in the order that they are shown
# Towards which side of the patient the frames, rows and columns run, in each plane.
_PLANES = {"axial": "SPL", "coronal": "PIL", "sagittal": "RIP"}
_OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))


def simple_itk() -> ModuleType:
    with formats.importing("SimpleITK", "pip install --force-reinstall SimpleITK"):
        import SimpleITK

    return SimpleITK


@dataclass(frozen=True)
class Grid:
    """In millimetres, along DICOM's axes: to the patient's left, back and head."""

    origins: np.ndarray  # (planes, 3): the centre of each stored plane's first voxel
    steps: np.ndarray  # (3, 3): to the next plane, row and column
    reference: str = ""  # DICOM's frame of reference
    is_default: bool = False  # the identity, which a writer stores when it is given no position

    @property
    def is_clip(self) -> bool:
        """Whether it is one slice at several times."""
        return len(self.origins) > 1 and bool(np.ptp(self.origins, axis=0).max() < 0.01)

    @property
    def is_regular(self) -> bool:
        """Whether its planes are evenly spaced, with none missing."""
        even = self.origins[0] + np.outer(range(len(self.origins)), self.steps[0])
        return bool(np.abs(self.origins - even).max() < np.linalg.norm(self.steps[0]) / 4)


def grid_of(
    origin: np.ndarray, steps: np.ndarray, planes: int, is_clip: bool, is_default: bool
) -> Grid | None:
    """The grid of an affine, or None if that does not span three dimensions."""
    if not np.isfinite([origin, *steps]).all() or np.linalg.matrix_rank(steps) < 3:
        return None
    places = np.zeros(planes) if is_clip else np.arange(planes)
    return Grid(origin + np.outer(places, steps[0]), steps, is_default=is_default)


class Orientation(NamedTuple):
    """Which stored axes the frames, rows and columns run along, and which of them backwards."""

    axes: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[bool, ...] = (False, False, False)

    def stored(self, indices: Sequence[int], shape: Sequence[int]) -> list[int]:
        """The places of these frames along their stored axis."""
        last = shape[self.axes[0]] - 1
        return [last - index if self.flipped[0] else index for index in indices]

    def frames(
        self, read: Planes, shape: Sequence[int], indices: Sequence[int]
    ) -> Iterator[np.ndarray]:
        across, down, along = self.axes
        places = self.stored(indices, shape)
        for values in _across(read, shape, across, places) if across else read(places):
            turned = values if down < along else values.swapaxes(0, 1)
            yield np.flip(turned, tuple(np.flatnonzero(self.flipped[1:])))


AS_STORED = Orientation()


def standard_orientation(grid: Grid | None, shape: Sequence[int], reslice: bool) -> Orientation:
    """As a radiologist's viewer shows a scan. Thin slices are cut axially, if it may `reslice`."""
    if grid is None:
        return AS_STORED
    spacing = np.linalg.norm(grid.steps, axis=1)
    cosines = (grid.steps.T / spacing).ravel().tolist()
    sides = simple_itk().DICOMOrientImageFilter.GetOrientationFromDirectionCosines(cosines)
    spacing[np.array(shape) == 1] = np.inf
    if not (reslice and grid.is_regular):
        across = sides[0]
    elif spacing.max() > _THICKER * np.median(spacing):
        across = sides[spacing.argmax()]
    else:
        across = "S"
    plane = next(each for each in _PLANES.values() if each[0] in (across, _OPPOSITE[across]))
    axes = [sides.index(side if side in sides else _OPPOSITE[side]) for side in plane]
    flipped = [side not in sides for side in plane]
    return Orientation(tuple(axes), (flipped[0] and not grid.is_clip, *flipped[1:]))


def forwards(read: Callable, indices: Sequence[int], pixels: int) -> Iterator:
    """What `read` gives for each index, in any order, from a source that is slow to go back."""
    if list(indices) == sorted(set(indices)):
        yield from read(indices)
        return
    for batch in _batches(indices, pixels):
        ascending = sorted(set(batch))
        yield from map(dict(zip(ascending, read(ascending), strict=True)).get, batch)


def _across(
    read: Planes, shape: Sequence[int], axis: int, places: Sequence[int]
) -> Iterator[np.ndarray]:
    """Frames that take one line from every stored plane."""
    for batch in _batches(places, shape[0] * shape[3 - axis]):
        lines = (plane.take(batch, axis - 1) for plane in read(range(shape[0])))
        yield from np.moveaxis(np.stack(list(lines)), axis, 0)


def _batches(indices: Sequence[int], pixels: int) -> Iterator[Sequence[int]]:
    size = max(_HELD_PIXELS // pixels, 1)
    return (indices[start : start + size] for start in range(0, len(indices), size))
