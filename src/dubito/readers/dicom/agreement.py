"""Finding, from uncompressed pixels, that their header describes them wrongly.

Such a file decodes without an error, into a scrambled picture.
"""

import numpy as np
from pydicom import Dataset

from dubito.readers.formats import Refusal
from dubito.readers.lines import SMALLEST_SIDE, difference, is_line_length


def disagreement(detail: str) -> Refusal:
    return Refusal(f"DICOM whose header disagrees with its pixels: {detail}; export it again")


def stored_bits(words: np.ndarray, header: Dataset) -> np.ndarray:
    """The bits of each word that hold its value. The others may hold anything."""
    spare = header.BitsAllocated - (header.get("BitsStored") or header.BitsAllocated)
    if words.dtype.kind == "f" or spare <= 0:
        return words
    ends = np.array([words.min(), words.max()])
    if np.array_equal((ends << spare) >> spare, ends):  # whatever HighBit says, often wrongly
        return words
    lowest = (words << spare) >> spare
    above = header.BitsAllocated - 1 - (header.get("HighBit") or 0)
    if 0 <= above < spare:
        return (words << above) >> spare
    if difference(words.ravel(), 1) < difference(lowest.ravel(), 1):
        raise disagreement(f"they use more than the {header.BitsStored} bits that it states")
    return lowest


def check_layout(stored: np.ndarray, header: Dataset) -> None:
    """Refuse swapped rows and columns, and colour planes mistaken for colour pixels."""
    rows, columns = stored.shape[:2]
    if min(rows, columns) < SMALLEST_SIDE:
        return
    colour, planes = stored.ndim == 3, header.get("PlanarConfiguration") == 1
    as_written = (np.moveaxis(stored, 2, 0) if colour and planes else stored).ravel()
    step = 3 if colour and not planes else 1
    rivals = {rows * step: "its rows and columns are swapped"}
    if colour:
        rivals[columns * 3 // step] = "its PlanarConfiguration is wrong"
    for line, fault in rivals.items():
        if is_line_length(as_written, line, stated=columns * step):
            raise disagreement(fault)
