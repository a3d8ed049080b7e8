"""Transformer blocks whose matrix products are in 8-bit integers, through oneDNN.

Integer sums are exact and no scale depends on the batch, so no image affects another. Attention,
the norms and the residual stream stay in float32.
"""

from functools import reduce

import torch
from torch import Tensor, nn

from dubito.encoders.vit import Block, attend

GROUP = 16  # channels that are rotated together; a block's widths must be multiples of it
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 4) / GROUP**0.5
_LARGEST, _ZERO = 127, 128  # oneDNN is fast only with unsigned inputs, so they count from 128
_ROUNDER = 1.5 * 2**23  # once this is added, a float's low byte is its nearest integer
_ROWS = 136  # tokens at a time, so that their hidden layer stays in the core's cache


class Int8Block:
    def __init__(self, block: Block, usual: Tensor) -> None:
        """`usual` holds examples of the block's input (N, L, D), from which scales are set."""
        self.heads = block.heads
        normed = block.norm1(usual)
        self.qkv = _AfterNorm(block.norm1, block.qkv, normed)
        attended = attend(block.qkv(normed), block.heads)
        self.project = _IntoResidual(block.project, block.scale1, attended)
        usual = usual + block.scale1 * block.project(attended)
        normed = block.norm2(usual)
        self.expand = _AfterNorm(block.norm2, block.expand, normed, gelu=True)
        hidden = nn.functional.gelu(block.expand(normed))
        self.contract = _IntoResidual(block.contract, block.scale2, hidden)
        self.usual_output = usual + block.scale2 * block.contract(hidden)

    def __call__(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        attended = attend(self.qkv(x), self.heads, class_token_only)
        x = self.project(attended).add_(x[:, :1] if class_token_only else x)
        for tokens in x.view(-1, x.shape[-1]).split(_ROWS):
            tokens += self.contract(self.expand(tokens))
        return x


class _Product:
    """A few channels of a transformer are far larger than the rest, and would take every step.

    So the input's channels are balanced against the weights (the idea of SmoothQuant) and mixed by
    a rotation (that of QuaRot). The weights undo both, and have a scale for each output.
    """

    def __init__(self, weight: Tensor, usual: Tensor) -> None:
        usual = usual.flatten(0, -2)
        self.centre = usual.mean(0)
        spread = (usual - self.centre).square().mean(0).sqrt()
        self.gain = (_floored(weight.square().sum(0).sqrt()) / _floored(spread)).sqrt()
        rotated = _rotate(weight / self.gain)
        step = _step(rotated)
        steps = rotated.div_(step).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(steps.to(torch.int8), None)
        self.step, self.zeros = step[:, 0], torch.zeros(len(step), dtype=torch.int64)
        self.offset = -_ZERO * steps.sum(1) * self.step
        self.at_centre = steps @ _rotate(self.centre * self.gain) * self.step

    def multiply(self, rounded: Tensor, step: float, bias: Tensor, gelu: bool = False) -> Tensor:
        """`rounded` holds the input's steps, plus `_ROUNDER` and `_ZERO`."""
        steps = rounded.view(torch.int32).to(torch.uint8)
        after = ("gelu", [], "none") if gelu else ("none", [], "")
        return torch.ops.onednn.qlinear_pointwise(
            steps, step, 0, self.packed, self.step, self.zeros, bias, 1.0, 0, torch.float32, *after
        )


class _AfterNorm(_Product):
    """A norm and the layer after it. Normalised tokens are of like size, so share a fixed step."""

    def __init__(
        self, norm: nn.LayerNorm, layer: nn.Linear, usual: Tensor, gelu: bool = False
    ) -> None:
        super().__init__(layer.weight, usual)
        self.unit = float(_step(_rotate((usual - self.centre) * self.gain)).max())
        gain = self.gain / self.unit
        self.norm = (norm.normalized_shape, norm.weight * gain, (norm.bias - self.centre) * gain)
        self.bias = layer(self.centre) + self.unit * self.offset
        self.eps, self.gelu = norm.eps, gelu

    def __call__(self, x: Tensor) -> Tensor:
        steps = _rotate(nn.functional.layer_norm(x, *self.norm, self.eps))
        rounded = steps.add_(_ROUNDER + _ZERO).clamp_(_ROUNDER, _ROUNDER + 255)
        return self.multiply(rounded, self.unit, self.bias, self.gelu)


class _IntoResidual(_Product):
    """A layer and the scale after it. Its inputs vary widely, so each token has its own step."""

    def __init__(self, layer: nn.Linear, scale: Tensor, usual: Tensor) -> None:
        super().__init__(scale[:, None] * layer.weight, usual)
        self.bias = scale * layer(self.centre) - self.at_centre  # exact at the usual input
        self.rounder = torch.full_like(self.gain, _ROUNDER + _ZERO)

    def __call__(self, x: Tensor) -> Tensor:
        """Overwrites `x`."""
        x = _rotate(x.mul_(self.gain))
        step = _step(x)
        y = self.multiply(torch.addcmul(self.rounder, x, step.reciprocal(), out=x), 1.0, self.offset)
        return torch.addcmul(self.bias, y, step, out=y)


def _rotate(x: Tensor) -> Tensor:
    return (x.reshape(-1, GROUP) @ _HADAMARD).view(x.shape)


def _step(x: Tensor) -> Tensor:
    peak = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
    return peak.clamp_min_(1e-20).div_(_LARGEST)


def _floored(sizes: Tensor) -> Tensor:
    """A channel that is silent in the examples need not be silent in an image."""
    return sizes + 0.25 * sizes.mean() + 1e-12
