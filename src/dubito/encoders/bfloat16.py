"""Transformer blocks whose matrix products are in bfloat16, through oneDNN.

The weights are laid out for the processor once, and not for every batch. Attention, the norms and
the residual stream stay in float32: rounding attention's scores would double the error.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from dubito.encoders.vit import Block, attend

_USUAL_ROWS = 512  # tokens in a batch, as a hint for the layout


def can_pack() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Bfloat16Block:
    def __init__(self, block: Block) -> None:
        self.heads, self.norm1, self.norm2 = block.heads, block.norm1, block.norm2
        self.qkv, self.project = _Linear(block.qkv), _Linear(block.project, block.scale1)
        self.expand, self.contract = _Linear(block.expand), _Linear(block.contract, block.scale2)

    def __call__(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        attended = attend(self.qkv(self.norm1(x)).float(), self.heads, class_token_only)
        x = (x[:, :1] if class_token_only else x) + self.project(attended)
        return x + self.contract(self.expand(self.norm2(x), gelu=True))


class _Linear:
    """A linear layer, with the `scale` after it."""

    def __init__(self, layer: nn.Linear, scale: Tensor | None = None) -> None:
        self.layer, self.scale = layer, torch.ones_like(layer.bias) if scale is None else scale
        self.bias = (self.scale * layer.bias).bfloat16()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self._weight(), _USUAL_ROWS)

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        return _WithGradient.apply(x.bfloat16(), self, gelu)

    def product(self, x: Tensor, gelu: bool) -> Tensor:
        after, algorithm = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, after, [], algorithm)

    @cached_property
    def weight(self) -> Tensor:
        """Only gradients need this second copy."""
        return self._weight()

    def _weight(self) -> Tensor:
        return (self.scale[:, None] * self.layer.weight).bfloat16()


class _WithGradient(torch.autograd.Function):
    """oneDNN's products have no gradient of their own, and attacks need that of the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: _Linear, gelu: bool) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(x if gelu else None)
        return layer.product(x, gelu)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if (x := ctx.saved_tensors[0]) is not None:
            gradient = torch.ops.aten.gelu_backward(gradient, ctx.layer.product(x, gelu=False))
        return gradient @ ctx.layer.weight, None, None
