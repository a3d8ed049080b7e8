"""Banks of noise that are drawn once and saved with the model.

Every case meets the same noise, so its result depends on nothing but its pixels. The bank's
sampling error is then a bias that all cases share, which is why it is spread evenly.
"""

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine


def even_normal(members: int, draws: int, classes: int) -> Tensor:
    """Standard normal noise (K, M, C) from a Sobol sequence, even in each member and overall."""
    seed = int(torch.randint(2**31, ()))
    uniform = SobolEngine(classes, scramble=True, seed=seed).draw(members * draws)
    normal = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
    return (normal @ _contrasts_first(classes)).view(members, draws, classes)


def antithetic_normal(steps: int, members: int, draws: int, classes: int) -> Tensor:
    """Standard normal noise (S, K, M, C) in which draws come in mirrored pairs."""
    half = torch.randn(steps, members, (draws + 1) // 2, classes)
    return torch.cat([half, -half], 2)[:, :, :draws].contiguous()


def dropout_masks(passes: int, width: int, rate: float) -> Tensor:
    """Scaled masks (K, width) in which each unit is dropped in its fair share of the passes."""
    strata = torch.rand(passes, width).argsort(0)
    return ((strata + torch.rand(passes, width)) / passes >= rate) / (1 - rate)


def _contrasts_first(classes: int) -> Tensor:
    """A rotation that spends Sobol's best coordinates on the differences between classes."""
    rows = torch.ones(classes, classes).tril()
    rows[:-1, 1:] -= torch.diag(torch.arange(1.0, classes))
    return rows / rows.norm(dim=1, keepdim=True)
