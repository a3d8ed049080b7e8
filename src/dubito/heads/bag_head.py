"""A slide's score from its tiles' features, by an attention that learned from slides' labels."""

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.encoders.stain import STAIN_WIDTH
from dubito.heads.attention import Attention
from dubito.heads.fold_heads import Projection
from dubito.heads.pooling import PoolingOptions
from dubito.support.frozen import Frozen


class BagOptions(Frozen):
    pooling: PoolingOptions
    ranks: tuple[int, ...] | None  # each class's place, where classes are ordered scores
    stain: bool  # whether it also reads DAB's intensity and the membranes' completeness


class BagHead(nn.Module):
    stain_centre: Tensor
    stain_scale: Tensor

    def __init__(self, seen: dict[str, int], classes: int, options: BagOptions) -> None:
        super().__init__()
        self.options, size = options, options.pooling.components
        self.projection = Projection(seen, size)
        inputs = size + STAIN_WIDTH * options.stain
        self.attention = Attention(inputs, options.pooling.hidden, classes, options.ranks)
        self.register_buffer("stain_centre", torch.zeros(STAIN_WIDTH))
        self.register_buffer("stain_scale", torch.ones(()))

    def describe(self, features: Features, stain: Tensor | None) -> Tensor:
        """What is kept of each tile: a few components of its features, then its stain."""
        components = self.projection(features)
        if stain is None or not self.options.stain:
            return components
        return torch.cat([components, stain.to(components)], 1)

    def fit_scale(self, described: Tensor) -> None:
        """The stain weighs as much as all the components. One scale serves all its measures, so
        that those which hardly vary, as on a slide with no DAB, stay small."""
        if self.options.stain:
            stain = described[:, -STAIN_WIDTH:]
            self.stain_centre.copy_(stain.mean(0))
            self.stain_scale.copy_(stain.var(0, correction=0).sum().clamp_min(0.01).rsqrt())

    def inputs(self, described: Tensor) -> Tensor:
        if not self.options.stain:
            return described
        stain = (described[:, -STAIN_WIDTH:] - self.stain_centre) * self.stain_scale
        return torch.cat([described[:, :-STAIN_WIDTH], stain], 1) / 2**0.5

    @torch.no_grad()
    def forward(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """On the CPU, one slide's logits by fold (1, FOLDS, C), and each tile's weight."""
        x = self.inputs(described.to(self.stain_scale.device))
        sizes = torch.tensor([len(x)], device=x.device)
        return self.attention.logits(x, sizes).cpu(), self.attention(x, sizes).mean(1).cpu()
