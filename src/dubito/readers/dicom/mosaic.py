"""Siemens mosaics, which hold a volume's slices as the tiles of one picture."""

import math
import warnings

import numpy as np
from pydicom import Dataset

from dubito.readers import formats
from dubito.readers.dicom.header import values

_COUNT = 0x0019100A
_CSA_HEADER = 0x00291010
TAGS = ("ImageType", "AcquisitionMatrix", 0x00190010, _COUNT, 0x00290010, _CSA_HEADER)


def is_mosaic(header: Dataset) -> bool:
    return "MOSAIC" in values(header, "ImageType")


def layout(header: Dataset) -> tuple[int, int, np.ndarray | None]:
    """The number of slices, the tiles in a row, and the direction of the slices if it is stated."""
    count, normal = _from_csa_header(header) if _CSA_HEADER in header else (None, None)
    if not count and _COUNT in header:
        stated = header[_COUNT].value
        count = int.from_bytes(stated, "little") if isinstance(stated, bytes) else stated
    if not count and (side := max(values(header, "AcquisitionMatrix"), default=0)):
        count = (max(header.Rows, header.Columns) // side) ** 2
    across = math.ceil(math.sqrt(count or 0))
    if not count or header.Rows % across or header.Columns % across:
        raise formats.Refusal(
            "a mosaic that does not say how many slices it holds; convert the scanner's own "
            "files to NIfTI"
        )
    formats.check_frames(count)
    return count, across, normal


def tile(pixels: np.ndarray, index: int, size: tuple[int, int]) -> np.ndarray:
    row, column = divmod(index, pixels.shape[1] // size[1])
    return pixels[row * size[0] : (row + 1) * size[0], column * size[1] : (column + 1) * size[1]]


def _from_csa_header(header: Dataset) -> tuple[int | None, np.ndarray | None]:
    with formats.importing("nibabel", "pip install '.[volumes]'"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it calls all of its DICOM readers experimental
        from nibabel.nicom import csareader

    csa = csareader.get_csa_header(header)
    return (csareader.get_n_mosaic(csa), csareader.get_slice_normal(csa)) if csa else (None, None)
