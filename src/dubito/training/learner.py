"""A network while it is fine-tuned: what it reads, which weights learn, and how fast."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from dubito.encoders.base import Encoder
from dubito.encoders.resizing import resize
from dubito.encoders.tuned import Classifier, attended, embed
from dubito.encoders.vit import VitEncoder
from dubito.heads.attention import mean_weights, sum_by_case
from dubito.training.augmentation import ORIENTATIONS

_HEAD_RATE, _CONVOLUTION_RATE, _TRANSFORMER_RATE = 1e-3, 1e-3, 1e-4
_MUON_CONVOLUTION_RATE, _MUON_TRANSFORMER_RATE = 0.01, 0.004
_FIRST_LAYERS_RATE = 0.05  # of the last layer's, in a network without batch norm
_WEIGHT_DECAY = 0.05
_GLANCES = 4  # weighted means of a transformer's tokens
_LARGEST_KERNEL = 1_000_000  # weights. For a larger one, Muon's step costs more than its gradient
_MOST_PIXELS = 8 * 224**2  # whose activations are kept at once: 0.8 GB in ConvNeXt-Tiny


@dataclass(frozen=True)
class Recipe:
    epochs: int
    augment: bool = True
    frozen: tuple[str, ...] = ()  # how the names of the weights that do not learn begin
    shares: tuple[float, ...] = (1,)  # of an image's pixels that are read, in equal spells
    largest_batch: int | None = None
    attends: bool = False  # to a transformer's tokens, in place of reading its embedding
    muon: bool = False
    spares_memory: bool = False  # with smaller batches, or by computing activations twice


class Batch(NamedTuple):
    pixels: Tensor  # of every part
    sizes: Tensor  # each case's number of parts
    orientations: Tensor  # of each case
    labels: Tensor  # (cases, outputs)


class Learner(nn.Module):
    """Each way of mirroring and turning an image adds weights of its own to the head. So where side
    decides the class, a flip teaches nothing false."""

    def __init__(self, encoder: Encoder, logits: int, recipe: Recipe) -> None:
        super().__init__()
        frozen = {
            id(x): x for key, x in encoder.named_parameters() if key.startswith(recipe.frozen)
        }
        self.encoder, self.recipe = copy.deepcopy(encoder, frozen), recipe  # those need no copy
        width = self.encoder.signature().shape[1]
        self.attention = nn.Parameter(torch.zeros(_GLANCES, width)) if recipe.attends else None
        self.head = nn.Linear(width * (_GLANCES if recipe.attends else 1), logits)
        nn.init.normal_(self.head.weight, std=0.005)  # a loud head wrecks the encoder
        self.turned = nn.Parameter(torch.zeros(ORIENTATIONS, *self.head.weight.shape))
        for key, weight in self.encoder.named_parameters():
            weight.requires_grad_(weight.is_floating_point() and not key.startswith(recipe.frozen))

    def forward(self, batch: Batch, share: float = 1) -> Tensor:
        """Each case's logits, from the mean of its parts."""
        x = self._embed(batch.pixels, share).float()
        x = sum_by_case(mean_weights(batch.sizes)[:, None] * x, batch.sizes)
        own = torch.einsum("nw,nlw->nl", x, self.turned[batch.orientations])
        return (self.head(x) + own).float()

    @torch.no_grad()
    def finished(self) -> Classifier:
        plain, mirrored = self.head.weight + self.turned[:2]
        if self.attention is not None:
            head = {"weight": plain.clone(), "attention": self.attention}
        elif self.recipe.augment:
            head = {"weight": torch.cat([plain, mirrored], 1) / 2}
        else:  # it never saw a mirror image
            head = {"weight": torch.cat([plain, torch.zeros_like(plain)], 1)}
        return (
            Classifier(self.encoder, head | {"bias": self.head.bias}).eval().requires_grad_(False)
        )

    def groups(self, rate: float | None) -> list[dict[str, Any]]:
        """For the optimiser, each with its `peak` rate, which by default suits the architecture.

        Without batch norm, early layers learn more slowly than late ones (layer-wise decay).
        """
        if any(isinstance(layer, nn.BatchNorm2d) for layer in self.encoder.modules()):
            usual, muon, decay = _CONVOLUTION_RATE, _MUON_CONVOLUTION_RATE, 1.0
        else:
            usual, muon, decay = _TRANSFORMER_RATE, _MUON_TRANSFORMER_RATE, _FIRST_LAYERS_RATE
        rate, weights = rate or usual, list(self.encoder.parameters())
        depths = np.cumsum([x.numel() for x in weights]) / sum(x.numel() for x in weights)
        groups = []
        for weight, depth in zip(weights, depths.tolist(), strict=True):
            if weight.requires_grad:
                orthogonal = self.recipe.muon and _suits_muon(weight)
                peak = (muon * min(rate / usual, 1) if orthogonal else rate) * decay ** (1 - depth)
                groups.append(_group(weight, peak) | {"orthogonal": orthogonal})
        own = (x for key, x in self.named_parameters() if not key.startswith("encoder."))
        return groups + [_group(x, max(_HEAD_RATE, rate)) for x in own]

    def _embed(self, pixels: Tensor, share: float) -> Tensor:
        encoder = self.encoder
        if share < 1 and encoder.patch:
            patches = max(round(share**0.5 * encoder.spec.size / encoder.patch), 2)
            pixels = resize(pixels, patches * encoder.patch)
        if self.attention is None:
            return (_embed_sparingly if self.recipe.spares_memory else embed)(encoder, pixels)
        assert isinstance(encoder, VitEncoder)
        return attended(encoder.blocks, encoder.tokens(encoder.normalise(pixels)), self.attention)


def _embed_sparingly(encoder: Encoder, pixels: Tensor) -> Tensor:
    """To save a laptop's memory, most of a large batch is computed again for its gradient.

    Batch norm needs the whole batch at once.
    """
    if pixels.is_cuda or any(isinstance(layer, _BatchNorm) for layer in encoder.modules()):
        return embed(encoder, pixels)
    *early, last = pixels.split(max(_MOST_PIXELS // pixels[0, 0].numel(), 1))
    found = [checkpoint(embed, encoder, x, use_reentrant=False) for x in early]
    return torch.cat([*found, embed(encoder, last)])


def _group(weight: Tensor, peak: float) -> dict[str, Any]:
    return {"params": [weight], "peak": peak, "weight_decay": _WEIGHT_DECAY * (weight.ndim > 1)}


def _suits_muon(weight: Tensor) -> bool:
    """Matrices and kernels, but not those that read colours or single channels."""
    is_kernel = weight.ndim == 4 and weight.numel() <= _LARGEST_KERNEL
    return (weight.ndim == 2 or is_kernel) and min(weight.shape[:2]) > 3
