"""DICOM's lookup tables: the modality table, the VOI table and palettes."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from dubito.readers.formats import Refusal

Data = bytes | Sequence[int]


def look_up(
    values: np.ndarray, descriptor: Sequence[int], data: Data, header: Dataset, signed: bool
) -> np.ndarray:
    """A table's entries for `values`, held at both ends. `signed`: whether any could be below 0."""
    first = descriptor[1]
    if signed and first >= 32768:
        first -= 65536
    elif not signed and header.original_encoding[0]:  # with implicit VR, its sign was a guess
        first %= 65536
    table = entries(descriptor, data, header)
    places = np.rint(values.astype(np.float64)) - first
    return table[places.clip(0, len(table) - 1).astype(np.intp)]


def entries(descriptor: Sequence[int], data: Data, header: Dataset) -> np.ndarray:
    count = descriptor[0] % 65536 or 65536
    if isinstance(data, bytes):
        word = ">u2" if header.original_encoding[1] is False else "<u2"
        table = np.frombuffer(data, word if len(data) >= 2 * count else "u1").astype(np.float64)
    else:
        table = np.atleast_1d(np.asarray(data, np.float64))
    if len(table) < count:
        raise Refusal("DICOM whose lookup table is shorter than it declares")
    return table[:count]
