"""Keeping only the rows of a table that meet `--where`."""

from collections import defaultdict
from collections.abc import Sequence

from dubito.data.cases import listing
from dubito.data.names import folded
from dubito.data.tables.column_names import column_named
from dubito.data.tables.options import parse_condition
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError


def rows_where(names: list[str], rows: list[Row], conditions: Sequence[str]) -> list[Row]:
    """A row must match in every column that is named, with any one of that column's values."""
    wanted: dict[int, set[str]] = defaultdict(set)
    for text in conditions:
        name, value = parse_condition(text, "--where")
        column = column_named(names, name, "--where")
        present = {row.cells[column] for row in rows}
        matching = {cell for cell in present if folded(cell) == folded(value)}
        if not matching:
            known = listing(sorted(present - {""})) or "all blank"
            raise DubitoError(f"no row has {name}={value} (--where). Its values are {known}.")
        wanted[column] |= matching
    kept = [row for row in rows if all(row.cells[i] in cells for i, cells in wanted.items())]
    if not kept:
        raise DubitoError(f"no row meets all of {listing(conditions)} (--where). Drop one of them.")
    return kept
