"""Muon (Jordan et al. 2024), which steps as far along rare directions as along common ones.

Fine detail is such a direction, and under AdamW a network needs about three times the epochs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 4  # as its authors tuned it


class Muon(torch.optim.AdamW):
    """A group that is `orthogonal` gets Muon's steps, and the others AdamW's.

    Its rate is the share of a weight's norm that one step moves, so that it suits any checkpoint.
    Muon in torch takes no convolutions, and timm's needs bfloat16, which many processors lack.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], half: torch.dtype | None) -> None:
        # A fused step would take over from float16's scaler the skipping of an overflow.
        super().__init__(groups, fused=half != torch.float16)
        self._dtype = torch.bfloat16 if half == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in (x for x in self.param_groups if x.get("orthogonal")):
            for weight in (x for x in group["params"] if x.grad is not None):
                state = self.state[weight]
                if not state:  # AdamW expects a step in any state that it loads
                    state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
                mean = state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
                ahead = weight.grad.lerp(mean, _MOMENTUM).flatten(1)
                direction = orthogonalised(_unit(ahead).to(self._dtype)).float()
                weight.addcmul_(_unit(direction).view_as(weight), -group["lr"] * weight.norm())
                weight.grad = None  # so that AdamW passes it over
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values, which must be at most 1, moved close to 1 (Newton-Schulz)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def _unit(x: Tensor) -> Tensor:
    return x / x.norm().clamp(min=1e-12)
