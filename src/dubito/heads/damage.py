"""Simulated damage: copies of an image as a worse scanner, or another camera, would give it."""

import hashlib
import io
import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.data.ratings import GOOD, SIMULATED

_HARSHER = 0.6  # clipped noise, or the same noise in all channels, hides more at a given deviation
_ALL_PARTS = 0.7  # of the copies of a case; in the others, each part is spared half of the time


def damaged_parts(parts: Tensor, kind: str, seed: int) -> Tensor:
    """A copy of a case (parts, 3, H, W). One bad part must lower its grade, so some have few."""
    if len(parts) == 1:
        return damaged(parts[0], kind, seed)[None]
    draws = [_between(0, 1, _random(part, f"spare {kind}", seed)) for part in parts]
    bar = 1 if math.fsum(draws) % 1 < _ALL_PARTS else max(min(draws), 0.5)
    pairs = zip(parts, draws, strict=True)
    return torch.stack([damaged(x, kind, seed) if draw <= bar else x for x, draw in pairs])


def damaged(image: Tensor, kind: str, seed: int) -> Tensor:
    """A copy of 0..1 pixels (3, H, W). It depends on the image, `kind` and `seed` alone."""
    random = _random(image, kind, seed)
    if _chance(0.3, random):
        image = _tone(image, random)
    return _KINDS[kind](image, random)


def resaved(image: Tensor, seed: int) -> Tensor:
    """A copy that is a little smaller, compressed or grainier, and so still of good quality."""
    random = _random(image, "resaved", seed)
    if _chance(0.2, random):
        channels = 1 if torch.equal(image[0], image[1]) else 3  # a grey image's grain is grey
        grain = torch.randn(channels, *image.shape[1:], generator=random)
        return (image + _between(0, 0.03, random) * grain).clamp(0, 1)
    if _chance(0.5, random):
        return through_jpeg(image, 10 * 8 ** _between(0, 1, random))  # low qualities differ most
    return _shrunk(image, _between(1.3, 2.5, random), random)


def resaved_name(feature: str) -> str:
    """Where training keeps a feature of the cases' resaved copies."""
    return f"{feature}-resaved"


def through_jpeg(image: Tensor, quality: float) -> Tensor:
    levels = (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy()
    file = io.BytesIO()
    Image.fromarray(levels).save(file, "JPEG", quality=round(quality))
    with Image.open(file) as decoded:
        return torch.from_numpy(np.array(decoded)).permute(2, 0, 1) / 255


def _random(image: Tensor, kind: str, seed: int) -> Generator:
    digest = hashlib.sha256(f"{kind} {seed} ".encode() + image.numpy().tobytes()).digest()
    return Generator().manual_seed(int.from_bytes(digest[:8]))


def _blurred(image: Tensor, random: Generator) -> Tensor:
    return _shrunk(image, _mostly_high(2, 10, random), random)


def _shrunk(image: Tensor, factor: float, random: Generator) -> Tensor:
    side = image.shape[-1]
    small = max(round(side / factor), 2)
    reduced = F.interpolate(image[None], small, mode="bilinear", antialias=_chance(0.5, random))
    return F.interpolate(reduced, side, mode="bilinear")[0]


def _covered(image: Tensor, random: Generator) -> Tensor:
    side, share = image.shape[-1], _mostly_high(0.02, 0.16, random)
    aspect = 2 ** _between(-1, 1, random)
    height, width = (round(side * math.sqrt(share * x)) for x in (aspect, 1 / aspect))
    top, left = (round(_between(0, side - length, random)) for length in (height, width))
    copy = image.clone()
    copy[:, top : top + height, left : left + width] = min(max(_between(-0.6, 1.2, random), 0), 1)
    return copy


def _noisy(low: float, high: float) -> Callable[[Tensor, Generator], Tensor]:
    def add_noise(image: Tensor, random: Generator) -> Tensor:
        deviation = _mostly_high(low, high, random)
        clipped, grey = _chance(0.3, random), _chance(0.15, random)
        noise = torch.randn(1 if grey else 3, *image.shape[1:], generator=random)
        copy = image + deviation * _HARSHER ** (clipped + grey) * noise
        return copy.clamp(0, 1) if clipped else copy

    return add_noise


def _another_camera(image: Tensor, random: Generator) -> Tensor:
    side, zoom = image.shape[-1], 2 ** _between(-0.5, 0.7, random)
    slack = abs(1 - 1 / zoom) / 2
    x, y = (_between(-slack, slack, random) for _ in "xy")
    affine = torch.tensor([[[1 / zoom, 0, x], [0, 1 / zoom, y]]])
    grid = F.affine_grid(affine, [1, 3, side, side], align_corners=False)
    copy = F.grid_sample(image[None], grid, padding_mode="reflection", align_corners=False)[0]
    if not torch.equal(image[0], image[1]):  # a grey image has no white balance
        copy = copy * torch.tensor([_between(0.85, 1.15, random) for _ in "rgb"]).view(3, 1, 1)
    if _chance(0.4, random):  # the dark ring of a dermatoscope or a collimator
        across = torch.linspace(-1, 1, side)
        radius = torch.hypot(across[:, None], across)
        copy = copy * torch.sigmoid((_between(0.95, 1.35, random) - radius) * 25)
    return _tone(copy, random)


def _tone(image: Tensor, random: Generator) -> Tensor:
    image = image.clamp(0, 1) ** 2 ** _between(-0.5, 0.5, random)
    mean, contrast = image.mean(), 2 ** _between(-0.7, 0.4, random)
    return ((image - mean) * contrast + mean + _between(-0.12, 0.12, random)).clamp(0, 1)


def _between(low: float, high: float, random: Generator) -> float:
    return low + (high - low) * torch.rand((), generator=random).item()


def _mostly_high(low: float, high: float, random: Generator) -> float:
    """A band's guarantee is an average over its copies, so most lie near its worst end."""
    return low + (high - low) * math.sqrt(_between(0, 1, random))


def _chance(probability: float, random: Generator) -> bool:
    return _between(0, 1, random) < probability


_KINDS = {
    "blurred": _blurred,
    "partly covered": _covered,
    "noisy": _noisy(0.02, 0.65),
    "very noisy": _noisy(0.65, 1.15),
    "another camera": _another_camera,
}
KINDS = tuple(_KINDS)
QUALITIES = (GOOD, *SIMULATED)  # another camera's picture is no worse, so it has no band
