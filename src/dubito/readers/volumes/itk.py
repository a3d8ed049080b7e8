"""NRRD and MetaImage files, which SimpleITK reads whole."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from dubito.readers import formats
from dubito.readers.volumes.geometry import Grid, grid_of, simple_itk, standard_orientation
from dubito.readers.volumes.volume import PlainVolume, Volume

MAX_BYTES = 2**30
_LONGEST_HEADER = 2**22
_READERS = {"nrrd": "NrrdImageIO", "metaimage": "MetaImageIO"}
_HEADER_ENDS = {"nrrd": rb"\n\r?\n", "metaimage": rb"\n\s*ElementDataFile.*\n"}
_DATA_FILE = re.compile(rb"(?i)(?:[\r\n]\s*data ?file|ElementDataFile)[^:=]*[:=\s]+([^\r\n]*)")
_PLACED = re.compile(rb"(?im)^\s*(space directions|TransformMatrix|Orientation|Rotation|Offset)")


@contextmanager
def itk_volumes(file: BinaryIO, path: Path | None, kind: str) -> Iterator[list[Volume]]:
    with ExitStack() as stack:
        if path is None:
            path = Path(stack.enter_context(TemporaryDirectory(prefix="dubito-")), "volume")
            path.write_bytes(file.read())
            file.seek(0)
        header = _header(file, kind)
        _check_data_file(header, path.parent)
        reader = simple_itk().ImageFileReader()
        reader.SetImageIO(_READERS[kind])
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
            yield _volumes(reader, bool(_PLACED.search(header)))
        except RuntimeError:  # whose text is ITK's source files and addresses
            raise formats.Refusal("damaged or truncated: SimpleITK cannot read it") from None


def _volumes(reader: Any, is_placed: bool) -> list[Volume]:
    sitk, components = simple_itk(), reader.GetNumberOfComponents()
    columns, rows, depth, *further = reader.GetSize() + (1,) * 2
    formats.check_size(columns, rows)
    sample = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID()))
    if sample.dtype.kind == "c":
        raise formats.Refusal("a volume of complex numbers; save its magnitude")
    if math.prod(reader.GetSize()) * components * sample.itemsize > MAX_BYTES:
        raise formats.Refusal(f"too large: over the limit of {MAX_BYTES:,} bytes; save it as NIfTI")
    total = depth * math.prod(further)
    planes = depth if depth > 1 else total
    formats.check_frames(total and total // planes * components)
    is_colour = components == 3 and sample.dtype == np.uint8
    image = cache(reader.Execute)

    def plane(start: int, channel: int | slice, index: int) -> np.ndarray:
        values = sitk.GetArrayViewFromImage(image()).reshape(total, rows, columns, components)
        return values[start + index, ..., channel].copy()  # a view would not keep its image alive

    grid = _grid(reader, planes, is_clip=depth == 1) if is_placed else None
    channels: Sequence[int | slice] = [slice(None)] if is_colour else range(components)
    return [
        _Itk(plane, (start, channel), (planes, rows, columns), grid)
        for start in range(0, total, planes)
        for channel in channels
    ]


class _Itk(PlainVolume):
    def __init__(
        self, plane: Callable, which: tuple, shape: tuple[int, ...], grid: Grid | None
    ) -> None:
        self._plane, self._which, self.shape, self.grid = plane, which, shape, grid
        self.orientation = standard_orientation(grid, shape, reslice=True)

    def planes(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return (self._plane(*self._which, index) for index in indices)


def _grid(reader: Any, planes: int, is_clip: bool) -> Grid | None:
    dimensions = reader.GetDimension()
    known, affine = min(dimensions, 3), np.eye(4)[:3]
    steps = np.reshape(reader.GetDirection(), (dimensions, dimensions)) * reader.GetSpacing()
    affine[:known, :known], affine[:known, 3] = steps[:known, :known], reader.GetOrigin()[:known]
    is_default = np.array_equal(affine, np.eye(4)[:3])
    return grid_of(affine[:, 3], affine[:, 2::-1].T, planes, is_clip, is_default)


def _header(file: BinaryIO, kind: str) -> bytes:
    head = file.read(_LONGEST_HEADER)
    if end := re.search(_HEADER_ENDS[kind], head):
        return head[: end.end()]
    if len(head) == _LONGEST_HEADER:
        raise formats.Refusal("damaged: its header has no end")
    return head


def _check_data_file(header: bytes, folder: Path) -> None:
    """A header may name any file as its pixels, and an uploaded one must not read the server's."""
    for match in _DATA_FILE.finditer(header):
        name = match[1].decode(errors="replace").strip().removeprefix("./")
        if name.upper() != "LOCAL" and not (Path(name).name == name and (folder / name).is_file()):
            raise formats.Refusal(f"a header whose pixels are in '{name}', which is not beside it")
