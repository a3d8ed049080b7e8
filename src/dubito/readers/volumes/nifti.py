"""NIfTI and Analyze files, read a plane at a time.

By nibabel, since SimpleITK refuses NIfTI-2 and tilted gantries, and overlooks a truncated file.
"""

import gzip
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from dubito.readers import formats
from dubito.readers.volumes.geometry import Grid, forwards, grid_of, standard_orientation
from dubito.readers.volumes.volume import PlainVolume, Volume

with formats.importing("nibabel", "pip install '.[volumes]'"):
    import nibabel

MAX_VOXELS = 2_000_000_000
_HELD_VOXELS = 2**24
_TO_DICOM_AXES = np.diag([-1.0, -1, 1, 1])


def nifti_volumes(file: BinaryIO, path: Path | None) -> list[Volume]:
    """One for each step along the further axes. A single slice that changes over time is a clip."""
    packed = file.read(2) == formats.GZIP
    image = _open(file, path, packed)
    columns, rows, depth, *further = image.shape + (1,) * 2
    formats.check_size(columns, rows)
    if math.prod(image.shape) > MAX_VOXELS:
        raise formats.Refusal(f"too large: over the limit of {MAX_VOXELS:,} voxels; crop it")
    if image.get_data_dtype().kind == "c":
        raise formats.Refusal("a volume of complex numbers; save its magnitude")
    total = depth * math.prod(further)
    planes = depth if depth > 1 else total
    formats.check_frames(total and total // planes)
    data = image.dataobj.reshape((columns, rows, total))

    # Each volume is read twice, and gzip can go back only by starting again from the first.
    @lru_cache(1)
    def whole(start: int) -> np.ndarray:
        return data[:, :, start : start + planes]

    def plane(start: int, index: int) -> np.ndarray:
        if planes < total and planes * rows * columns <= _HELD_VOXELS:
            return whole(start)[:, :, index].T
        return data[:, :, start + index].T

    shape, grid = (planes, rows, columns), _grid(image, planes, is_clip=depth == 1)
    return [_Nifti(plane, start, shape, grid, packed) for start in range(0, total, planes)]


class _Nifti(PlainVolume):
    def __init__(
        self, plane: Callable, start: int, shape: tuple[int, ...], grid: Grid | None, packed: bool
    ) -> None:
        self._plane, self._start, self._is_whole = plane, start, False
        self.shape, self.grid, self.is_packed = shape, grid, packed
        self.orientation = standard_orientation(grid, shape, reslice=True)

    def planes(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return forwards(self._ascending, indices, self.shape[1] * self.shape[2])

    def _ascending(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for index in indices:
            plane = self._plane(self._start, index)
            yield structured_to_unstructured(plane)[..., :3] if plane.dtype.names else plane
        if not self._is_whole and indices[-1] < self.shape[0] - 1:
            self._plane(self._start, self.shape[0] - 1)  # which a truncated file lacks
        self._is_whole = True


def _open(file: BinaryIO, path: Path | None, packed: bool) -> Any:
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if packed else file
    head = stream.read(348)
    stream.seek(0)
    if head[4:7] == b"n+2":
        return nibabel.Nifti2Image.from_stream(stream)  # type: ignore[arg-type]
    if head[344:347] == b"n+1":
        return nibabel.Nifti1Image.from_stream(stream)  # type: ignore[arg-type]
    if path is None or not formats.other_half(path).is_file():
        raise formats.Refusal("a header whose pixels are in an .img file, which is not beside it")
    return nibabel.load(path, mmap=False, keep_file_open=True)


def _grid(image: Any, planes: int, is_clip: bool) -> Grid | None:
    if not (image.header.get("sform_code") or image.header.get("qform_code")):
        return None
    affine = (_TO_DICOM_AXES @ image.affine)[:3]
    is_default = np.array_equal(np.abs(image.affine), np.eye(4))
    return grid_of(affine[:, 3], affine[:, 2::-1].T, planes, is_clip, is_default)
