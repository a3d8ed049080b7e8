"""Which cases develop the model and which test it, in which folds, and whether they are enough."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.splits import MIN_CASES, TooFewCasesError
from dubito.data.stratify import deal
from dubito.data.task import Output
from dubito.data.units import unit_noun
from dubito.experiments.study.columns import SITE, Clinician, Masks, read_clinician, subgroups_of
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

INTERNAL, EXTERNAL, TEST = "internal", "external", "test"

_DEALS = 20  # where patients have cases of several classes, one deal may leave a fold without one


@dataclass(frozen=True)
class Cohort:
    """Cases that are reported together."""

    name: str  # its key in study.json
    title: str
    rows: np.ndarray  # places among the study's cases


@dataclass(frozen=True)
class Design:
    dataset: Dataset  # with the roles of the model that is saved
    output: Output
    cases: list[Case]  # the development cases, then those held out
    folds: np.ndarray  # (development cases,) from 0
    holdout: str | None
    subgroups: dict[str, Masks]
    clinician: Clinician | None
    seed: int

    @cached_property
    def labels(self) -> np.ndarray:
        return self.output.indices(self.cases)

    @cached_property
    def units(self) -> np.ndarray:
        return unit_indices(self.cases)

    @property
    def noun(self) -> str:
        """What the independent units are called, in the plural."""
        return unit_noun(self.dataset)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def watched(self) -> dict[str, list[int]]:
        """What is set against the rest, by name: the positive classes together, else each class."""
        output = self.output
        if output.positive_name:
            return {output.positive_name: list(output.numbers(output.positive))}
        return {name: [index] for index, name in enumerate(output.classes)}

    def risks(self, probabilities: np.ndarray) -> np.ndarray:
        """From (N, classes) to (N, watched)."""
        return np.column_stack([probabilities[:, x].sum(1) for x in self.watched.values()])

    def are_watched(self, labels: np.ndarray) -> np.ndarray:
        """From class indices (N,) to (N, watched)."""
        return np.column_stack([np.isin(labels, x) for x in self.watched.values()])

    @property
    def cohorts(self) -> list[Cohort]:
        developing, held = np.split(np.arange(len(self.cases)), [len(self.folds)])
        cohorts = [Cohort(INTERNAL, "Cross-validation (internal)", developing)]
        if self.holdout:
            cohorts.append(Cohort(EXTERNAL, f"{self.holdout} (external)", held))
        elif len(held):  # a supplied split may well come from the same hospital
            cohorts.append(Cohort(TEST, "Test split (internal)", held))
        return cohorts


def design_study(
    dataset: Dataset,
    output: Output,
    folds: int,
    holdout: str | None,
    by: Sequence[str],
    compare: str | None,
    seed: int,
) -> Design:
    """Of a data set whose cases have their roles."""
    developing, held = dataset.in_role("fit", "tune", "calibration"), dataset.in_role("test")
    cases = [*developing, *held]
    if absent := [name for name in output.classes if held and name not in _classes_in(held)]:
        place = f"--holdout {holdout}" if holdout else "The test split"
        raise DubitoError(
            f"{place} has no case of {listing(absent)}, so its AUROC cannot be measured. "
            "Hold out other cases, or judge these with `dubito evaluate`."
        )
    design = Design(
        dataset,
        output,
        cases,
        _deal(developing, output, folds, unit_noun(dataset), seed),
        holdout,
        subgroups_of(cases, by),
        read_clinician(cases, compare, output) if compare else None,
        seed,
    )
    _check_clinician(design)
    for site, among in design.subgroups.get(SITE, {}).items():
        if absent := [c for i, c in enumerate(output.classes) if i not in design.labels[among]]:
            logger.warning(
                f"The site '{site}' has no case of {listing(absent)}. The model may learn to "
                "recognise the site in place of the disease."
            )
    return design


def has_enough_to_compare(design: Design, rows: np.ndarray) -> bool:
    """Whether the clinician rated at least two cases of each watched class, and two others."""
    assert design.clinician is not None
    labels = design.labels[rows[np.isfinite(design.clinician.values[rows])]]
    return all(2 <= count <= len(labels) - 2 for count in design.are_watched(labels).sum(0))


def _check_clinician(design: Design) -> None:
    if design.clinician and not any(has_enough_to_compare(design, c.rows) for c in design.cohorts):
        raise DubitoError(
            f"--compare {design.clinician.column}: too few cases have a value. "
            "Fill it in for at least two cases of each class."
        )


def _classes_in(cases: Sequence[Case]) -> set[str]:
    return {case.label for case in cases}


def _deal(cases: Sequence[Case], output: Output, folds: int, noun: str, seed: int) -> np.ndarray:
    """Each case's fold. No unit is parted, and every fold has every class."""
    units, labels = unit_indices(cases), output.indices(cases)
    counts = np.zeros((units.max() + 1, len(output.classes)), np.int64)
    np.add.at(counts, (units, labels), 1)
    if len(counts) < folds:
        raise TooFewCasesError(
            f"{folds} folds need at least {folds} {noun}, and there are {len(counts)}. "
            "Add cases, or lower --folds."
        )
    bearers = np.count_nonzero(counts, axis=0)
    if (fewest := int(bearers.min())) < folds:
        remedy = f"Use --folds {fewest}, add" if fewest > 1 else "Add"
        raise TooFewCasesError(
            f"The class '{output.classes[bearers.argmin()]}' would be missing from a fold: "
            f"{folds} folds need it in {folds} {noun}, and it is in {fewest}. "
            f"{remedy} cases of that class, or leave the class out."
        )
    random, sizes = np.random.default_rng(seed), {str(fold): 1.0 for fold in range(folds)}
    for attempt in range(_DEALS):
        # First by cases, for folds of one size. Then by units alone, which spreads a rare class.
        weights = counts if attempt < _DEALS / 2 else counts.clip(max=1)
        fold_of = np.array(deal(weights, sizes, random)).astype(np.int64)
        totals = np.array([counts[fold_of == fold].sum(0) for fold in range(folds)])
        if totals.all() and len(cases) - totals.sum(1).max() >= MIN_CASES:
            return fold_of[units]
    raise TooFewCasesError(
        f"The {len(counts):,} {noun} cannot be divided so that each of {folds} folds has every "
        f"class and leaves {MIN_CASES} cases to train on. Add cases, or change --folds."
    )
