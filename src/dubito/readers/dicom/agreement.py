"""Finding, from uncompressed pixels, that their header describes them wrongly.

Such a file decodes without an error, into a scrambled picture. Neighbouring pixels of a real
picture are alike, so a header is refused where another reading makes them far more alike.
"""

import numpy as np
from pydicom import Dataset

from dubito.readers.formats import Refusal

_SMALLEST_SIDE = 32  # a smaller picture has too few pixels to judge by
_PAIRS = 4096
_CLEARLY_SMOOTHER = 0.6


def disagreement(detail: str) -> Refusal:
    return Refusal(f"DICOM whose header disagrees with its pixels: {detail}; export it again")


def stored_bits(words: np.ndarray, header: Dataset) -> np.ndarray:
    """The bits of each word that hold its value. The others may hold anything."""
    spare = header.BitsAllocated - (header.get("BitsStored") or header.BitsAllocated)
    if words.dtype.kind == "f" or spare <= 0:
        return words
    lowest = (words << spare) >> spare
    if np.array_equal(lowest, words):  # whatever HighBit says, which is often wrong
        return words
    above = header.BitsAllocated - 1 - (header.get("HighBit") or 0)
    if 0 <= above < spare:
        return (words << above) >> spare
    if _difference(words.ravel(), 1) < _difference(lowest.ravel(), 1):
        raise disagreement(f"they use more than the {header.BitsStored} bits that it states")
    return lowest


def check_layout(stored: np.ndarray, header: Dataset) -> None:
    """Refuse swapped rows and columns, and colour planes mistaken for colour pixels."""
    rows, columns = stored.shape[:2]
    if min(rows, columns) < _SMALLEST_SIDE:
        return
    colour, planes = stored.ndim == 3, header.get("PlanarConfiguration") == 1
    as_written = (np.moveaxis(stored, 2, 0) if colour and planes else stored).ravel()
    step = 3 if colour and not planes else 1
    rivals = {rows * step: "its rows and columns are swapped"}
    if colour:
        rivals[columns * 3 // step] = "its PlanarConfiguration is wrong"
    for line, fault in rivals.items():
        if _is_line_length(as_written, line, stated=columns * step):
            raise disagreement(fault)


def _is_line_length(values: np.ndarray, line: int, stated: int) -> bool:
    """Values one line apart are neighbours, and so closer than those at other distances.

    A repeating pattern can favour a wrong length over the stated one, but not over all the others.
    """
    others = (stated, line * 5 // 4, *range(line // 4, line * 3 // 4))
    difference = _difference(values, line)
    return all(difference < _CLEARLY_SMOOTHER * _difference(values, lag) for lag in others)


def _difference(values: np.ndarray, lag: int) -> float:
    if len(values) <= lag:
        return 0.0
    places = np.random.default_rng(0).integers(len(values) - lag, size=_PAIRS)
    return float(np.abs(values[places].astype(np.float64) - values[places + lag]).mean())
