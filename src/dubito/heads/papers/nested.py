"""The nested ensemble (Eqs. 20-25): draws are aggregated within members, then across them."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor
from torch.nn import functional as F

from dubito.uncertainty.measures import votes

Weak = TypeVar("Weak")

USUAL_IOTA = 0.2


def nested_ensemble(
    draws: Tensor, lower: Callable[[Tensor], Weak], upper: Callable[[list[Weak]], Tensor]
) -> Tensor:
    """Eq. 20: `lower` sums up each member's draws (N, M, C), and `upper` combines the results."""
    return upper([lower(group) for group in draws.unbind(1)])


def count_votes(group: Tensor) -> Tensor:
    """Eqs. 21 and 24: one member's votes for each class (N, C)."""
    return F.one_hot(votes(group), group.shape[-1]).sum(1)


def majority(counts: list[Tensor]) -> Tensor:
    """Eqs. 22 and 23: the class with most votes over all members (N,)."""
    return sum(counts[1:], counts[0]).argmax(-1)


def member_probabilities(draws: Tensor, iota: float | Tensor) -> Tensor:
    """Eq. 25's inner sum: from draws (N, K, M, C) to probabilities (N, K, C)."""
    return (-(draws - 1).square() / iota).softmax(-1).mean(2)
