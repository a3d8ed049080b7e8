"""What every kind of volume or clip offers, whichever library reads it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from dubito.readers import formats, intensity
from dubito.readers.images import decode
from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource
from dubito.readers.volumes.geometry import AS_STORED, Grid, Orientation

_PROBED = 64


class Volume(ABC):
    shape: tuple[int, ...]  # as stored: planes, and their rows and columns if a header has them
    grid: Grid | None = None
    orientation: Orientation = AS_STORED
    files: Sequence[int] = ()  # of DICOM: which of the source's files holds each stored plane
    may_be_text = False  # whether its pixels could prove it to be a page, and no case
    is_windowed = True  # whether a window that its header states is used

    @property
    def count(self) -> int:
        return self.shape[self.orientation.axes[0]]

    @abstractmethod
    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        """One at a time, as `decode` gives an image, and all on one scale.

        `indices` ascend, or descend if its frames are flipped.
        """

    def may_be_ct(self) -> bool:
        """False only if its header names another modality."""
        return True

    def ct_window(self) -> tuple[float, float] | None:
        """The centre and width that its header states, if it says that it is CT."""
        return None

    def probe(self) -> list[int]:
        """The frames that set the scale, which so does not depend on which are asked for."""
        indices = evenly(self.count, _PROBED)
        return indices[::-1] if self.orientation.flipped[0] else indices  # as they are stored


class PlainVolume(Volume):
    """Values that come with no rule for showing them."""

    is_packed = False  # whether going back to a plane means unpacking the file again

    @abstractmethod
    def planes(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """The stored planes with these indices, in any order."""

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        ends, has_numbers, wanted = None, False, self._values(indices)
        if self.is_packed and not (scale.white or scale.window) and len(indices) <= _PROBED:
            ends, wanted = self._ends_with(indices)
        for values in wanted:
            has_numbers = has_numbers or bool(np.isfinite(values).any())
            values = intensity.finite(values)
            if values.dtype == np.uint8 or scale.white or (scale.window and values.ndim == 2):
                yield scale.apply(values)
            else:
                ends = ends or self._ends_with([])[0]
                yield intensity.stretch(values, *ends)
        if not (has_numbers or any(np.isfinite(x).any() for x in self._values(self.probe()))):
            raise formats.Refusal("all of its values are NaN or infinite")

    def _values(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return self.orientation.frames(self.planes, self.shape, indices)

    def _ends_with(
        self, indices: Sequence[int]
    ) -> tuple[tuple[float, float], Iterator[np.ndarray]]:
        """The values of black and white, and these frames, from one pass over the file."""
        probe, held = self.probe(), []

        def probed() -> Iterator[np.ndarray]:
            both = sorted({*probe, *indices}, reverse=self.orientation.flipped[0])
            for index, values in zip(both, self._values(both), strict=True):
                if index in indices:
                    held.append((indices.index(index), values))
                if index in probe:
                    yield intensity.finite(values)

        low, high = intensity.extremes(probed())
        ends = (0, 1) if intensity.are_fractions(low, high) else (low, high)
        return ends, (values for _, values in sorted(held, key=itemgetter(0)))


class Segmentation(PlainVolume):
    """Planes that each mark one segment on one slice. Slices with nothing on them may have none."""

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        raise formats.NotACaseRefusal("a segmentation mask, not an image to classify")


def evenly(count: int, limit: int) -> list[int]:
    """The middle frame of each of `limit` equal stretches, or every frame if there are no more."""
    taken = min(count, limit)
    return [(2 * stretch + 1) * count // (2 * taken) for stretch in range(taken)]


def has_frames(array: np.ndarray) -> bool:
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] not in (1, 3, 4))


class ArrayVolume(PlainVolume):
    """A caller's array, with its frames along the first axis."""

    def __init__(self, array: np.ndarray) -> None:
        if array.shape[3:] not in ((), (1,), (3,)) or array.dtype.kind not in "uif":
            raise formats.Refusal(
                f"an array of {array.dtype} and shape {array.shape}; give a volume as numbers "
                "of shape (frames, height, width) or (frames, height, width, 3)"
            )
        formats.check_size(array.shape[2], array.shape[1])
        self._array = array[..., 0] if array.shape[3:] == (1,) else array
        self.shape = array.shape[:3]

    def planes(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return (self._array[index] for index in indices)


class Picture(Volume):
    shape = (1,)

    def __init__(self, source: ImageSource) -> None:
        self.source = source

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        yield decode(self.source, scale)
