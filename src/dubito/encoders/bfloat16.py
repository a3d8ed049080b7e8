"""Transformer blocks whose matrix products are in bfloat16, through oneDNN.

The weights are laid out for the processor once, and not for every batch. Attention, the norms and
the residual stream stay in float32: rounding attention's scores would double the error.
"""

from collections.abc import Collection, Sequence
from functools import cache, cached_property
from math import prod
from typing import Any, cast

import torch
from torch import Tensor, nn

from dubito.encoders.vit import Block, VitEncoder, attend

Pass = tuple[Tensor, Collection[int]]  # the pixels of a view, and the blocks that are read of it

_USUAL_ROWS = 512  # tokens in a batch, as a hint for the layout


def can_pack() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Bfloat16Vit:
    def __init__(self, encoder: VitEncoder) -> None:
        self.encoder = encoder
        self.blocks = [Bfloat16Block(cast(Block, block)) for block in encoder.blocks]
        self._positions = cache(encoder.positions_for)

    def __call__(self, pixels: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        return self.encoder.through(self.blocks, self._tokens(pixels), blocks)

    def together(self, passes: Sequence[Pass]) -> list[dict[int, Tensor]]:
        """Several views in one pass, so that each weight is fetched from memory once.

        None of them may ask for the embedding.
        """
        order = sorted(range(len(passes)), key=lambda view: -max(passes[view][1]))
        tokens = [self._tokens(passes[view][0]) for view in order]
        rows = torch.cat([x.flatten(0, 1) for x in tokens])
        outputs: list[dict[int, Tensor]] = [{} for _ in passes]
        for number, block in enumerate(self.blocks[: max(passes[order[0]][1])], 1):
            going_on = sum(max(blocks) >= number for _, blocks in passes)
            shapes = [(x.shape[0], x.shape[1]) for x in tokens[:going_on]]
            counts = list(map(prod, shapes))
            rows = block.of_rows(rows[: sum(counts)], shapes)
            for view, own, shape in zip(order, rows.split(counts), shapes, strict=False):
                if number in passes[view][1]:
                    outputs[view][number] = own.unflatten(0, shape)
        return outputs

    def _tokens(self, pixels: Tensor) -> Tensor:
        return self.encoder.tokens(self.encoder.normalise(pixels), self._positions)


class Bfloat16Block:
    def __init__(self, block: Block) -> None:
        self.heads, self.norm1, self.norm2 = block.heads, block.norm1, block.norm2
        self.qkv, self.project = _Linear(block.qkv), _Linear(block.project, block.scale1)
        self.expand, self.contract = _Linear(block.expand), _Linear(block.contract, block.scale2)

    def __call__(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        attended = attend(self.qkv(self.norm1(x)).float(), self.heads, class_token_only)
        return self._after_attention(x[:, :1] if class_token_only else x, attended)

    def of_rows(self, rows: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        """For the tokens of several batches, end to end. `shapes` are their images and tokens."""
        each = zip(self.qkv(self.norm1(rows)).split(list(map(prod, shapes))), shapes, strict=True)
        attended = [attend(qkv.float().unflatten(0, shape), self.heads) for qkv, shape in each]
        return self._after_attention(
            rows, torch.cat([x.flatten(0, 1).bfloat16() for x in attended])
        )

    def _after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.project(attended)
        return x + self.contract(self.expand(self.norm2(x), gelu=True))


class _Linear:
    """A linear layer, with the `scale` after it."""

    def __init__(self, layer: nn.Linear, scale: Tensor | None = None) -> None:
        self.layer, self.scale = layer, torch.ones_like(layer.bias) if scale is None else scale
        self.bias = (self.scale * layer.bias).bfloat16()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self._weight(), _USUAL_ROWS)

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        if x.requires_grad:
            return _WithGradient.apply(x.bfloat16(), self, gelu)
        return self.product(x.bfloat16(), gelu)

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
