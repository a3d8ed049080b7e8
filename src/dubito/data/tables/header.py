"""Finding a table's header and rows: on which sheet, below which titles, and under `--where`."""

from collections import defaultdict
from collections.abc import Sequence

from dubito.data.cases import listing
from dubito.data.names import folded, plain
from dubito.data.tables.column_names import KNOWN_NAMES, column_named
from dubito.data.tables.matching import Finder
from dubito.data.tables.options import TableOptions, parse_condition
from dubito.data.tables.sheets import Row, Table
from dubito.support.errors import DubitoError

_HEADER_ROWS = 50  # how far down the header may lie


def header_and_rows(
    table: Table, find: Finder, options: TableOptions
) -> tuple[list[str], list[Row]]:
    """The column names and the rows of the sheet that names images."""
    sheet = _choose_sheet(table, find)
    names, start = (
        (sheet[0].cells, 1) if table.starts_with_header else _split_header(sheet, find, options)
    )
    rows = [row for row in sheet[start:] if row.cells != names]  # joined tables repeat it
    if not rows:
        raise DubitoError("the table has a header but no rows.")
    for row in rows:
        row.cells.extend([""] * (len(names) - len(row.cells)))
    return names, rows


def _choose_sheet(table: Table, find: Finder) -> list[Row]:
    def names_images(sheet: list[Row]) -> bool:
        return any(find(cell) for row in sheet[:100] for cell in row.cells)

    sheets = [sheet for sheet in table.sheets if sheet]
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if names_images(sheet)] or sheets[:1]
    if len(sheets) > 1:
        raise DubitoError("several sheets name images. Save the one to use as a file of its own.")
    if not sheets:
        raise DubitoError("the table is empty.")
    return sheets[0]


def _split_header(rows: list[Row], find: Finder, options: TableOptions) -> tuple[list[str], int]:
    """The column names and the position of the first row of data."""
    known = KNOWN_NAMES | set(map(plain, options.named_columns))
    top = rows[:_HEADER_ROWS]
    first = next((i for i, row in enumerate(top) if _names_a_file(row, find, known)), len(top))
    above = [i for i in range(first) if sum(map(bool, top[i].cells)) > 1]
    if not above:
        width = max(len(row.cells) for row in top)
        return [f"column {i + 1}" for i in range(width)], first % len(top)

    def likeness(i: int) -> tuple[int, int, int]:
        cells = top[i].cells
        return len(known.intersection(map(plain, cells))), sum(map(bool, cells)), -i

    header = max(above, key=likeness)
    return top[header].cells, header + 1


def _names_a_file(row: Row, find: Finder, known: set[str]) -> bool:
    return any(plain(cell) not in known and find(cell) for cell in row.cells)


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
