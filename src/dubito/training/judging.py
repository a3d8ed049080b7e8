"""The choices that training makes from held-out scores, and which cases tipped them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from dubito.heads.stacking import stack_weights

Choice = TypeVar("Choice")

_GROUPS = 4  # of patients, each left out in turn
_ENOUGH_OF_A_CLASS = 20  # cases, for its error to count in full
_FIRST_GAIN, _FURTHER_GAIN = 0.01, 0.03  # of the log loss, for a network to be worth its time


def with_decisive(
    choose: Callable[[np.ndarray], Choice], units: np.ndarray
) -> tuple[Choice, np.ndarray]:
    """The choice that all the cases give, and a mask of those without which it would differ.

    `choose` takes a mask of cases. A case outside the returned mask may certify the choice, because
    the other patients make it without that case.
    """
    groups = np.unique(units, return_inverse=True)[1] % _GROUPS
    choice = choose(np.ones(len(units), bool))
    decisive = [group for group in range(_GROUPS) if choose(groups != group) != choice]
    return choice, np.isin(groups, decisive)


def balanced_error(logits: np.ndarray, labels: np.ndarray) -> float:
    """The mean error over classes and outputs, where each class is called as if none were rare.

    `logits` are (cases, outputs, classes), and `labels` (cases, outputs) are -1 where not known.
    """
    is_class = labels[:, :, None] == np.arange(logits.shape[2])
    counts = is_class.sum(0)
    called = (logits - np.log(counts + 1)).argmax(2)
    errors = (is_class & (called != labels)[:, :, None]).sum(0) / counts.clip(min=1)
    return float(np.average(errors, weights=counts.clip(max=_ENOUGH_OF_A_CLASS)))


@dataclass(frozen=True)
class Contest:
    """What the frozen encoder and each network said of the same unseen cases."""

    frozen: np.ndarray  # logits (cases, outputs, classes)
    networks: Sequence[np.ndarray]  # the same, for each
    labels: np.ndarray  # (cases, outputs)
    units: np.ndarray

    def winners(self, among: np.ndarray) -> list[int]:
        """The network that helps the most, and then each that adds enough to those before it."""
        kept: list[int] = []
        while others := [x for x in range(len(self.networks)) if x not in kept]:
            totals = [self._losses([*kept, x], among).sum() for x in others]
            needed = _FURTHER_GAIN if kept else _FIRST_GAIN
            if min(totals) > (1 - needed) * self._losses(kept, among).sum():
                break
            kept.append(others[int(np.argmin(totals))])
        return sorted(kept)

    def gain(self, network: int) -> tuple[float, float, float]:
        """The share of the frozen encoder's log loss that it removes, with a 95% interval."""
        everyone, patients = np.ones(len(self.units), bool), np.unique_inverse(self.units)[1]
        before, after = (np.bincount(patients, self._losses(x, everyone)) for x in ([], [network]))
        ratio = after.sum() / before.sum()
        margin = 1.96 * np.linalg.norm(after - ratio * before) / before.sum()
        return float(1 - ratio), float(1 - ratio - margin), float(1 - ratio + margin)

    def _losses(self, chosen: Sequence[int], among: np.ndarray) -> np.ndarray:
        """Each case's log loss, where these networks and the frozen encoder are weighed."""
        from scipy.special import log_softmax

        members = np.stack([self.frozen, *(self.networks[x] for x in chosen)], 2)
        losses, allowed = np.zeros(len(members)), np.ones(1 + len(chosen), bool)
        for logits, labels in zip(members.swapaxes(0, 1), self.labels.T, strict=True):
            rows = np.flatnonzero(among & (labels >= 0))
            weights, intercept = stack_weights(logits[rows], labels[rows], allowed, shifts=True)
            losses[rows] -= log_softmax(weights @ logits[rows] + intercept, 1)[
                np.arange(len(rows)), labels[rows]
            ]
        return losses
