"""Resizing as two matrix products, one for rows and one for columns.

The results are those of `torch.nn.functional.interpolate`, whose antialiased kernel fails on large
images on CUDA and is missing on MPS. Matrix products run, and have gradients, everywhere.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

_SHARPNESS = -0.75  # of the cubic kernel, as in torch and OpenCV


def resize(pixels: Tensor, side: int) -> Tensor:
    """(..., H, W) to (..., side, side): bilinear, with antialiasing where it shrinks."""
    height, width = map(int, pixels.shape[-2:])
    if height == width == side:
        return pixels
    rows, columns = (torch.from_numpy(_linear(old, side)).to(pixels) for old in (height, width))
    return rows @ (pixels @ columns.T)


def resize_grid(grid: Tensor, side: int) -> Tensor:
    """A square grid of vectors (S, S, D) to (side, side, D): bicubic, without antialiasing."""
    old = int(grid.shape[0])
    weights = torch.from_numpy(_cubic(old, side)).to(grid)
    return weights @ (weights @ grid.flatten(1)).unflatten(1, (old, -1))


@lru_cache(128)
def _linear(old: int, new: int) -> np.ndarray:
    distance = np.abs(_centres(old, new) - np.arange(old))
    weights = (1 - distance / max(old / new, 1)).clip(0)
    return weights / weights.sum(1, keepdims=True)


@lru_cache(128)
def _cubic(old: int, new: int) -> np.ndarray:
    places, a = np.arange(-2, old + 2), _SHARPNESS
    d = np.abs(_centres(old, new) - places).clip(max=2)
    weights = np.where(d < 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    return weights @ np.eye(old)[places.clip(0, old - 1)]  # the edges repeat


def _centres(old: int, new: int) -> np.ndarray:
    """Where each new pixel lies among the old ones, as a column."""
    return (np.arange(new)[:, None] + 0.5) * old / new - 0.5
