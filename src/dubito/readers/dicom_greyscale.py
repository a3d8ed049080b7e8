"""DICOM's greyscale pipeline (PS3.3 C.11): stored values to what a viewer shows."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from dubito.readers import intensity
from dubito.readers.formats import Refusal


def render_greyscale(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    intensity.check_finite(stored)
    padding = _padding(stored, dataset)
    values = _modality_values(stored, dataset)
    shown = _values_of_interest(values, padding, dataset)
    # The INVERSE shape restates MONOCHROME1. It does not undo it.
    monochrome1 = dataset.PhotometricInterpretation == "MONOCHROME1"
    if monochrome1 or dataset.get("PresentationLUTShape") == "INVERSE":
        shown = 1 - shown
    return np.where(padding, 0, shown).astype(np.float32)


def window(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    """The three window functions of C.11.2.1.2 and C.11.2.1.3, onto 0..1."""
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR":
        centre, width = centre - 0.5, width - 1
    elif function != "LINEAR_EXACT":
        raise Refusal(f"DICOM with the unknown window function {function}")
    if width <= 0:
        return (values > centre).astype(np.float64)
    return ((values - centre) / width + 0.5).clip(0, 1)


def look_up(
    values: np.ndarray, descriptor: Sequence[int], data: bytes | Sequence[int], dataset: Dataset
) -> np.ndarray:
    """A lookup table's entries for `values`, held at both ends."""
    count, first = descriptor[0] % 65536 or 65536, descriptor[1]
    if first >= 32768 and (dataset.get("PixelRepresentation") == 1 or values.min() < 0):
        first -= 65536
    entries = _entries(data, count, dataset)
    if len(entries) < count:
        raise Refusal("DICOM whose lookup table is shorter than it declares")
    return entries[(np.rint(values.astype(np.float64)) - first).clip(0, count - 1).astype(np.intp)]


def _entries(data: bytes | Sequence[int], count: int, dataset: Dataset) -> np.ndarray:
    if not isinstance(data, bytes):
        return np.atleast_1d(np.asarray(data, np.float64))
    word = ">u2" if dataset.original_encoding[1] is False else "<u2"
    return np.frombuffer(data, word if len(data) >= 2 * count else "u1").astype(np.float64)


def _padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    ends = [dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")]
    if ends[0] is None:
        return np.zeros(stored.shape, bool)
    signed = stored.dtype.kind == "i"
    bounds = [_sixteen_bit(end, signed) for end in ends if end is not None]
    return (stored >= min(bounds)) & (stored <= max(bounds))


def _sixteen_bit(value: int | bytes, signed: bool) -> int:
    """An element that is US or SS by the pixels' sign, whichever its writer called it."""
    word = value[:2] if isinstance(value, bytes) else (value % 65536).to_bytes(2, "little")
    return int.from_bytes(word, "little", signed=signed)


def _modality_values(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    source = _functional_group(dataset, "PixelValueTransformationSequence")
    if tables := source.get("ModalityLUTSequence"):
        return look_up(stored, tables[0].LUTDescriptor, tables[0].LUTData, dataset)
    slope = _number(source, "RescaleSlope") or 1.0
    return stored.astype(np.float64) * slope + (_number(source, "RescaleIntercept") or 0.0)


def _values_of_interest(values: np.ndarray, padding: np.ndarray, dataset: Dataset) -> np.ndarray:
    source = _functional_group(dataset, "FrameVOILUTSequence")
    if tables := source.get("VOILUTSequence"):
        descriptor, data = tables[0].LUTDescriptor, tables[0].LUTData
        # Some tables hold more bits than they declare.
        brightest = int(_entries(data, descriptor[0] % 65536 or 65536, dataset).max())
        white = 2 ** max(descriptor[2], brightest.bit_length()) - 1
        return look_up(values, descriptor, data, dataset) / white
    centre, width = _number(source, "WindowCenter"), _number(source, "WindowWidth")
    if centre is not None and width is not None and width > 0:
        return window(values, centre, width, source.get("VOILUTFunction") or "LINEAR")
    content = values if padding.all() else values[~padding]
    low, high = float(content.min()), float(content.max())
    if dataset.get("BitsStored") == 8 and low >= 0 and high <= 255:
        low, high = 0, 255  # already made for display, and equal to its export as PNG
    return intensity.stretch(values, low, high)


def _functional_group(dataset: Dataset, name: str) -> Dataset:
    """Where an enhanced image keeps the attributes that others have at the top level."""
    for place in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := dataset.get(place)) and (items := groups[0].get(name)):
            return items[0]
    return dataset


def _number(dataset: Dataset, name: str) -> float | None:
    """An attribute's first value: of several windows, the first is the default."""
    value = dataset.get(name)
    if isinstance(value, Sequence) and not isinstance(value, str):
        value = value[0] if value else None
    if value is None or value == "":
        return None
    if not np.isfinite(number := float(value)):
        raise Refusal(f"DICOM whose {name} is {value}")
    return number
