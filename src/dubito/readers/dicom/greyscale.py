"""DICOM's greyscale pipeline (PS3.3 C.11): stored values to what a viewer shows."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from pydicom import Dataset, uid

from dubito.readers import intensity
from dubito.readers.blocks import block_means, block_side
from dubito.readers.dicom.file import Frame
from dubito.readers.dicom.header import functional_group, number, sop_class
from dubito.readers.dicom.lookup import entries, look_up
from dubito.readers.dicom.shutters import behind_shutter
from dubito.readers.formats import Refusal

Contrast = Callable[[np.ndarray], np.ndarray]  # from the modality's values to 0..1

_ROWS_AT_ONCE = 16  # NumPy widens their values to 64 bits, which should stay in the core's cache

# Their modality table leads back to X-ray intensity, for subtraction. It is not for display.
_ANGIOGRAMS = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    "1.2.840.10008.5.1.4.1.1.12.3",  # bi-plane, retired
)


def is_grey(frame: Frame) -> bool:
    return frame.colour_space in ("MONOCHROME1", "MONOCHROME2") and frame.stored.ndim == 2


def render_greyscale(frame: Frame, contrast: Contrast, least_side: int | None = None) -> np.ndarray:
    """A large frame has more pixels than possible values, so each value is rendered only once.

    With `least_side` it may be averaged in blocks meanwhile, and is then never held whole as float.
    """
    stored, count = frame.stored, 256**frame.stored.itemsize
    if stored.dtype.kind == "f" or not stored.dtype.isnative or stored.size < 2 * count:
        return _render_values(frame, contrast)
    table = _render_values(frame._replace(stored=np.arange(count).astype(stored.dtype)), contrast)
    places = stored.view(f"u{stored.itemsize}")
    look = partial(table.take, mode="wrap")  # which spares a check and a buffer
    if least_side and (side := block_side(stored, least_side)) > 1:
        return block_means(places, side, look)
    shown = np.empty(stored.shape, np.float32)
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        look(places[rows], out=shown[rows])
    return shown


def _render_values(frame: Frame, contrast: Contrast) -> np.ndarray:
    shown = contrast(modality_values(frame))
    # The INVERSE shape restates MONOCHROME1. It does not undo it.
    if frame.colour_space == "MONOCHROME1" or frame.header.get("PresentationLUTShape") == "INVERSE":
        shown = 1 - shown
    return np.where(_padding(frame), 0, shown).astype(np.float32)


def choose_contrast(
    headers: Sequence[tuple[Dataset, int]],
    visible: Iterable[np.ndarray],
    scale: intensity.Scale,
    windowed: bool = True,
) -> Contrast:
    """One contrast for all frames. Their `visible` values are read only if `headers` state none."""
    header, middle = headers[len(headers) // 2]
    transform = _modality_transform(header, middle)
    shallow = header.get("BitsStored") == 8
    if scale.window and not (shallow and _rescale(transform) == (1, 0)):
        return scale.windowed
    sources = [functional_group(each, "FrameVOILUTSequence", frame) for each, frame in headers]
    source = sources[len(sources) // 2]
    if windowed and (tables := source.get("VOILUTSequence")):
        return partial(_through_table, tables[0], header, _can_be_negative(header, transform))
    if windowed and (stated := _widest_window(sources)):
        function = source.get("VOILUTFunction") or "LINEAR"
        # LINEAR is defined for whole numbers, and leaves nothing of a window on fractions.
        has_fractions = abs(_rescale(transform)[0]) < 1 or "BitsStored" not in header
        if function == "LINEAR" and (stated[1] < 1 or (stated[1] < 2 and has_fractions)):
            function = "LINEAR_EXACT"
        return partial(_window, *stated, function)
    if scale.white and not shallow:
        return partial(intensity.stretch, low=0, high=scale.white)
    low, high = intensity.extremes(values[~np.isnan(values)] for values in visible)
    if shallow and low >= 0 and high <= 255:
        low, high = 0, 255  # already made for display, and equal to its export as PNG
    return partial(intensity.stretch, low=low, high=high)


def states_contrast(header: Dataset) -> bool:
    """Whether the contrast of its first frame does not depend on the pixels."""
    source = functional_group(header, "FrameVOILUTSequence", 0)
    is_for_display = header.get("BitsStored") == 8 and _rescale(header) == (1, 0)
    return bool(is_for_display or source.get("VOILUTSequence") or _widest_window([source]))


def stated_window(header: Dataset, frame: int) -> tuple[float, float] | None:
    """The centre and width with which `Scale` gives what the LINEAR function does."""
    stated = _widest_window([functional_group(header, "FrameVOILUTSequence", frame)])
    return (stated[0] - 0.5, stated[1] - 1) if stated and stated[1] > 1 else None


def _window(centre: float, width: float, function: str, values: np.ndarray) -> np.ndarray:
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


def _widest_window(sources: Sequence[Dataset]) -> tuple[float, float] | None:
    """The window that spans those of all frames. An MR scanner gives each slice its own."""
    stated = ((number(each, "WindowCenter"), number(each, "WindowWidth")) for each in sources)
    windows = {(c, w) for c, w in stated if c is not None and w is not None and w > 0}
    if len(windows) <= 1:
        return next(iter(windows), None)
    low, high = min(c - w / 2 for c, w in windows), max(c + w / 2 for c, w in windows)
    return (low + high) / 2, high - low


def _through_table(table: Dataset, header: Dataset, signed: bool, values: np.ndarray) -> np.ndarray:
    descriptor, data = table.LUTDescriptor, table.LUTData
    brightest = int(entries(descriptor, data, header).max())  # may have more bits than declared
    white = 2 ** max(descriptor[2], brightest.bit_length()) - 1
    return look_up(values, descriptor, data, header, signed) / white


def _can_be_negative(header: Dataset, transform: Dataset) -> bool:
    """C.11.2.1.1 goes by the values that the rescale could give, not by those present."""
    if transform.get("ModalityLUTSequence"):
        return False
    levels = 2 ** (header.get("BitsStored") or header.BitsAllocated)
    lowest = -levels // 2 if header.get("PixelRepresentation") == 1 else 0
    slope, intercept = _rescale(transform)
    return min(lowest * slope, (lowest + levels - 1) * slope) + intercept < 0


def visible_values(frame: Frame) -> np.ndarray:
    """The modality's values, with NaN for padding and behind a shutter."""
    hidden = _padding(frame) | behind_shutter(frame.header, frame.number)
    return np.where(hidden, np.nan, modality_values(frame))


