"""Measures of an image's noise, sharpness and flat areas, from its pixels alone."""

import torch
from torch import Tensor
from torch.nn import functional as F

_OCTAVES = 4
_CELLS = 28  # a side
_WINDOWS = (1, 3, 6)  # cells a side
_FAINTEST = 1e-4  # far below one grey level


def describe_quality(pixels: Tensor) -> Tensor:
    """The logs of the detail at each octave, and of the detail in the flattest windows."""
    grey = pixels.mean(1, keepdim=True)
    energies = [_detail(pixels[:, :1] - pixels[:, 2:]).mean((1, 2, 3)), grey.var((1, 2, 3))]
    finest = _detail(grey)
    for octave in range(_OCTAVES):
        detail = _detail(grey) if octave else finest
        energies += [detail.mean((1, 2, 3)), (detail + 1e-12).sqrt().mean((1, 2, 3)).square()]
        grey = F.avg_pool2d(grey, 2) if grey.shape[-1] >= 6 else grey
    cells = F.avg_pool2d(finest, max(int(finest.shape[-1]) // _CELLS, 1))
    for window in _WINDOWS:
        side = min(window, int(cells.shape[-1]))
        energies.append(F.avg_pool2d(cells, side, stride=1).amin((1, 2, 3)))
    energies.append((-cells / _FAINTEST**2).exp().mean((1, 2, 3)))  # the share that is quite flat
    return (torch.stack(energies, 1) + _FAINTEST**2).log()


def _detail(plane: Tensor) -> Tensor:
    """The squared difference of each pixel from the mean of its four neighbours."""
    above, below = plane[..., :-2, 1:-1], plane[..., 2:, 1:-1]
    left, right = plane[..., 1:-1, :-2], plane[..., 1:-1, 2:]
    return (plane[..., 1:-1, 1:-1] - (above + below + left + right) / 4).square()
