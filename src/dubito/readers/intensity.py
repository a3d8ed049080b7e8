"""Bringing pixel values of any depth to the scale 0..1."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field, FiniteFloat

from dubito.readers.formats import Refusal, check_size
from dubito.support.frozen import Frozen, PositiveFinite

_DIMMEST_FRACTION = 1 / 16  # a float image that never gets this bright is on some other scale
_BLOCK = 2**20  # values
_NOISE_BLOCKS = 8
_NOISE_MARGIN = 0.3
_NOISE_PEAK = 32
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


class Scale(Frozen):
    """One scale for all values of more than 8 bits, in place of one for each file."""

    window: tuple[FiniteFloat, PositiveFinite] | None = None
    """A centre and a width for grey images, in place of each file's own window."""
    white: PositiveFinite | None = None
    """The value of white, for files that state neither a window nor a white."""

    def windowed(self, values: np.ndarray) -> np.ndarray:
        assert self.window
        centre, width = self.window
        return stretch(values, centre - width / 2, centre + width / 2)

    def apply(self, values: np.ndarray, stated_white: float | None = None) -> np.ndarray:
        """Grey or RGB values on the scale 0..1. Those of 8 bits are kept as they are."""
        if values.dtype == np.uint8:
            return values
        check_finite(values)
        if self.window and values.ndim == 2:
            return self.windowed(values)
        believed = stated_white and values.min() >= 0 and values.max() <= stated_white
        if white := stated_white if believed else self.white:
            return np.divide(values, float(white), dtype=np.float32).clip(0, 1)
        return self.guess(values)

    def guess(self, values: np.ndarray) -> np.ndarray:
        """The rule for an image of which nobody says what is white.

        Counts are divided by the top of the smallest even bit depth that holds them, so that
        12-bit data in a 16-bit file keeps its brightness. Fractions are kept. All else is
        stretched.
        """
        low, high = extremes([values])
        if are_fractions(low, high):
            return values.astype(np.float32)
        if bits := depth(values):
            return np.divide(values, float(2**bits - 1), dtype=np.float32)
        return stretch(values, low, high)


PER_FILE = Scale()


class NotingScale(Scale):
    """It notes the bit depth that it infers from the brightest pixel, where a file states none."""

    depths: list[int | None] = Field(default_factory=list)

    def guess(self, values: np.ndarray) -> np.ndarray:
        self.depths.append(depth(values))
        return super().guess(values)


def as_float(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return np.divide(pixels, 255, dtype=np.float32)
    return pixels


def are_fractions(low: float, high: float) -> bool:
    return low >= 0 and _DIMMEST_FRACTION <= high <= 1


def depth(values: np.ndarray) -> int | None:
    """The smallest even number of bits that holds `values`, if they are counts."""
    if values.min() < 0 or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        return None
    bits = max(int(values.max()).bit_length(), 1)
    return bits + bits % 2


def extremes(arrays: Iterable[np.ndarray]) -> tuple[float, float]:
    """The least and the greatest of all values, holding one array at a time."""
    ends = [float(end) for array in arrays if array.size for end in (array.min(), array.max())]
    return min(ends, default=0.0), max(ends, default=0.0)


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    stretched = np.empty(values.shape, np.float32)
    rows = max(_BLOCK * len(values) // max(values.size, 1), 1)
    for start in range(0, len(values), rows):  # a large frame is too much to hold in float64
        block = values[start : start + rows].astype(np.float64)
        stretched[start : start + rows] = ((block - low) / (high - low or 1)).clip(0, 1)
    return stretched


def finite(values: np.ndarray) -> np.ndarray:
    """With 0 for NaN and infinity, which tools write outside an organ."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return values
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def check_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise Refusal("some pixels are NaN or infinite")


def from_channels(
    values: np.ndarray, scale: Scale, white: float | None = None, premultiplied: bool = False
) -> np.ndarray:
    """Scale (H, W) or (H, W, 1..4), of which an even last channel is alpha."""
    colour, alpha = _split_alpha(values)
    return _over_white(scale.apply(colour, white), alpha, premultiplied)


def from_array(array: np.ndarray, scale: Scale) -> np.ndarray:
    """A caller's array. One of floats is never rescaled, since its owner knows the scale."""
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise Refusal(
            f"an array of shape {array.shape}; give one image as (height, width) or "
            "(height, width, channels), with 1, 3 or 4 channels"
        )
    check_size(array.shape[1], array.shape[0])
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return from_channels(array, scale)
    if array.dtype.kind != "f":
        raise Refusal(f"an array of {array.dtype}; give uint8, uint16, or floats from 0 to 1")
    check_finite(array)
    low, high = float(array.min()), float(array.max())
    if (low < 0 or high > 1) and (max(-low, high) > _NOISE_PEAK or not _strays_by_noise(array)):
        raise Refusal(
            f"a float array from {low:.4g} to {high:.4g}; floats must be on the scale 0 to 1, "
            "so divide by the value of white, and leave standardising to the model"
        )
    return _over_white(*_split_alpha(array.astype(np.float32, copy=False)))


def _strays_by_noise(array: np.ndarray) -> bool:
    """Noise averages out over a block. Another scale, such as 0..255 or -1..1, does not."""
    height, width = (max(side // _NOISE_BLOCKS, 1) for side in array.shape[:2])
    rows, columns = array.shape[0] // height, array.shape[1] // width
    blocks = array[: rows * height, : columns * width].reshape(rows, height, columns, -1)
    means = blocks.mean(axis=(1, 3), dtype=np.float32)
    standard_error = array.std(dtype=np.float32) / np.sqrt(blocks.size / means.size)
    return bool(np.abs(means - 0.5).max() <= 0.5 + _NOISE_MARGIN + 5 * standard_error)


def _split_alpha(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if values.ndim == 2:
        return values, None
    channels = values.shape[2]
    colour = values[..., 0] if channels <= 2 else values[..., :3]
    return colour, values[..., -1] if channels % 2 == 0 else None


def _over_white(
    colour: np.ndarray, alpha: np.ndarray | None, premultiplied: bool = False
) -> np.ndarray:
    if alpha is None:
        return colour
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    if alpha.min() >= opaque:
        return colour
    opacity = np.divide(alpha, opaque, dtype=np.float32).clip(0, 1)
    if colour.ndim == 3:
        opacity = opacity[..., None]
    if premultiplied:
        return (as_float(colour) + (1 - opacity)).clip(0, 1)
    return as_float(colour) * opacity + (1 - opacity)


def from_ycbcr(values: np.ndarray, bits: int, limited: bool = False) -> np.ndarray:
    """ITU-R BT.601 to RGB from 0 to 1. In the `limited` range, 8-bit luma runs from 16 to 235."""
    level = 2.0 ** (bits - 8)
    zero = np.array([16 * limited, 128, 128]) * level
    span = np.array([219, 224, 224]) * level if limited else 2**bits - 1
    return (((values - zero) / span).astype(np.float32) @ _YCBCR_TO_RGB).clip(0, 1)