def visible_range(frame: Frame) -> np.ndarray:
    """Enough of `visible_values` to hold the least and the greatest."""
    hidden = _padding(frame) | behind_shutter(frame.header, frame.number)
    stored = intensity.finite(frame.stored[~hidden] if hidden.any() else frame.stored)
    if stored.size and not _modality_transform(frame.header, frame.number).get(
        "ModalityLUTSequence"
    ):
        stored = np.array([stored.min(), stored.max()])
    return modality_values(frame._replace(stored=stored))


def modality_values(frame: Frame) -> np.ndarray:
    stored, _, header, index = frame
    stored = intensity.finite(stored)
    transform = _modality_transform(header, index)
    if tables := transform.get("ModalityLUTSequence"):
        signed = stored.dtype.kind == "i"
        return look_up(stored, tables[0].LUTDescriptor, tables[0].LUTData, header, signed)
    slope, intercept = _rescale(transform)
    return stored.astype(np.float64) * slope + intercept


def _modality_transform(header: Dataset, frame: int) -> Dataset:
    if sop_class(header) in _ANGIOGRAMS:
        return Dataset()
    return functional_group(header, "PixelValueTransformationSequence", frame)


def _rescale(transform: Dataset) -> tuple[float, float]:
    return number(transform, "RescaleSlope") or 1.0, number(transform, "RescaleIntercept") or 0.0


def _padding(frame: Frame) -> np.ndarray:
    stored, header = frame.stored, frame.header
    ends = [header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")]
    if ends[0] is None:
        return np.zeros(stored.shape, bool)
    signed = stored.dtype.kind == "i"
    bounds = [_sixteen_bit(end, signed) for end in ends if end is not None]
    return (stored >= min(bounds)) & (stored <= max(bounds))


def _sixteen_bit(value: int | bytes, signed: bool) -> int:
    """An element that is US or SS by the pixels' sign, whichever its writer called it."""
    word = value[:2] if isinstance(value, bytes) else (value % 65536).to_bytes(2, "little")
    return int.from_bytes(word, "little", signed=signed)
