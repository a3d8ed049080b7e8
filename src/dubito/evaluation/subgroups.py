"""Subgroups of cases, from the spare columns of a label table."""

from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case
from dubito.readers.files import natural_key

_MOST_COLUMNS, _MOST_VALUES = 8, 12
_BLANK = "(blank)"


def find_subgroups(cases: Sequence[Case]) -> dict[str, dict[str, np.ndarray]]:
    """A mask for each value of each column with a few values, or each quarter of a numeric one."""
    found = {}
    for column in dict.fromkeys(name for case in cases for name in case.attributes):
        cells = np.array([case.attributes.get(column, "") for case in cases])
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


def _quarters(cells: np.ndarray) -> dict[str, np.ndarray]:
    try:
        numbers = np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        return {}
    cuts = np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower")
    quarters = np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers))
    masks = [quarters == quarter for quarter in np.unique(quarters[quarters >= 0])]
    # With fewer digits, the quarters of dates such as 20240131 would share a name.
    return {f"{numbers[mask].min():.15g} to {numbers[mask].max():.15g}": mask for mask in masks}
