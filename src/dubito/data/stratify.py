"""Splitting and sampling cases with the classes in proportion, and never parting a unit."""

from collections.abc import Mapping, Sequence

import numpy as np


def deal(
    counts: np.ndarray,
    sizes: Mapping[str, float],
    rng: np.random.Generator,
    needs_every_class: str | None = None,
) -> list[str]:
    """A part's name for each row of `counts` (units, classes). `sizes` are relative.

    Each unit goes to the part that is least full of its classes, as seats go to parties under
    Sainte-Laguë. The parts fill at the same rate, so none collects the large units or the small.
    """
    names = [name for name, size in sizes.items() if size > 0]
    shares = np.array([sizes[name] for name in names], float)
    targets = np.outer(shares / shares.sum(), counts.sum(axis=0).clip(min=1))
    filled = np.zeros_like(targets)
    parts = np.full(len(counts), -1)

    # Large units go first, while there is room to make up for them.
    order = rng.permutation(len(counts))
    order = order[np.argsort(-np.log2(counts.sum(axis=1)[order]).astype(int), kind="stable")]
    if needs_every_class is not None:
        part = names.index(needs_every_class)
        for column in np.argsort(np.count_nonzero(counts, axis=0), kind="stable"):
            if not filled[part, column]:
                unit = order[counts[order, column].argmax()]
                parts[unit] = part
                filled[part] += counts[unit]
    for unit in order[parts[order] < 0]:
        row = counts[unit]
        parts[unit] = part = ((filled + row / 2) / targets @ row).argmin()
        filled[part] += row
    return [names[part] for part in parts]


def deal_folds(
    labels: np.ndarray, units: np.ndarray, folds: int, seed: int | None = None
) -> np.ndarray:
    """Each case's fold. Whole units are dealt in turn, class by class, shuffled if seeded."""
    distinct, unit_of = np.unique(units, return_inverse=True)
    if seed is not None:
        unit_of = np.random.default_rng(seed).permutation(len(distinct))[unit_of]
    unit_labels = np.zeros(len(distinct), np.int64)
    np.maximum.at(unit_labels, unit_of, labels)
    return (unit_labels.argsort(kind="stable").argsort() % folds)[unit_of]


def stratified_sample(labels: Sequence[str], size: int, seed: int) -> np.ndarray:
    """Positions, with one of every class first and then the classes in proportion."""
    order = np.random.default_rng(seed).permutation(len(labels))
    shuffled, turn = np.array(labels)[order], np.zeros(len(labels))
    for label in set(labels):
        members = np.flatnonzero(shuffled == label)
        turn[members] = (np.arange(len(members)) + 0.5) / len(members)
        turn[members[0]] = 0
    return np.sort(order[np.argsort(turn, kind="stable")[:size]])
