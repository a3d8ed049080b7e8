"""A map of the regions that drove a prediction, from the gradients of the deployed predictor."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.model.model import Model
from dubito.model.predictor import Predictor

STEPS = 3
_COARSE, _CELLS = 4, 14  # cells a side, of the blurred starting point and of the map
_MOST_HEAD_PARAMETERS = 100_000_000  # beyond it, one pass takes minutes and gigabytes


def can_explain(model: Model) -> bool:
    parameters = sum(each.numel() for each in model.predictor.method.parameters())
    return model.settings.tiling is None and parameters <= _MOST_HEAD_PARAMETERS


def explain(predictor: Predictor, picture: Tensor, predicted: int) -> Tensor:
    """Each region's share (size, size) in the log odds of `predicted`, scaled to -1..1.

    Integrated gradients (Sundararajan et al. 2017) from a blurred copy, summed over regions.
    """
    picture = picture[None]
    blurred = _resized(F.adaptive_avg_pool2d(picture, _COARSE), picture)
    gradient = torch.zeros_like(picture)
    for step in range(STEPS):
        with torch.enable_grad():
            pixels = torch.lerp(blurred, picture, (step + 0.5) / STEPS).requires_grad_()
            scores = predictor(pixels).smooth_log_mixture[0]
            others = torch.cat([scores[:predicted], scores[predicted + 1 :]])
            gradient += torch.autograd.grad(scores[predicted] - others.logsumexp(0), pixels)[0]
    shares = (gradient * (picture - blurred)).sum(1, keepdim=True).nan_to_num(0, 0, 0)
    cells = F.interpolate(shares, _CELLS, mode="bilinear", antialias=True)
    smooth = _resized(cells, picture)[0, 0]
    return smooth / smooth.abs().max().clamp_min(1e-20)


def _resized(coarse: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(coarse, like.shape[2:], mode="bicubic")
