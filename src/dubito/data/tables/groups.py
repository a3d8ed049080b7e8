"""Which column of a table keeps patients apart, and each row's patient."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dubito.data.cases import Problem, listing
from dubito.data.names import plain
from dubito.data.patients import is_placeholder, read_ids
from dubito.data.tables.column_names import by_usual_name, names_groups, names_patients, only
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError

# These may also name the arms of a trial or whole cohorts, which are few.
_VAGUE_NAMES = ("group", "groupid", "studyid", "case")
_FEWEST_OF_A_VAGUE_NAME = 5


def group_columns(names: list[str], rows: Sequence[Row], free: Sequence[int]) -> list[int]:
    """The patient's column, or else the coarsest id that holds the others whole; then the rest."""
    named = [i for i in free if names_groups(names[i])]
    counts = {i: len({row.cells[i] for row in rows if _is_id(row.cells[i])}) for i in named}
    vague = [i for i in named if plain(names[i]) in _VAGUE_NAMES]
    ids = [i for i in named if counts[i] >= (_FEWEST_OF_A_VAGUE_NAME if i in vague else 2)]
    patients = [i for i in named if names_patients(names[i]) and counts[i]]
    # A word such as `lesion` may also head a column of yes and no.
    ids = [i for i in ids if i in patients or not _holds_answers(rows, i)]
    candidates = by_usual_name(names, patients, "group") or patients or ids
    if not candidates:
        usual = by_usual_name(names, [i for i in named if plain(names[i]) != "case"], "group")
        return [only(names, usual, "group")] if usual else []

    coarsest = [i for i in candidates if all(_holds_whole(rows, i, j) for j in candidates)]
    # `group` is the column of a saved splits table, and the user's own word on the matter.
    coarsest = coarsest or [i for i in candidates if plain(names[i]) == "group"]
    if not coarsest:
        raise DubitoError(
            f"cannot tell which column holds the group: {listing(names[i] for i in candidates)} "
            "cut across each other. Choose the patient's with --group-column NAME."
        )
    filled = {i: sum(_is_id(row.cells[i]) for row in rows) for i in coarsest}
    fullest = [i for i in coarsest if filled[i] == max(filled.values())]
    first = (by_usual_name(names, fullest, "group") or fullest)[0]
    return [first, *sorted((i for i in ids if i != first), key=counts.__getitem__)]


def groups_by_row(
    names: list[str], rows: Sequence[Row], columns: Sequence[int]
) -> tuple[dict[int, str | None], list[Problem]]:
    """By row number. The first of `columns` gives the group, and the others stand in for blanks."""
    if not columns:
        return {}, []
    name, cells = names[columns[0]], [row.cells[columns[0]] for row in rows]
    groups, problems = read_ids(cells, f"the column '{name}'")
    if _written_once(cells):
        for i in range(1, len(cells)):
            groups[i] = groups[i] if cells[i] else groups[i - 1]
        message = (
            f"{cells.count(''):,} of {len(rows):,} rows have no '{name}'. Each id is written only "
            "once, so a blank row was given the id above it. If that is wrong, fill in the column"
        )
        problems.append(Problem("", "missing-patient", message))
    for finer in columns[1:] if any(groups) else []:
        blank = groups.count(None)
        groups = list(_standing_in(groups, names[finer], [row.cells[finer] for row in rows]))
        if mended := blank - groups.count(None):
            message = (
                f"{mended:,} of {len(rows):,} rows have no '{name}', and are grouped by "
                f"'{names[finer]}' instead. If a patient has several of those, the test results "
                "and the guarantee are too good: fill in the column"
            )
            problems.append(Problem("", "missing-patient", message))
    return {row.number: group for row, group in zip(rows, groups, strict=True)}, problems


def _is_id(cell: str) -> bool:
    return bool(cell) and not is_placeholder(cell)


def _holds_answers(rows: Sequence[Row], column: int) -> bool:
    return {row.cells[column].lower() for row in rows} <= {"", "yes", "no", "true", "false"}


def _holds_whole(rows: Sequence[Row], coarse: int, fine: int) -> bool:
    cells = ((row.cells[coarse].casefold(), row.cells[fine].casefold()) for row in rows)
    pairs = [pair for pair in set(cells) if all(map(_is_id, pair))]
    return len(pairs) == len({inner for _, inner in pairs})


def _written_once(cells: Sequence[str]) -> bool:
    """Whether ids stand only on their first rows, as when merged cells are saved as CSV."""
    ids = [cell for cell in cells if cell]
    runs = sum(bool(cell and not below) for cell, below in itertools.pairwise(cells))
    return bool(cells[0]) and len(set(ids)) > 0.9 * len(ids) and runs >= max(len(ids) / 2, 2)


def _standing_in(groups: list[str | None], name: str, cells: list[str]) -> Iterator[str | None]:
    owners: dict[str, set[str | None]] = defaultdict(set)
    for group, cell in zip(groups, cells, strict=True):
        owners[cell] |= {group} - {None}
    for group, cell in zip(groups, cells, strict=True):
        if group is None and _is_id(cell):
            group = next(iter(owners[cell])) if len(owners[cell]) == 1 else f"{name} {cell}"
        yield group
