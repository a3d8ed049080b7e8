"""What every encoder offers, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Literal

import torch
from pydantic import Field, FiniteFloat
from torch import Tensor, nn

from dubito.support.frozen import Frozen, PositiveFinite

EMBEDDING = 0  # asked for like a block; blocks count from 1
USUAL_SIZE = 224
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Channels = FiniteFloat | tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # for all three, or for each
PositiveChannels = PositiveFinite | tuple[PositiveFinite, PositiveFinite, PositiveFinite]


class EncoderSpec(Frozen):
    """Enough to rebuild an encoder offline, less its weights."""

    library: Literal["vit", "timm", "transformers", "custom", "thumbnail", "tuned"]
    name: str
    commit: str | None = None  # of the hub's repository, if the weights came from one
    config: dict[str, Any] = Field(default_factory=dict)
    size: int = USUAL_SIZE
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD


class Encoder(nn.Module, ABC):
    """Maps 0..1 pixels to the tokens after chosen blocks, and to a final embedding."""

    depth: int = 0  # transformer blocks whose tokens can be read
    prefix_tokens: int = 0  # class and register tokens, which come before the patches
    patch: int | None = None  # set where any multiple of it is a valid input size
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(3, 1, 1))

    def forward(self, pixels: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        """Tokens (N, L, D) by block, and (N, D) under `EMBEDDING`. Runs no deeper than asked."""
        return self.encode(self.normalise(pixels), blocks)

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def saved_weights(self) -> dict[str, Tensor]:
        """What `rebuild_encoder` needs, under names that outlast a library's version."""
        return self.state_dict()

    @torch.no_grad()
    def signature(self) -> Tensor:
        """The embedding of a fixed pattern, which tells apart code that has the same weights."""
        size = self.spec.size
        pattern = (torch.arange(3 * size**2) % 251 / 250).view(1, 3, size, size)
        return self(pattern.to(self.mean.device), [EMBEDDING])[EMBEDDING].cpu()

    def matches(self, signature: Tensor) -> bool:
        own, tolerance = self.signature(), 0.01 * signature.norm()
        return own.shape == signature.shape and bool((own - signature).norm() <= tolerance)

    @abstractmethod
    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]: ...
