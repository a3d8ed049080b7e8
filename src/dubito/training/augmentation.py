"""Random changes to training images, so that a network cannot learn them by heart."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.encoders.resizing import resize
from dubito.heads.damage import damaged
from dubito.heads.fold_heads import FOLDS, FoldRidge, own_fold

ORIENTATIONS = 8  # four quarter turns, each as it is and mirrored. The first two are upright
_NOISY, _BLURRED = 0.15, 0.1  # of the images
_TILT, _ZOOM, _SHIFT = math.radians(10), (0.95, 1.15), 0.08
_TOLD_APART = 0.75  # of images from their upside-down copies, where there is a right way up


def has_right_way_up(images: Tensor) -> bool:
    """As X-rays have, and skin and tissue have not. It reads no label."""
    small = resize(images, 7)
    small = small - small.mean((2, 3), keepdim=True)
    x = F.normalize(torch.cat([small, small.flip(2)]).flatten(1))
    turned, folds = torch.arange(len(x)) // len(small), torch.arange(len(small)).repeat(2) % FOLDS
    probe = FoldRidge(x.shape[1], 2)
    probe.fit(x, turned, folds)
    return bool((own_fold(probe(x), folds).argmax(1) == turned).float().mean() > _TOLD_APART)


def augmented(parts: Tensor, upright: bool, random: np.random.Generator) -> tuple[Tensor, int]:
    """A case's parts (P, 3, S, S), all moved and lit alike, and the orientation that they got."""
    orientation = int(random.integers(2 if upright else ORIENTATIONS))
    tilt = random.uniform(-1, 1) * (_TILT if upright else math.pi / 4)
    parts = parts.flip(3) if orientation % 2 else parts
    parts = _moved(parts.rot90(orientation // 2, (2, 3)), tilt, random)
    contrast, brightness = 2 ** random.uniform(-0.25, 0.25, 2)
    parts = torch.lerp(parts.mean((1, 2, 3), keepdim=True), parts, contrast)
    return parts.mul_(brightness).clamp_(0, 1), orientation


def sometimes_damaged(parts: Tensor, random: np.random.Generator) -> Tensor:
    if (draw := random.random()) > _NOISY + _BLURRED:
        return parts
    kind = "noisy" if draw < _NOISY else "blurred"
    copies = torch.stack([damaged(part, kind, 0) for part in parts])
    # Most simulated noise is so strong that nothing fine is left to learn from.
    return torch.lerp(parts, copies, random.uniform(0.15, 0.75)) if kind == "noisy" else copies


def _moved(parts: Tensor, tilt: float, random: np.random.Generator) -> Tensor:
    zoom, (x, y) = random.uniform(*_ZOOM), random.uniform(-_SHIFT, _SHIFT, 2)
    cos, sin = math.cos(tilt) / zoom, math.sin(tilt) / zoom
    affine = torch.tensor([[[cos, -sin, x], [sin, cos, y]]], dtype=parts.dtype)
    planes = parts.flatten(0, 1)[None]
    grid = F.affine_grid(affine, list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False).view(parts.shape)
