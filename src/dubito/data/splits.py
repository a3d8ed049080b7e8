"""Giving each case one role: fit, tune, calibration or test."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from dubito.data.cases import NO_ROLE, SPLIT_OF_ROLE, Dataset, Problem, column_names, listing
from dubito.data.findings import finding_cells, learnable
from dubito.data.folders import PATIENTS_AS_CLASSES
from dubito.data.names import plain
from dubito.data.patients import parted_patients
from dubito.data.sampling import CHOSEN, RANDOM, SAMPLING, is_random
from dubito.data.stratify import deal
from dubito.data.tables.options import parse_condition
from dubito.data.units import unit_noun
from dubito.support.errors import DubitoError
from dubito.support.files import replacing
from dubito.support.frozen import Frozen
from dubito.support.text import CsvWriter, printable

MIN_CASES = 4
MAX_CLASSES = 1000
_FEWEST_TO_HOLD_OUT = 20  # below this, every case is needed for fitting
_FEWEST_TO_TEST = 40
_FEWEST_UNITS_TO_TEST = 5
_ENOUGH_TO_TUNE = 40  # for a temperature; a small set gives up to twice its share to reach it
_ENOUGH_TO_CALIBRATE = 400  # patients; with fewer, a split would certify little
_ENOUGH_OF_A_CLASS = 200  # with fewer, its limit would be much stricter than on all its cases
_MOST_UNITS = {"tune": 1000, "calibration": 3000}
_PRECEDENCE = (None, "train", "fit", "tune", "calibration", "val", "test")
_SHOWN_OF_A_KIND = 3

_logger = logging.getLogger(__name__)


class TooFewCasesError(DubitoError):
    """The data can be read, but not trained on."""


class SplitOptions(Frozen):
    test: float = Field(0.15, ge=0, le=0.5)
    """A share of all cases."""
    calibration: float = Field(0.2, ge=0, le=0.5)
    """A share of the cases outside the test split, as `tune` is."""
    tune: float = Field(0.1, ge=0, le=0.2)
    holdout: str | None = None  # COLUMN=VALUE: the cases that become the test split


def assign_roles(
    dataset: Dataset, options: SplitOptions, seed: int, cross_fit: bool = False
) -> Dataset:
    """Set each case's role, by class and never parting a unit. A case kept out has none.

    To `cross_fit`, the test split is the same, and every other case has the role `fit`.
    """
    cases = dataset.cases
    _check_classes(dataset)
    starts: list[str | None] = [case.role or case.split or "train" for case in cases]
    problems: list[Problem] = []
    if options.holdout is not None:
        starts, problems = hold_out(dataset, starts, options.holdout)
    units: dict[str, list[int]] = defaultdict(list)
    for index, case in enumerate(cases):
        units[case.unit or case.group or case.path].append(index)

    # A unit that crosses splits stays in the most protected one, and its other cases are dropped.
    kept, places = [], []
    for members in units.values():
        place = max((starts[i] for i in members), key=_PRECEDENCE.index)
        kept.append([i for i in members if starts[i] == place])
        is_chosen = place in ("train", "val") and not any(is_random(cases[i]) for i in members)
        places.append("fit" if is_chosen else place)
        message = f"kept out: it shares a group or a picture with a case in {place}"
        dropped = (i for i in members if starts[i] not in (place, None))
        problems += [Problem(cases[i].path, "excluded", message) for i in dropped]

    column = {name: index for index, name in enumerate(dataset.classes)}
    counts = np.zeros((len(kept), len(column)), np.int32)
    for unit, members in enumerate(kept):
        for label in (label for i in members for label in cases[i].labels):
            counts[unit, column[label]] += 1
    roles = np.array(places, dtype=object)
    _check_fittable(dataset, counts[(roles == "train") | (roles == "fit")])
    _share_out(roles, counts, options, np.random.default_rng(seed))
    if cross_fit:
        roles[(roles == "tune") | (roles == "calibration")] = "fit"
        options = options.model_copy(update={"tune": 0, "calibration": 0})

    role_of = {i: role for members, role in zip(kept, roles, strict=True) for i in members}
    assigned = tuple(replace(case, role=role_of.get(i)) for i, case in enumerate(cases))
    problems += [*_thin_classes(dataset, counts, roles, options), *parted_patients(assigned)]
    dataset = replace(dataset, cases=assigned)
    return replace(dataset, problems=(*dataset.problems, *problems, *_rare_findings(dataset)))


def too_few_to_calibrate(given: Dataset, assigned: Dataset) -> bool:
    """Whether cross-validation would serve better. Roles that the user gave are respected."""
    cases = assigned.in_role("calibration")
    units = Counter(label for _, label in {(x.unit, label) for x in cases for label in x.labels})
    rarest = min(units[name] for name in assigned.findings or assigned.classes)
    is_small = len({case.unit for case in cases}) < _ENOUGH_TO_CALIBRATE
    return not given.in_role("calibration") and (is_small or rarest < _ENOUGH_OF_A_CLASS)


def write_splits(dataset: Dataset, path: Path) -> None:
    """Save a table that, passed back as the label table, gives every case the same role."""
    # Named so that none is taken for one of the first four columns when the table is read again.
    taken = {"image", "label", "group", "split"}
    names = column_names(dataset.cases)
    headers = {name: f"{name} (original)" if plain(name) in taken else name for name in names}
    rows = (
        {headers[name]: value for name, value in case.attributes.items()}
        | {"image": case.path, "label": case.label, "group": case.group}
        | {"split": case.role or NO_ROLE}
        | finding_cells(case, dataset)
        | {SAMPLING: RANDOM if is_random(case) else CHOSEN}
        for case in dataset.cases
    )
    columns = ["image", "label", "group", "split", *dataset.finding_columns, *headers.values()]
    columns.append(SAMPLING)
    with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        CsvWriter(file, list(dict.fromkeys(columns))).write(rows)


def warn_of(problems: Iterable[Problem]) -> None:
    """Log the first few problems of each kind, and count the rest."""
    seen: Counter[str] = Counter()
    for problem in problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= _SHOWN_OF_A_KIND:
            _logger.warning("%s", printable(str(problem)))
    more = [f"{n - _SHOWN_OF_A_KIND:,} {kind}" for kind, n in seen.items() if n > _SHOWN_OF_A_KIND]
    if more:
        _logger.warning("More problems (%s): `dubito inspect` lists them.", ", ".join(more))


def _check_classes(dataset: Dataset) -> None:
    classes = dataset.classes
    if (len(classes) < 2 and not dataset.findings) or len(dataset.cases) < MIN_CASES:
        hint = ""
        if len(classes) == 1:
            hint = " If the class folders lie inside that one, give it instead."
        raise TooFewCasesError(
            f"Training needs at least 2 classes and {MIN_CASES} readable images. {dataset.root} "
            f"has {len(dataset.cases)}, in {listing(classes) or 'no class'}.{hint}"
        )
    if len(classes) > MAX_CLASSES or any(p.kind == PATIENTS_AS_CLASSES for p in dataset.problems):
        raise TooFewCasesError(
            f"{dataset.root} has {len(classes):,} classes, such as {listing(classes[:3])}, which "
            "seem to be patients. Give a table of their diagnoses with --labels."
        )


def _check_fittable(dataset: Dataset, counts: np.ndarray) -> None:
    totals = counts.sum(axis=0)
    if totals.sum() < MIN_CASES:
        raise TooFewCasesError(
            f"Training needs at least {MIN_CASES} images outside the val and test splits, and "
            f"sharing no group or picture with them. {dataset.root} has {totals.sum():.0f}."
        )
    missing = [name for name, n in zip(dataset.classes, totals, strict=True) if not n]
    if missing and not dataset.findings:
        raise TooFewCasesError(
            f"{dataset.root} has no training image of {listing(missing)}: all are in val or test, "
            "or share a group or picture with those. Give each class at least 1, or remove it."
        )


def _rare_findings(dataset: Dataset) -> list[Problem]:
    names, problems = learnable(dataset)
    if problems and not names:
        raise TooFewCasesError(f"No finding has enough cases. For one, {problems[0]}.")
    return problems


def _share_out(
    roles: np.ndarray, counts: np.ndarray, options: SplitOptions, rng: np.random.Generator
) -> None:
    """Turn every `train` and `val` among the units' roles into a role proper."""
    train, val = roles == "train", roles == "val"
    pool = np.array([role not in (None, "test") for role in roles])
    size, units = counts[pool].sum(), pool.sum()
    wanted = {"test": 0.0}
    if "test" not in roles and size >= _FEWEST_TO_TEST and units >= _FEWEST_UNITS_TO_TEST:
        wanted["test"] = options.test * size
    rest = size - wanted["test"]
    tune = min(max(options.tune, _ENOUGH_TO_TUNE / rest), 2 * options.tune)
    for role, share in {"tune": tune, "calibration": options.calibration}.items():
        capped = min(share * rest, _MOST_UNITS[role] * size / units)
        wanted[role] = capped if rest >= _FEWEST_TO_HOLD_OUT else 0.0

    if val.any():
        shares = {role: wanted[role] for role in _MOST_UNITS}
        roles[val] = deal(counts[val], shares if any(shares.values()) else {"tune": 1}, rng)
    if not train.any():
        return
    # What a supplied val split leaves wanting comes out of train.
    wanted = {role: max(n - counts[roles == role].sum(), 0) for role, n in wanted.items()}
    available = counts[train].sum()
    fit = max(available - sum(wanted.values()), available / 4)
    roles[train] = deal(counts[train], {"fit": fit, **wanted}, rng, needs_every_class="fit")


