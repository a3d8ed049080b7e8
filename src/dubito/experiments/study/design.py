"""Which cases train each model and which test it, and which are reported together."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.task import Output
from dubito.data.units import unit_noun
from dubito.evaluation.table import PredictionTable
from dubito.experiments.study.columns import (
    SITE,
    Clinician,
    Masks,
    read_clinician,
    subgroups_of,
    values_of,
)
from dubito.experiments.study.folds import deal_cases, leave_out_each
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

INTERNAL, EXTERNAL, TEST = "internal", "external", "test"
_TEST_SPLIT = "Test split (internal)"


class Split(NamedTuple):
    """One training. Cases are given by their places among the study's."""

    fold: int | str  # as the table of predictions shows it
    title: str
    trained: np.ndarray | None  # None for the final model, whose cases have their roles already
    scored: np.ndarray


@dataclass(frozen=True, eq=False)
class Validation:
    name: str  # its key in study.json
    title: str
    splits: list[Split]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.sort(np.concatenate([split.scored for split in self.splits]))


@dataclass(frozen=True, eq=False)
class Cohort:
    """What is reported together: the cases of one validation that have a label for one output."""

    validation: Validation
    output: Output
    rows: np.ndarray  # places among the study's cases
    labels: np.ndarray

    @property
    def title(self) -> str:
        return self.output.named(self.validation.title)

    def select(self, table: PredictionTable) -> PredictionTable:
        """Its rows of one method's table, in the order of `rows`."""
        return table.where(_validation=self.validation.name).of_output(self.output)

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

    def has_both_sides(self, among: np.ndarray, least: int = 1) -> bool:
        """Whether these of its cases hold so many of each watched class, and so many others."""
        truly = self.are_watched(self.labels[among])
        return bool(min(truly.sum(0).min(), (~truly).sum(0).min()) >= least)


@dataclass(frozen=True)
class Design:
    dataset: Dataset  # with the roles of the model that is saved
    outputs: list[Output]
    cases: list[Case]  # the development cases, then those held out
    validations: list[Validation]  # the cross-validation comes first
    holdout: str | None  # COLUMN=VALUE
    in_turn: str | None  # the subgroups that are each left out
    subgroups: dict[str, Masks]
    clinician: Clinician | None
    seed: int

    @cached_property
    def units(self) -> np.ndarray:
        return unit_indices(self.cases)

    @property
    def noun(self) -> str:
        """What the independent units are called, in the plural."""
        return unit_noun(self.dataset)

    @property
    def internal(self) -> Validation:
        return self.validations[0]

    @property
    def positive(self) -> str | None:
        return self.outputs[0].positive_name

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """Those that have every class."""
        found = []
        for validation in self.validations:
            for output in self.outputs:
                labels = output.indices([self.cases[row] for row in validation.rows])
                known = labels >= 0
                if len(set(labels[known])) == len(output.classes):
                    found.append(Cohort(validation, output, validation.rows[known], labels[known]))
        return found

    def cohorts_of(self, validation: Validation) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.validation is validation]

    def rated(self) -> Iterator[tuple[Cohort, np.ndarray]]:
        """Each cohort that the clinician rated enough of, and which of its cases."""
        for cohort in self.cohorts:
            if self.clinician and self.clinician.finding == cohort.output.finding:
                among = np.isfinite(self.clinician.values[cohort.rows])
                if cohort.has_both_sides(among, 2):
                    yield cohort, among


def design_study(
    dataset: Dataset,
    outputs: Sequence[Output],
    folds: int,
    holdout: str | None,
    by: Sequence[str],
    compare: str | None,
    seed: int,
) -> Design:
    """Of a data set whose cases have their roles. `holdout` is COLUMN=VALUE, or COLUMN."""
    developing, held = dataset.in_role("fit", "tune", "calibration"), dataset.in_role("test")
    cases, subgroups = [*developing, *held], subgroups_of([*developing, *held], by)
    fold_of, outputs = deal_cases(developing, outputs, folds, unit_noun(dataset), seed)
    splits = [
        Split(k + 1, f"fold {k + 1} of {folds}", *map(np.flatnonzero, (fold_of != k, fold_of == k)))
        for k in range(folds)
    ]
    validations, in_turn = [Validation(INTERNAL, "Cross-validation (internal)", splits)], None
    if holdout and "=" not in holdout:
        in_turn, masks = values_of(cases, holdout)
        subgroups[in_turn], each = masks, leave_out_each(developing, outputs, in_turn, masks)
        splits = [Split(EXTERNAL, f"without {value}", *rows) for value, rows in each.items()]
        validations.append(Validation(EXTERNAL, f"Each {in_turn} left out (external)", splits))
        holdout = None
    if held:  # a supplied split may well come from the same hospital
        name, title = (EXTERNAL, f"{holdout} (external)") if holdout else (TEST, _TEST_SPLIT)
        final = Split(name, "the final model", None, np.arange(len(developing), len(cases)))
        validations.append(Validation(name, title, [final]))
    clinician = read_clinician(cases, compare, outputs) if compare else None
    design = Design(
        dataset, outputs, cases, validations, holdout, in_turn, subgroups, clinician, seed
    )
    _check(design)
    return design


def _check(design: Design) -> None:
    for validation in design.validations[1:]:
        cases = [design.cases[row] for row in validation.rows]
        lacks = [
            f"{validation.title} has no case of {listing(map(output.named, absent))}, so its AUROC "
            "cannot be measured."
            for output in design.outputs
            if (absent := [x for x in output.classes if x not in map(output.label_of, cases)])
        ]
        if not design.cohorts_of(validation):
            remedy = "Hold out other cases, or judge these with `dubito evaluate`."
            raise DubitoError(f"{lacks[0]} {remedy}")
        for lack in lacks:
            logger.warning("%s", lack)
    if design.clinician and not any(design.rated()):
        raise DubitoError(
            f"--compare {design.clinician.column}: too few cases have a value. "
            "Fill it in for at least two cases of each class."
        )
    for site, among in design.subgroups.get(SITE, {}).items():
        present = {label for row in np.flatnonzero(among) for label in design.cases[row].labels}
        if absent := [name for name in design.dataset.classes if name not in present]:
            logger.warning(
                f"The site '{site}' has no case of {listing(absent)}. The model may learn to "
                "recognise the site in place of the disease."
            )
