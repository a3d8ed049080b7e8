"""Colour spaces that the decoders hand over unconverted."""

import numpy as np

_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


def from_ycbcr(values: np.ndarray, bits: int, limited: bool = False) -> np.ndarray:
    """ITU-R BT.601 to RGB from 0 to 1. In the `limited` range, 8-bit luma runs from 16 to 235."""
    level = 2.0 ** (bits - 8)
    zero = np.array([16 * limited, 128, 128]) * level
    span = np.array([219, 224, 224]) * level if limited else 2**bits - 1
    return (((values - zero) / span).astype(np.float32) @ _YCBCR_TO_RGB).clip(0, 1)
