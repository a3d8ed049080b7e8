"""Measures of a tile's focus, of its colour, and of its DAB stain as a HER2 score describes it."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

STAIN_WIDTH = 10

# Optical densities of haematoxylin and DAB in red, green and blue (Ruifrok and Johnston 2001).
_HAEMATOXYLIN, _DAB = (0.650, 0.704, 0.286), (0.268, 0.570, 0.776)
_LEVELS = (0.1, 0.25, 0.5)  # of DAB density: faint, moderate and strong
_REACH = (
    0.1  # of a tile's side, from a spot to its membrane: about a cell, in a tile of 100 microns
)
_RAYS = 16
_NEARLY_CLOSED, _HALF_CLOSED = 0.95, 0.4  # of the way round
_FEW_CELLS = 0.02  # of a tile, so that a speck does not count as a complete membrane


def sharpness(pixels: Tensor) -> Tensor:
    """The log ratio of fine detail to coarse (N,), which depends little on stain or contrast."""
    grey = F.avg_pool2d(pixels.mean(1, keepdim=True), 2 if pixels.shape[-1] >= 64 else 1)
    once = _smoothed(grey, 3)
    fine, coarse = grey - once, once - _smoothed(once, 9)
    return ((fine.square().mean((1, 2, 3)) + 1e-8) / (coarse.square().mean((1, 2, 3)) + 1e-8)).log()


def dab_density(pixels: Tensor) -> Tensor:
    """Colour deconvolution of 0..1 pixels (N, 3, H, W), with a third stain for what is left."""
    dab = _stains().inverse()[:, 1].to(pixels)
    return torch.einsum("nchw,c->nhw", _optical_density(pixels), dab).clamp_min(0)


def pinkness(pixels: Tensor) -> Tensor:
    """The share of a tile's colour (N,) that haematoxylin and DAB cannot make. Eosin raises it."""
    colour = F.normalize(_optical_density(pixels).mean((2, 3)), dim=1)
    return colour @ _stains()[2].to(pixels)


def describe_stain(pixels: Tensor) -> Tensor:
    """(N, STAIN_WIDTH): DAB's mean and peak, then at each level the area that it stains, then the
    area that stained membranes enclose, and last, of the area that they border, the share
    that they enclose."""
    dab = _smoothed(dab_density(pixels)[:, None], 3)
    values = dab.flatten(1)
    peak = values.topk(max(values.shape[1] // 100, 1)).values.mean(1)
    stained = [(values > level).float().mean(1) for level in _LEVELS]
    around = completeness(dab).flatten(2).unbind(1)
    enclosed = [(each >= _NEARLY_CLOSED).float().mean(1) for each in around]
    bordered = [(each >= _HALF_CLOSED).float().mean(1) for each in around[:2]]
    complete = [a / (b + _FEW_CELLS) for a, b in zip(enclosed, bordered, strict=False)]
    return torch.stack([values.mean(1), peak, *stained, *enclosed, *complete], 1).sqrt()


def completeness(dab: Tensor) -> Tensor:
    """For each level and spot, the share of directions in which stain lies within a cell's reach.

    That is 1 inside a closed membrane, about a half inside half of one, and 0 in an even stain.
    """
    dab = F.max_pool2d(dab, 2)
    height, width = dab.shape[2:]
    reach = max(round(_REACH * width), 2)
    # A membrane stands out from what it encloses.
    bar = (dab * 1.5).maximum(dab.new_tensor(_LEVELS).view(-1, 1, 1))
    padded, hits = F.pad(F.max_pool2d(dab, 2, 1), (reach, reach + 1) * 2), torch.zeros_like(bar)
    for ray in range(_RAYS):
        angle, strongest = 2 * math.pi * ray / _RAYS, torch.zeros_like(dab)
        for step in range(2, reach + 1):
            top, left = (reach + round(step * x) for x in (math.sin(angle), math.cos(angle)))
            strongest = strongest.maximum(padded[..., top : top + height, left : left + width])
        hits += strongest > bar
    return hits / _RAYS


def _stains() -> Tensor:
    """Rows for haematoxylin, DAB, and the colour at right angles to both, on the side of pink."""
    blue, brown = torch.tensor([_HAEMATOXYLIN, _DAB])
    return torch.stack([blue, brown, F.normalize(torch.linalg.cross(brown, blue), dim=0)])


def _optical_density(pixels: Tensor) -> Tensor:
    return -pixels.clamp(1 / 255, 1).log10()


def _smoothed(planes: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(planes, side, 1, side // 2, count_include_pad=False)
