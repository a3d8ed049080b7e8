"""Where a feature comes from: a view of the image, a block of an encoder, and a way to pool it."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dubito.encoders.base import EMBEDDING
from dubito.encoders.resizing import resize
from dubito.support.frozen import Frozen

Form = Literal["embedding", "logits", "summary", "grid", "tokens", "pixels", "thumbnail", "quality"]

_MID_GREY, _USUAL_CONTRAST = 0.5, 0.18
_QUANTILES = 12
_GRID_SIDE = 7
# Brightness, red against green, and yellow against blue.
_OPPONENT_COLOURS = ((1 / 3, 1 / 3, 1 / 3), (1.0, -1.0, 0.0), (0.5, 0.5, -1.0))


class View(Frozen):
    """One way to look at an image. The default leaves it as it is."""

    scale: int | None = None  # average down to this many pixels a side
    colour_scale: int | None = None  # and its colour, but not its brightness, to this many
    standardised: bool = False  # then give every image the same brightness and contrast
    size: int | None = None  # then enlarge to this, so that an encoder has a few patches

    @property
    def name(self) -> str:
        scale = f"{self.scale}px" if self.scale else "full"
        colour = f"-colour{self.colour_scale}" if self.colour_scale else ""
        standardised = "-standardised" if self.standardised else ""
        return scale + colour + standardised + (f"-at{self.size}" if self.size else "")

    def of(self, pixels: Tensor) -> Tensor:
        if self.scale:
            pixels = resize(pixels, self.scale)
        if self.colour_scale:
            grey = pixels.mean(1, keepdim=True)
            pixels = grey + resize(resize(pixels - grey, self.colour_scale), int(grey.shape[-1]))
        if self.standardised:
            centred = pixels - _image_mean(pixels)
            contrast = _root(_image_mean(centred.square()))
            pixels = centred / (contrast + 1e-3) * _USUAL_CONTRAST + _MID_GREY
        return resize(pixels, self.size) if self.size else pixels


class Tap(Frozen):
    """One named feature. The default is the encoder's final embedding of the whole image."""

    form: Form = "embedding"
    block: int = EMBEDDING
    view: View = View()
    encoder: int = 0  # which of a model's encoders; the later ones are fine-tuned

    @property
    def name(self) -> str:
        block = f"-block{self.block}" if self.block else ""
        encoder = f"-{self.encoder}" if self.encoder else ""
        return f"{self.view.name}{block}-{self.form}{encoder}"

    @property
    def needs_encoder(self) -> bool:
        return self.form not in ("pixels", "thumbnail", "quality")

    @property
    def is_pooled(self) -> bool:
        """Small enough to hold for every case, and to fit a Gaussian to."""
        return self.form not in ("grid", "tokens", "pixels")


FINAL = Tap()


def summarise_tokens(tokens: Tensor, prefix_tokens: int) -> Tensor:
    """The class token, if any, with the mean and deviation of the patch tokens."""
    patches = tokens[:, prefix_tokens:]
    mean = patches.mean(1)
    deviation = _root((patches - mean[:, None]).square().mean(1))
    return torch.cat([*tokens[:, : min(prefix_tokens, 1)].unbind(1), mean, deviation], 1)


def grid_of_tokens(tokens: Tensor, prefix_tokens: int) -> Tensor:
    """The patch tokens in place, averaged to a coarser grid, and standardised over its cells.

    Noise moves all of an image's tokens alike, and the standardising takes most of that out.
    """
    patches = tokens[:, prefix_tokens:]
    side = math.isqrt(patches.shape[1])
    pooling = _pooling(side, min(side, _GRID_SIDE)).T.contiguous()
    cells = torch.kron(pooling, pooling).to(patches) @ patches
    centred = cells - cells.mean(1, keepdim=True)
    return (centred * (centred.square().mean(1, keepdim=True) + 1e-6).rsqrt()).flatten(1)


def describe_thumbnail(pixels: Tensor) -> Tensor:
    """A thumbnail's colours, in place and as quantiles, with their spread and roughness."""
    planes = torch.einsum("oc,nchw->nohw", pixels.new_tensor(_OPPONENT_COLOURS), pixels)
    values = planes.flatten(2)
    quantiles = values.sort(-1).values @ _pooling(int(values.shape[-1]), _QUANTILES).to(values)
    spread = _root(values.var(-1, correction=0))
    down, across = planes[:, :, 1:] - planes[:, :, :-1], planes[..., 1:] - planes[..., :-1]
    steps = down.square().mean((2, 3)) + across.square().mean((2, 3))
    return torch.cat([values.flatten(1), quantiles.flatten(1), spread, _root(steps)], 1)


def _pooling(length: int, cells: int) -> Tensor:
    """Adaptive average pooling as a matrix, since MPS and ONNX need `cells` to divide `length`."""
    places, edges = np.arange(length)[:, None], np.arange(cells + 1) * length / cells
    inside = (places >= np.floor(edges[:-1])) & (places < np.ceil(edges[1:]))
    return torch.from_numpy(inside / inside.sum(0)).float()


def _image_mean(pixels: Tensor) -> Tensor:
    """Row by row, since one long sum is split among threads and then rounds differently."""
    return pixels.mean(3, keepdim=True).mean((1, 2), keepdim=True)


def _root(variance: Tensor) -> Tensor:
    return (variance + 1e-12).sqrt()  # a blank image would otherwise have no gradient
