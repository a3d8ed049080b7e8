"""Dividing the development cases, so that no patient is on both sides of a training."""

import logging
from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case, classes_of, listing, unit_indices
from dubito.data.findings import FEWEST_CASES
from dubito.data.splits import MIN_CASES, TooFewCasesError
from dubito.data.stratify import deal
from dubito.data.task import Output
from dubito.experiments.study.columns import Masks

logger = logging.getLogger(__name__)

_DEALS = 20  # where patients have cases of several classes, one deal may leave a fold without one


def deal_cases(
    cases: Sequence[Case], outputs: Sequence[Output], folds: int, noun: str, seed: int
) -> tuple[np.ndarray, list[Output]]:
    """Each case's fold, and the outputs that have every class in every fold."""
    units, names = unit_indices(cases), classes_of(cases)
    counts = np.zeros((units.max() + 1, len(names)), np.int64)
    np.add.at(counts, units, [np.isin(names, case.labels) for case in cases])
    if len(counts) < folds:
        raise TooFewCasesError(
            f"{folds} folds need at least {folds} {noun}, and there are {len(counts)}. "
            "Add cases, or lower --folds."
        )
    random, sizes = np.random.default_rng(seed), {str(fold): 1.0 for fold in range(folds)}
    labels = {output: output.indices(cases) for output in outputs}
    best, kept = np.zeros(0), list[Output]()
    for attempt in range(_DEALS):
        # First by cases, for folds of one size. Then by units alone, which spreads a rare class.
        weights = counts if attempt < _DEALS / 2 else counts.clip(max=1)
        fold_of = np.array(deal(weights, sizes, random)).astype(np.int64)[units]
        served = [
            output
            for output, own in labels.items()
            if all(_counts(output, own[fold_of == fold]).all() for fold in range(folds))
            and all(can_learn(output, own[fold_of != fold]) for fold in range(folds))
        ]
        if len(served) > len(kept):
            best, kept = fold_of, served
        if len(kept) == len(outputs):
            break
    for output in (each for each in outputs if each not in kept):
        why = _why_undivided(output, labels[output], units, folds, noun)
        if not kept:
            raise TooFewCasesError(why)
        logger.warning("%s is left out of the study. %s", output.finding, why)
    return best, kept


def leave_out_each(
    cases: Sequence[Case], outputs: Sequence[Output], column: str, masks: Masks
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each value, the cases to train on and those to score.

    Cases with no value are in neither, and nor are a scored patient's cases with another value.
    """
    own = {value: mask[: len(cases)] for value, mask in masks.items() if mask[: len(cases)].any()}
    units, has_value, found = unit_indices(cases), np.any(list(own.values()), axis=0), {}
    for value, scored in own.items():
        trained = has_value & ~np.isin(units, units[scored])
        for output in outputs:
            if not can_learn(output, output.indices(cases)[trained]):
                raise TooFewCasesError(
                    f"--holdout {column}: without '{value}', too few cases of "
                    f"{listing(map(output.named, output.classes))} are left to train on. Each "
                    f"class must be found under two values of {column}."
                )
        found[value] = np.flatnonzero(trained), np.flatnonzero(scored)
    return found


def can_learn(output: Output, labels: np.ndarray) -> bool:
    least = FEWEST_CASES if output.finding else 1
    return len(labels) >= MIN_CASES and _counts(output, labels).min() >= least


def _counts(output: Output, labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels[labels >= 0], minlength=len(output.classes))


def _why_undivided(
    output: Output, labels: np.ndarray, units: np.ndarray, folds: int, noun: str
) -> str:
    bearers = [len(set(units[labels == index])) for index in range(len(output.classes))]
    if (fewest := min(bearers)) >= folds:
        return (
            f"The {len(set(units)):,} {noun} cannot be divided so that each of {folds} folds has "
            "every class and leaves enough cases to train on. Add cases, or change --folds."
        )
    remedy = f"Use --folds {fewest}, add" if fewest > 1 else "Add"
    return (
        f"The class '{output.classes[bearers.index(fewest)]}' would be missing from a fold: "
        f"{folds} folds need it in {folds} {noun}, and it is in {fewest}. "
        f"{remedy} cases of that class, or leave the class out."
    )
