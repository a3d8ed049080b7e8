"""Image shifts: degradations of 0..1 pixels at the model's input size, seeded per image."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn import functional

from dubito.heads.damage import through_jpeg
from dubito.support.errors import DubitoError

# Optical density of haematoxylin, eosin and DAB (rows) in red, green and blue: Ruifrok and
# Johnston's colour deconvolution.
_STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))


# Each shift maps one image (3, H, W), a level and that image's generator to a new image.


def _noise(image: Tensor, deviation: float, random: Generator) -> Tensor:
    return image + deviation * torch.randn(image.shape, generator=random)


def _clipped_noise(image: Tensor, deviation: float, random: Generator) -> Tensor:
    return _noise(image, deviation, random).clamp(0, 1)


def _lowres(image: Tensor, factor: float, _: Generator) -> Tensor:
    if factor <= 1:
        return image
    size = image.shape[1:]
    small = [max(1, math.floor(side / factor)) for side in size]
    reduced = functional.interpolate(image[None], small, mode="bilinear", antialias=False)
    return functional.interpolate(reduced, size, mode="bilinear")[0]


def _contrast(image: Tensor, ratio: float, _: Generator) -> Tensor:
    mean = image.mean()
    return (ratio * (image - mean) + mean).clamp(0, 1)


def _blur(image: Tensor, sigma: float, _: Generator) -> Tensor:
    from scipy.ndimage import gaussian_filter

    return torch.from_numpy(gaussian_filter(image.numpy(), (0, sigma, sigma)))


def _jpeg(image: Tensor, quality: float, _: Generator) -> Tensor:
    return through_jpeg(image, quality)


def _brightness(image: Tensor, offset: float, _: Generator) -> Tensor:
    return (image + offset).clamp(0, 1)


def _gamma(image: Tensor, exponent: float, _: Generator) -> Tensor:
    return image.clamp(0, 1) ** exponent


def _occlusion(image: Tensor, share: float, random: Generator) -> Tensor:
    """A black rectangle of the image's proportions, anywhere wholly inside it."""
    spans = []
    for side in image.shape[1:]:
        length = round(side * math.sqrt(share))
        start = int(torch.randint(side - length + 1, (), generator=random))
        spans.append(slice(start, start + length))
    covered = image.clone()
    covered[:, spans[0], spans[1]] = 0
    return covered


def _margin(image: Tensor, share: float, _: Generator) -> Tensor:
    return _shrunk_onto(image.mean((1, 2), keepdim=True).expand_as(image).clone(), image, share)


def _black_margin(image: Tensor, share: float, _: Generator) -> Tensor:
    return _shrunk_onto(torch.zeros_like(image), image, share)


def _shrunk_onto(ground: Tensor, image: Tensor, share: float) -> Tensor:
    """The whole image in the middle of `ground`, so small that a `share` of that still shows."""
    height, width = (max(round(side * math.sqrt(1 - share)), 1) for side in image.shape[1:])
    top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
    small = functional.interpolate(image[None], (height, width), mode="bilinear", antialias=True)
    ground[:, top : top + height, left : left + width] = small[0]
    return ground


def _impulse(image: Tensor, share: float, random: Generator) -> Tensor:
    """Salt and pepper: whole pixels turn white or black, with equal chance."""
    draw = torch.rand(image.shape[1:], generator=random)
    return torch.where(draw < share, (draw < share / 2).float(), image)


def _stain(image: Tensor, strength: float, random: Generator) -> Tensor:
    """Scale each stain's amount by 1 +- strength, so that bare glass stays white."""
    stains = torch.tensor(_STAINS)
    gains = 1 + strength * (2 * torch.rand(3, generator=random) - 1)
    restain = torch.linalg.solve(stains, gains[:, None] * stains)
    density = -image.clamp(min=1 / 512).log()  # half a grey level stands in for black
    return torch.einsum("chw,cd->dhw", density, restain).neg().exp().clamp(0, 1)


@dataclass(frozen=True)
class _Kind:
    transform: Callable[[Tensor, float, Generator], Tensor]
    meaning: str
    low: float
    high: float
    example: float


_KINDS = {
    "noise": _Kind(_noise, "a standard deviation", 0, 100, 0.5),
    "lowres": _Kind(_lowres, "a downsampling factor", 0, 10_000, 4),
    "contrast": _Kind(_contrast, "a contrast ratio", 0, 100, 0.7),
    "clipped-noise": _Kind(_clipped_noise, "a standard deviation", 0, 100, 0.5),
    "blur": _Kind(_blur, "a standard deviation in pixels", 0, 100, 2),
    "jpeg": _Kind(_jpeg, "a JPEG quality", 1, 100, 20),
    "brightness": _Kind(_brightness, "an offset", -1, 1, 0.2),
    "gamma": _Kind(_gamma, "an exponent", 0.01, 100, 1.5),
    "occlusion": _Kind(_occlusion, "a share of the area", 0, 1, 0.1),
    "margin": _Kind(_margin, "a share of the area", 0, 1, 0.75),
    "black-margin": _Kind(_black_margin, "a share of the area", 0, 1, 0.75),
    "impulse": _Kind(_impulse, "a share of the pixels", 0, 1, 0.05),
    "stain": _Kind(_stain, "the largest relative change of a stain", 0, 1, 0.2),
}
SHIFT_NAMES = tuple(_KINDS)


@dataclass(frozen=True)
class Shift:
    name: str
    level: float
    text: str  # as the user typed it: this names the condition in every output

    def apply(self, pixels: Tensor, seed: int = 0) -> Tensor:
        """Shift (N, 3, H, W) pixels. An image's result depends on its content and `seed` alone."""
        transform = _KINDS[self.name].transform
        shifted = torch.empty_like(pixels)
        for index, image in enumerate(pixels.detach().cpu().float().contiguous()):
            shifted[index] = transform(image, self.level, _generator_for(image, seed))
        return shifted


def parse_shift(text: str) -> Shift:
    """Read NAME=LEVEL, such as `noise=0.5`."""
    typed_name, _, typed_level = text.partition("=")
    name = typed_name.strip().lower().replace("_", "-")
    if name not in _KINDS:
        raise DubitoError(
            f"Unknown shift {text!r}. Write NAME=LEVEL, such as noise=0.5, where NAME is one of: "
            f"{', '.join(SHIFT_NAMES)}."
        )
    kind = _KINDS[name]
    try:
        level = float(typed_level)
    except ValueError:
        level = math.nan
    if not kind.low <= level <= kind.high:
        raise DubitoError(
            f"The shift {text!r} needs a level from {kind.low:g} to {kind.high:g}, which is "
            f"{kind.meaning}. For example: {name}={kind.example:g}."
        )
    if name == "lowres" and 0 < level < 1:
        raise DubitoError(
            f"The shift {text!r} would enlarge the image. Its level divides each side: "
            f"write lowres={1 / level:g}."
        )
    return Shift(name, level, text)


def _generator_for(image: Tensor, seed: int) -> Generator:
    digest = hashlib.sha256(f"{seed}:".encode() + image.numpy().tobytes()).digest()
    return Generator().manual_seed(int.from_bytes(digest[:8]))
