"""A small ReLU network, and bounds on what it can answer anywhere in a box of inputs.

This is interval bound propagation (Gowal et al. 2018), widened to cover float32 rounding.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.heads.layers import Members
from dubito.support.errors import DubitoError

_ROUNDOFF = 2.0**-24  # the largest relative error of one float32 operation


class BoundedNetwork(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.hidden = Members[nn.Linear](nn.Linear(i, o) for i, o in pairwise(widths[:-1]))
        self.output = nn.Linear(widths[-2], widths[-1])

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = layer(x).relu()
        return self.output(x)

    def least_leads(self, low: Tensor, high: Tensor, classes: Tensor) -> Tensor:
        """Lower bounds (N, C) on the lead of each case's class over every class, within a box."""
        for layer in self.hidden:
            centre = layer((high + low) / 2)
            reach = F.linear((high - low) / 2, layer.weight.abs()) + _rounding(layer, low, high)
            low, high = (centre - reach).relu(), (centre + reach).relu()
        # Bounding a difference of two logits is tighter than bounding each.
        weight, bias = self.output.weight, self.output.bias
        gaps = weight[classes, None] - weight
        lowest = (gaps * torch.where(gaps > 0, low[:, None], high[:, None])).sum(-1)
        slack = _rounding(self.output, low, high)
        leads = lowest + (bias[classes, None] - bias) - slack - slack.gather(1, classes[:, None])
        return leads.scatter(1, classes[:, None], 0)


def require_float32(inputs: Tensor) -> None:
    """A caller can make torch multiply in fewer bits, in several ways, so try a product."""
    identity = torch.eye(64, dtype=torch.float32, device=inputs.device)
    probe = torch.full_like(identity, 1 + 2 * _ROUNDOFF)
    if inputs.element_size() < probe.element_size() or not (probe @ identity == probe).all():
        raise DubitoError(
            "A proof needs float32 arithmetic, and torch is set to use less. Call the model "
            'outside torch.autocast, and after torch.set_float32_matmul_precision("highest").'
        )


@torch.no_grad()
def _rounding(layer: nn.Linear, low: Tensor, high: Tensor) -> Tensor:
    """How far rounding can move a layer's outputs, and the bounds on them, all told.

    In any order, a float32 sum of n products is within about n roundoffs of the sum of their sizes.
    Three such sums matter: the network's own, the centre and the reach. A fourth share covers the
    few single operations around them.
    """
    sizes = F.linear(torch.maximum(low.abs(), high.abs()), layer.weight.abs(), layer.bias.abs())
    return 4 * (layer.in_features + 8) * _ROUNDOFF * sizes
