"""Which of a data set's cases a model is judged on, and what it has already seen of them."""

from dataclasses import dataclass

import numpy as np

from dubito.data.cases import Case, Dataset, unit_indices
from dubito.data.stratify import stratified_sample
from dubito.data.units import unit_noun
from dubito.model.model import Model
from dubito.readers.files import natural_key
from dubito.storage.seen_cases import CaseIndex
from dubito.support.errors import DubitoError

_USES = {"fit": "trained", "tune": "tuned", "calibration": "calibrated"}
_BASES = {
    "supplied": "The cases are the data's test split.",
    "held-out": "The cases are those that training set aside for testing.",
    "all": "No test split was found, so the cases are the whole data set.",
}


@dataclass(frozen=True)
class Selection:
    cases: list[Case]  # unreadable ones too
    basis: str  # supplied, held-out or all
    description: str
    warnings: list[str]
    seen: dict[str, int]  # how many of the cases had each role in making the model
    unit_noun: str
    unplaced: int  # unreadable files, of which nobody can say whether they were test cases
    used: list[Case]  # those of the data that had a part in making the model
    set_aside: bool  # whether training saw all the readable cases, and kept them for testing


def select_cases(model: Model, dataset: Dataset, limit: int | None, seed: int) -> Selection:
    if not dataset.cases:
        raise DubitoError(f"{dataset.root} has no readable image. `dubito inspect` says why.")
    cases = [*dataset.cases, *dataset.unreadable]
    roles = np.array(model.seen_cases.index.roles(dataset.cases) + [None] * len(dataset.unreadable))
    units = unit_indices(cases)
    set_aside = sum(model.record.counts["test"].values())
    unchanged = (
        CaseIndex.of(dataset.cases).salt == model.seen_cases.index.salt
    )  # it hashes every image
    basis, chosen = _test_cases(cases, roles, set_aside, unchanged)
    sentences = [_BASES[basis]]

    # `calibrate` may have spent some of a test folder. What it left can still judge the model.
    spent = chosen & np.isin(units, units[chosen & (roles == "calibration")])
    if spent.any() and (chosen & ~spent).any() and not _shaped(roles[chosen]).any():
        chosen = chosen & ~spent
        sentences.append(
            f"Of those, {spent.sum():,} are left out, because the model was calibrated on them "
            "or on their patients."
        )
    if basis == "supplied" and (elsewhere := _elsewhere(cases, roles)):
        sentences.append(
            f"The data also holds {elsewhere:,} of the model's own test cases. To use those, "
            "pass the splits table that training saved as --labels."
        )
    unplaced = len(dataset.unreadable) if basis == "held-out" else 0
    if unplaced:
        sentences.append(f"Unreadable files ({unplaced:,}) cannot be recognised as test cases.")

    rows = np.flatnonzero(chosen)
    if limit is not None and limit < len(rows):
        sentences.append(f"A sample of {limit:,} of the {len(rows):,} was drawn, class by class.")
        rows = rows[stratified_sample([cases[row].label for row in rows], limit, seed)]
    rows = np.array(sorted(rows, key=lambda row: natural_key(cases[row].path)))
    seen = {role: int(np.sum(roles[rows] == role)) for role in _USES}
    is_known = model.seen_cases.index.has_seen(cases, [None] * len(cases), ("fit", "tune"))
    related = is_known[rows] & ~np.isin(roles[rows], list(_USES))
    return Selection(
        cases=[cases[row] for row in rows],
        basis=basis,
        description=" ".join(sentences),
        warnings=_warnings(seen, int(related.sum()), len(rows)),
        seen=seen,
        unit_noun=unit_noun(dataset),
        unplaced=unplaced,
        used=[case for case, role in zip(cases, roles, strict=True) if role in _USES],
        set_aside=set(roles[rows[rows < len(dataset.cases)]]) == {"test"},
    )


def _test_cases(
    cases: list[Case], roles: np.ndarray, set_aside: int, unchanged: bool
) -> tuple[str, np.ndarray]:
    """`unchanged` says that these are exactly the images that training was given."""
    supplied, own = np.array([case.split == "test" for case in cases]), roles == "test"
    if supplied.any():
        # Training saw this split and made another, as it does under --holdout.
        overruled = _elsewhere(cases, roles) and (unchanged or own[supplied].any())
        return ("held-out", own) if overruled else ("supplied", supplied)
    # A stray copy or two does not make a new site's folder the training data.
    known = sum(role is not None for role in roles)
    is_training_data = 2 * known > len(cases) or 2 * own.sum() > set_aside
    if own.any() and _shaped(roles).any() and is_training_data:
        return "held-out", own
    return "all", np.ones(len(cases), bool)


def _elsewhere(cases: list[Case], roles: np.ndarray) -> int:
    """How many of the model's test images the supplied test split lacks."""
    own = {case.digest for case, role in zip(cases, roles, strict=True) if role == "test"}
    return len(own - {case.digest for case in cases if case.split == "test"})


def _shaped(roles: np.ndarray) -> np.ndarray:
    return (roles == "fit") | (roles == "tune")


def _warnings(seen: dict[str, int], related: int, total: int) -> list[str]:
    warnings = []
    if uses := [f"{_USES[role]} on {count:,}" for role, count in seen.items() if count]:
        warnings.append(
            f"The model was {' and '.join(uses)} of these {total:,} cases, so the figures flatter "
            "it. Evaluate on cases that had no part in training."
        )
    if related:
        warnings.append(
            f"{related:,} of these {total:,} cases share a patient or a picture with the training "
            "images, so the figures may flatter the model."
        )
    return warnings
