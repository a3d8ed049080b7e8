"""Subgroups of cases, from the spare columns of a label table."""

import re
from collections.abc import Container, Sequence

import numpy as np

from dubito.data.cases import Case, column_names
from dubito.readers.files import natural_key

_MOST_COLUMNS, _MOST_VALUES = 8, 12
_BLANK, _OTHER = "(blank)", "(other)"
_NUMBER = re.compile(r"[<>≤≥]?=?\s*(-?\d*[.,]?\d+(?:e[+-]?\d+)?)\s*(?:\+|y|yrs?|years?)?", re.I)


def find_subgroups(cases: Sequence[Case]) -> dict[str, dict[str, np.ndarray]]:
    """A mask for each value of each column with a few values, or each quarter of a numeric one."""
    found = {}
    for column in column_names(cases):
        cells = _cells(cases, column)
        values = sorted(set(cells.tolist()) - {""}, key=natural_key)
        if len(values) > _MOST_VALUES:
            masks = _quarters(cells)
        else:
            masks = {value: cells == value for value in values}
        if masks and (cells == "").any():
            masks[_BLANK] = cells == ""
        if 2 <= len(masks) <= len(cases) / 2:
            found[column] = masks
    return dict(list(found.items())[:_MOST_COLUMNS])


def unsplit_columns(cases: Sequence[Case], split: Container[str]) -> list[str]:
    """Those that vary but gave no subgroups, so that none vanishes without a word."""
    return [c for c in column_names(cases) if c not in split and len(set(_cells(cases, c))) > 1]


def _cells(cases: Sequence[Case], column: str) -> np.ndarray:
    return np.array([case.attributes.get(column, "") for case in cases])


def _quarters(cells: np.ndarray) -> dict[str, np.ndarray]:
    """Ages may be written 45,5 or 058Y or >89. Words such as `not available` make one group."""
    matches = map(_NUMBER.fullmatch, cells)
    numbers = np.array([float(each[1].replace(",", ".")) if each else np.nan for each in matches])
    words = np.isnan(numbers) & (cells != "")
    if len(set(cells[words])) >= len(set(cells[~np.isnan(numbers)])):
        return {}
    cuts = np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower")
    quarters = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers))
    masks = [quarters == quarter for quarter in np.unique(quarters[quarters >= 0])]
    # With fewer digits, the quarters of dates such as 20240131 would share a name.
    named = {f"{numbers[mask].min():.15g} to {numbers[mask].max():.15g}": mask for mask in masks}
    return named | ({_OTHER: words} if words.any() else {})
