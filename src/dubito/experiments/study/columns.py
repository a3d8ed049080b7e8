"""The table's columns that a study reads: subgroups, and a clinician's calls or scores."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dubito.data.cases import Case, column_names, listing
from dubito.data.names import folded, plain
from dubito.data.sites import is_site_column, site_names, sites_of
from dubito.data.task import Output
from dubito.evaluation.subgroups import find_subgroups
from dubito.readers.files import natural_key
from dubito.support.errors import DubitoError

SITE = "site"
Masks = dict[str, np.ndarray]

_MOST_LEFT_OUT = 50  # each costs a training
_MISSING = {"?", "-", "na", "n/a", "nan", "null", "unknown", "missing", "not available"}
_CALLS = {"no": 0, "false": 0, "negative": 0, "yes": 1, "true": 1, "positive": 1}
_GRADE = re.compile(r"(\D*?)[\s:_-]*(\d+\s*[a-z+]?)", re.IGNORECASE)  # 4a, BI-RADS 4a, 2+


def column_called(cases: Sequence[Case], name: str, flag: str) -> str:
    names = column_names(cases)
    alike = [other for other in names if plain(other) == plain(name)]
    if not alike:
        others = f"Choose from {listing(names, 40)}" if names else "Give a table with --labels"
        raise DubitoError(f"{flag}: no case has a value in a column '{name}'. {others}.")
    return name if name in names else alike[0]


def cells_of(cases: Sequence[Case], column: str, meant: Container[str] = ()) -> np.ndarray:
    """Empty where the value is missing, however the table says so, unless the word is `meant`."""
    cells = (case.attributes.get(column, "") for case in cases)
    absent = {word for word in _MISSING if word not in meant}
    return np.array(["" if cell.casefold() in absent else cell for cell in cells], str)


def numbers_in(cells: np.ndarray) -> np.ndarray | None:
    """NaN where a cell is empty, and None unless all others are numbers."""
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers


def subgroups_of(cases: Sequence[Case], by: Sequence[str]) -> dict[str, Masks]:
    """The sites, if there are several, and the values or quarters of each column in `by`."""
    found = {}
    if len(names := site_names(cases)) > 1:
        sites = np.array(sites_of(cases))
        found[SITE] = {name: sites == name for name in names}
    for name in by:
        column = column_called(cases, name, "--by")
        if is_site_column(column) and found.get(SITE):
            continue
        cells = cells_of(cases, column).tolist()
        alone = [replace(c, attributes={column: x}) for c, x in zip(cases, cells, strict=True)]
        if not (masks := find_subgroups(alone).get(column)):
            raise DubitoError(
                f"--by {name}: the column has {len(set(cells) - {''}):,} different values. "
                "Name a column of numbers, or one with 2 to 12 categories."
            )
        found[column] = masks
    return found


def values_of(cases: Sequence[Case], name: str) -> tuple[str, Masks]:
    """The column that --holdout names, and the cases of each of its values."""
    column = column_called(cases, name, "--holdout")
    if is_site_column(column):
        column, cells = SITE, np.array([site or "" for site in sites_of(cases)])
    else:
        cells = cells_of(cases, column)
    values = sorted(set(cells.tolist()) - {""}, key=natural_key)
    if not 2 <= len(values) <= _MOST_LEFT_OUT:
        raise DubitoError(
            f"--holdout {name}: each value is left out in turn, which takes 2 to {_MOST_LEFT_OUT} "
            f"values, and the column has {len(values):,}. To hold out one, write {name}=VALUE."
        )
    return column, {value: cells == value for value in values}


@dataclass(frozen=True)
class Clinician:
    column: str
    finding: str | None  # the output that was rated
    values: np.ndarray  # a class index or a score for each case; NaN where there is none
    levels: dict[str, float] | None  # of a score, lowest first; None for calls


def read_clinician(cases: Sequence[Case], name: str, outputs: Sequence[Output]) -> Clinician:
    """Calls are class names, or yes and no. Scores are numbers or grades, and higher is worse."""
    output, rest = _rated_output(name, outputs)
    column = column_called(cases, rest, "--compare")
    calls = {folded(label): index for index, label in enumerate(output.classes)}
    cells = cells_of(cases, column, calls)
    distinct = sorted(set(cells.tolist()) - {""}, key=natural_key)
    if len(output.classes) == 2 and output.positive:
        (positive,) = output.numbers(output.positive)
        calls = {word: positive if said else 1 - positive for word, said in _CALLS.items()} | calls
    if distinct and all(folded(cell) in calls for cell in distinct):
        values = np.array([calls.get(folded(cell), np.nan) for cell in cells])
        return Clinician(column, output.finding, values, None)
    is_yes_or_no = len(output.classes) == 2 and all(x.casefold() in _CALLS for x in distinct)
    if not (score_of := _scale(distinct)) and not (distinct and is_yes_or_no):
        raise DubitoError(
            f"--compare {name}: it holds {listing(distinct, 8) or 'no values'}. Give the calls as "
            f"class names ({listing(output.classes)}), or scores such as 0.8 or 4a."
        )
    if not output.positive:
        raise DubitoError(
            f"--compare {name}: a rating speaks for the disease, and the names "
            f"{listing(output.classes)} do not say which that is. Name it with --positive."
        )
    levels = {score_of[cell]: cell for cell in sorted(distinct, key=score_of.__getitem__)}
    values = np.array([score_of.get(cell, np.nan) for cell in cells])
    return Clinician(
        column, output.finding, values, {cell: score for score, cell in levels.items()}
    )


def _rated_output(given: str, outputs: Sequence[Output]) -> tuple[Output, str]:
    """From COLUMN, or for a finding FINDING=COLUMN, the output and the column."""
    for output in outputs:
        if given.startswith(prefix := f"{output.finding}=" if output.finding else ""):
            return output, given.removeprefix(prefix)
    raise DubitoError(
        f"--compare {given}: a rating speaks for one finding. Write FINDING=COLUMN, with one of "
        f"{listing(str(output.finding) for output in outputs)}."
    )


def _scale(cells: list[str]) -> dict[str, float]:
    """Each cell's place on one scale, or nothing if they are not all on one."""
    if (numbers := numbers_in(np.array(cells, str))) is not None:
        return dict(zip(cells, numbers.tolist(), strict=True))
    matches = [match for cell in cells if (match := _GRADE.fullmatch(cell))]
    if len(matches) < len(cells) or len({plain(match[1]) for match in matches} - {""}) > 1:
        return {}
    grades = [match[2].lower().replace(" ", "") for match in matches]
    order = sorted(set(grades), key=natural_key)
    return {cell: order.index(grade) for cell, grade in zip(cells, grades, strict=True)}
