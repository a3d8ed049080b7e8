"""A caller's array as a volume, with its frames along the first axis, and a picture as one."""

from collections.abc import Iterator, Sequence

import numpy as np

from dubito.readers import formats
from dubito.readers.images import decode
from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource
from dubito.readers.volumes.volume import PlainVolume, Volume


def has_frames(array: np.ndarray) -> bool:
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] not in (1, 3, 4))


class ArrayVolume(PlainVolume):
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
