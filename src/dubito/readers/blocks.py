"""Averaging a large image in square blocks, which costs far less than resizing it."""

from collections.abc import Callable

import numpy as np
from PIL import Image

_BLOCKS_AT_ONCE = 8  # rows of them, so that the copies of a strip stay in the core's cache


def block_side(pixels: np.ndarray, least_side: int) -> int:
    """The largest that leaves `least_side` pixels a side."""
    return max(min(pixels.shape[:2]) // least_side, 1)


def block_means(
    pixels: np.ndarray, side: int, show: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Of what `show` makes of each strip of rows: grey, or 8-bit colour."""
    strips = np.split(pixels, range(0, len(pixels), _BLOCKS_AT_ONCE * side)[1:])
    return np.vstack([np.asarray(Image.fromarray(show(x)).reduce(side)) for x in strips])
