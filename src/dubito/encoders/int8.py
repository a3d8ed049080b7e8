"""Transformer blocks whose matrix products are in 8-bit integers, through oneDNN.

Integer sums are exact and each token has its own scale, so no image affects another. Attention,
the norms and the residual stream stay in float32.
"""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.vit import Block, attend

GROUP = 16  # channels that are rotated together; a block's widths must be multiples of it
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 4) / GROUP**0.5
_LARGEST, _ZERO = 127, 128  # oneDNN is fast only with unsigned inputs, so they count from 128
_ROUNDER = 1.5 * 2**23  # once this is added, a float's low byte is its nearest integer
_AS_FLOATS: tuple = (1.0, 0, torch.float32, "none", [], "")  # no scale, and no activation
_ROWS = 272  # tokens at a time, so that their hidden layer stays near the core


class Int8Block:
    def __init__(self, block: Block, usual: Tensor) -> None:
        """`usual` holds examples of the block's input (N, L, D)."""
        self.heads = block.heads
        normed = block.norm1(usual)
        self.qkv = _Linear(block.qkv, normed, norm=block.norm1)
        attended = attend(block.qkv(normed), block.heads)
        self.project = _Linear(block.project, attended, scale=block.scale1)
        usual = usual + block.scale1 * block.project(attended)
        normed = block.norm2(usual)
        self.expand = _Linear(block.expand, normed, norm=block.norm2)
        hidden = F.gelu(block.expand(normed))
        self.contract = _Linear(block.contract, hidden, scale=block.scale2)
        self.usual_output = usual + block.scale2 * block.contract(hidden)

    def __call__(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        attended = attend(self.qkv(x), self.heads, class_token_only)
        x = self.project(attended).add_(x[:, :1] if class_token_only else x)
        for tokens in x.view(-1, x.shape[-1]).split(_ROWS):
            tokens += self.contract(torch.ops.aten.gelu_(self.expand(tokens)))
        return x


class _Linear:
    """A linear layer, with the `norm` before it or the `scale` after it.

    A few channels of a transformer are far larger than the rest, and would take all 255 steps.
    So the input's channels are balanced against the weights (the idea of SmoothQuant) and mixed by
    a rotation (that of QuaRot). The weights undo both, and have a step for each output.
    """

    def __init__(
        self,
        layer: nn.Linear,
        usual: Tensor,
        norm: nn.LayerNorm | None = None,
        scale: Tensor | None = None,
    ) -> None:
        scale = torch.ones_like(layer.bias) if scale is None else scale
        weight, usual = scale[:, None] * layer.weight, usual.flatten(0, -2)
        centre = usual.mean(0)
        spread = (usual - centre).square().mean(0).sqrt()
        self.gain = (_floored(weight.square().sum(0).sqrt()) / _floored(spread)).sqrt()
        rotated = _rotate(weight.div_(self.gain))
        step = _step(rotated)
        steps = rotated.div_(step).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(steps.to(torch.int8), None)
        self.step, self.zeros = step[:, 0], torch.zeros(len(step), dtype=torch.int64)
        self.offset = -_ZERO * steps.sum(1) * self.step
        self.rounder = torch.full_like(self.gain, _ROUNDER + _ZERO)
        self.bias = scale * layer(centre)  # so that rounding the weights costs nothing on average
        self.norm = None
        if norm is None:
            self.bias -= steps @ _rotate(centre * self.gain) * self.step
        else:  # it applies the gain for free, and centres the input too
            affine = (norm.weight * self.gain, (norm.bias - centre) * self.gain)
            self.norm = (norm.normalized_shape, *affine, norm.eps)

    def __call__(self, x: Tensor) -> Tensor:
        """Without a norm, this overwrites `x`."""
        x = _rotate(F.layer_norm(x, *self.norm) if self.norm else x.mul_(self.gain))
        step = _step(x)
        torch.addcmul(self.rounder, x, step.reciprocal(), out=x)
        steps = (x.view(torch.int32).to(torch.uint8), 1.0, 0)
        weights = (self.packed, self.step, self.zeros, self.offset)
        y = torch.ops.onednn.qlinear_pointwise(*steps, *weights, *_AS_FLOATS)
        return torch.addcmul(self.bias, y, step, out=y)


def _rotate(x: Tensor) -> Tensor:
    return (x.reshape(-1, GROUP) @ _HADAMARD).view(x.shape)


def _step(x: Tensor) -> Tensor:
    peak = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
    return peak.clamp_min_(1e-20).div_(_LARGEST)


def _floored(sizes: Tensor) -> Tensor:
    """A channel that is silent in the examples need not be silent in an image."""
    return sizes + 0.25 * sizes.mean() + 1e-12
