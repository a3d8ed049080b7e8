"""A map of the regions that drove a prediction, from the gradients of the deployed predictor."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.model.model import Model
from dubito.model.predictor import OutputPredictor

FOR, AGAINST = (1.0, 0.92, 0.25), (0.0, 0.1, 0.7)  # light and dark, for print

_STRENGTHS = (0.6, 0.8, 1.0)  # of the detail, in each pass; fainter images are too unlike the case
_BLUR_CELLS, _MAP_CELLS = 6, 8  # a side
_NOISE = 0.03  # without it, a transformer's largest gradients lie on blank background
_MOST_HEAD_PARAMETERS = 100_000_000  # beyond it, one pass takes minutes and gigabytes


def can_explain(model: Model) -> bool:
    parameters = sum(each.numel() for each in model.predictor.outputs[0].parameters())
    return model.sees_whole_cases and parameters <= _MOST_HEAD_PARAMETERS


def explain(predictor: OutputPredictor, picture: Tensor, predicted: int) -> Tensor:
    """How much each region's detail adds to the log odds of `predicted`: (size, size), in -1..1.

    Detail is the picture less a blurred copy. It is multiplied by the gradient, which is averaged
    over slightly noisy passes, as in SmoothGrad. Members keep the weights that they have on the
    picture itself, or the map would show where the noise makes the picture atypical.
    """
    picture, random = picture[None], torch.Generator().manual_seed(0)
    blurred, gradient = _smoothed(picture, _BLUR_CELLS), torch.zeros_like(picture)
    with torch.no_grad():
        weights = predictor(picture).weights
    for strength in _STRENGTHS:
        noise = _NOISE * torch.randn(picture.shape, generator=random)
        pixels = (torch.lerp(blurred, picture, strength) + noise).requires_grad_()
        with torch.enable_grad():
            scores = replace(predictor(pixels), weights=weights).smooth_log_mixture[0]
            others = torch.cat([scores[:predicted], scores[predicted + 1 :]])
            gradient += torch.autograd.grad(scores[predicted] - others.logsumexp(0), pixels)[0]
    shares = (gradient * (picture - blurred)).sum(1, keepdim=True).nan_to_num(0, 0, 0)
    regions = _smoothed(shares, _MAP_CELLS)[0, 0]
    return regions / regions.abs().max().clamp_min(1e-20)


def overlay(picture: Tensor, shares: Tensor) -> Tensor:
    """The picture in middle greys, so that the only colours are the map's."""
    grey = 0.25 + 0.4 * picture.mean(0, keepdim=True)
    colour = torch.tensor([AGAINST, FOR])[(shares > 0).long()].permute(2, 0, 1)
    return torch.lerp(grey.expand_as(picture), colour, (shares.abs() - 0.15).clamp_min(0))


def _smoothed(images: Tensor, cells: int) -> Tensor:
    coarse = F.interpolate(images, cells, mode="bilinear", antialias=True)
    return F.interpolate(coarse, images.shape[2:], mode="bicubic")