def _thin_classes(
    dataset: Dataset, counts: np.ndarray, roles: np.ndarray, options: SplitOptions
) -> Iterator[Problem]:
    used = [role for role in SPLIT_OF_ROLE if role in roles]
    noun = unit_noun(dataset)
    for name, column in zip(dataset.classes, counts.T, strict=True):
        units, kind = np.count_nonzero(column), "finding" if dataset.findings else "class"
        absent = " and ".join(role for role in used if not column[roles == role].any())
        if absent and units < len(used):
            message = f"{kind} '{name}' lies on too few {noun} ({units}) to be in every split"
            yield Problem("", "thin-class", f"{message}: it is absent from {absent}")
        elif absent:
            message = f"{kind} '{name}', on {units:,} {noun}, is absent from {absent}"
            yield Problem("", "absent-class", message)
    shares = {"calibration": options.calibration, "test": options.test}
    if missing := [role for role, share in shares.items() if share and role not in used]:
        message = f"no cases are set aside for {' or '.join(missing)}; that takes at least "
        message += f"{_FEWEST_TO_TEST} cases"
        if any(case.group for case in dataset.cases):
            message += f" from {_FEWEST_UNITS_TO_TEST} {noun}"
        yield Problem("", "small-set", message)


def hold_out(
    dataset: Dataset, places: Sequence[str | None], holdout: str
) -> tuple[list[str | None], list[Problem]]:
    """`places` with exactly the cases of COLUMN=VALUE in test. Other test cases are kept out."""
    moved, problems = list(places), []
    for index, held in enumerate(_matches(dataset, holdout)):
        if held:
            moved[index] = "test"
        elif places[index] == "test":
            moved[index] = None
            message = f"kept out: a supplied test case, but the test split is {holdout}"
            problems.append(Problem(dataset.cases[index].path, "excluded", message))
    return moved, problems


def _matches(dataset: Dataset, holdout: str) -> list[bool]:
    column, value = parse_condition(holdout, "--holdout")
    group = dataset.group_column or "group"
    names = column_names(dataset.cases)
    if name := next((name for name in names if plain(name) == plain(column)), None):
        values = [case.attributes.get(name) for case in dataset.cases]
    elif plain(column) in (plain(group), "group"):
        values = [case.group for case in dataset.cases]
    else:
        raise DubitoError(
            f"--holdout: there is no column '{column}'. "
            f"Pass a table that has one with --labels, or choose from {listing([*names, group])}."
        )
    if value not in values:
        known = listing(sorted(set(filter(None, values)))) or "all blank"
        raise DubitoError(f"--holdout: no case has {column}={value}. Its values are {known}.")
    return [other == value for other in values]
