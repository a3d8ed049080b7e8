"""Display shutters (PS3.3 C.7.6.11 and C.7.6.15), which hide the border of an exposure."""

import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset
from pydicom.pixels import unpack_bits

from dubito.readers.dicom.header import functional_group, number, values

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")


def apply_shutter(pixels: np.ndarray, header: Dataset, frame: int) -> np.ndarray:
    if has_shutter(header, frame):
        source = functional_group(header, "FrameDisplayShutterSequence", frame)
        grey = (number(source, "ShutterPresentationValue") or 0) / 65535
        pixels[behind_shutter(header, frame)] = grey
    return pixels


def has_shutter(header: Dataset, frame: int) -> bool:
    return bool(functional_group(header, "FrameDisplayShutterSequence", frame).get("ShutterShape"))


def behind_shutter(header: Dataset, frame: int) -> np.ndarray:
    """True where any shape hides a pixel. Shutters count rows and columns from 1."""
    source = functional_group(header, "FrameDisplayShutterSequence", frame)
    hidden = np.zeros((header.Rows, header.Columns), bool)
    for shape in values(source, "ShutterShape"):
        opening = _OPENINGS[shape](source, header) if shape in _OPENINGS else None
        # Some writers name a shape and leave its numbers empty or zero, to mean no shutter.
        if opening is not None and opening.sum() > max(hidden.shape):
            hidden |= ~opening
    return hidden


def _rectangle(source: Dataset, header: Dataset) -> np.ndarray:
    left, right, top, bottom = (number(source, f"Shutter{edge}Edge") or 0 for edge in _EDGES)
    row, column = _grid(header)
    return (column >= left) & (column <= right) & (row >= top) & (row <= bottom)


def _circle(source: Dataset, header: Dataset) -> np.ndarray | None:
    centre = values(source, "CenterOfCircularShutter")
    if len(centre) != 2:
        return None
    row, column = _grid(header)
    radius = number(source, "RadiusOfCircularShutter") or 0  # in pixel widths
    return np.hypot((row - centre[0]) * _pixel_height(header), column - centre[1]) <= radius


def _polygon(source: Dataset, header: Dataset) -> np.ndarray | None:
    points = [int(value) - 1 for value in values(source, "VerticesOfThePolygonalShutter")]
    if len(points) < 6 or len(points) % 2:
        return None
    opening = Image.new("1", (header.Columns, header.Rows))
    ImageDraw.Draw(opening).polygon(list(zip(points[1::2], points[::2], strict=True)), 1, 1)
    return np.asarray(opening)


def _bitmap(source: Dataset, header: Dataset) -> np.ndarray | None:
    overlay = header.get((source.get("ShutterOverlayGroup") or 0, 0x3000))
    if overlay is None:
        return None
    bits = np.asarray(unpack_bits(overlay.value))[: header.Rows * header.Columns]
    return bits.reshape(header.Rows, header.Columns) == 0


def _grid(header: Dataset) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(1, header.Rows + 1)[:, None], np.arange(1, header.Columns + 1)


def _pixel_height(header: Dataset) -> float:
    """In pixel widths."""
    for name in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        if len(sides := values(header, name)) == 2 and all(sides):
            return float(sides[0]) / float(sides[1])
    return 1.0


_OPENINGS = {
    "RECTANGULAR": _rectangle,
    "CIRCULAR": _circle,
    "POLYGONAL": _polygon,
    "BITMAP": _bitmap,
}
