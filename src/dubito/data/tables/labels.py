"""Cases from a label table, with every row and file that does not pair up."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from dubito.data.cases import (
    NO_ROLE,
    SPLIT_NAMES,
    SPLIT_OF_ROLE,
    Case,
    Problem,
    composed,
    listing,
)
from dubito.data.folders import read_places
from dubito.data.tables.columns import Columns, Finder, find_columns, is_set, split_header
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import (
    LabelTable,
    Row,
    Table,
    encoding_remark,
    read_table,
    table_name,
)
from dubito.data.tables.where import rows_where
from dubito.readers.images import ImageSource
from dubito.support.errors import DubitoError

_SPLITS = {**SPLIT_NAMES, **SPLIT_OF_ROLE, "dev": "val"}
_PICK_ONE = "give each image one label, or choose a column that does with --label-column NAME"


def cases_from_table(
    source: LabelTable, root: Path, files: Mapping[str, ImageSource], options: TableOptions
) -> tuple[list[Case], list[Problem], str | None]:
    """The cases in the folder's order, the problems, and the name of the group column."""
    table, title = read_table(source, options.encoding), table_name(source)
    index = FileIndex(root, files)
    try:
        names, every_row = header_and_rows(table, index.find, options)
        rows = rows_where(names, every_row, options.where)
        columns = find_columns(names, rows, index.find, options)
        reader = _RowReader(columns, rows, root, files)
        for row in rows:
            reader.add(row, index.find(row.cells[columns.image]))
    except DubitoError as error:
        raise DubitoError(f"{title}: {error}") from None

    problems = reader.problems
    cases = [reader.cases.pop(name) for name in files if name in reader.cases]
    cases += reader.cases.values()
    if not cases:
        example = f" For one, {problems[0].path}: {problems[0].message}." if problems else ""
        raise DubitoError(f"{title}: no row gives both a label and an image in {root}.{example}")
    named = reader.named
    if options.where:  # the other rows' images were left out on purpose
        named |= {path for row in every_row for path in index.find(row.cells[columns.image])}
    title = Path(title).name
    message = f"left out: {title} has no row for it"
    problems += [Problem(name, "no-row", message) for name in files if name not in named]
    problems += _guesses(title, columns, table)
    return cases, problems, None if columns.group is None else columns.names[columns.group]


def header_and_rows(
    table: Table, find: Finder, options: TableOptions
) -> tuple[list[str], list[Row]]:
    """The column names and the rows of the sheet that names images."""

    def names_images(sheet: list[Row]) -> bool:
        return any(find(cell) for row in sheet[:100] for cell in row.cells)

    sheets = [sheet for sheet in table.sheets if sheet]
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if names_images(sheet)] or sheets[:1]
    if len(sheets) > 1:
        raise DubitoError("several sheets name images. Save the one to use as a file of its own.")
    if not sheets:
        raise DubitoError("the table is empty.")
    (sheet,) = sheets
    names, start = (
        (sheet[0].cells, 1) if table.starts_with_header else split_header(sheet, find, options)
    )
    rows = [row for row in sheet[start:] if row.cells != names]  # joined tables repeat it
    if not rows:
        raise DubitoError("the table has a header but no rows.")
    for row in rows:
        row.cells.extend([""] * (len(names) - len(row.cells)))
    return names, rows


def _guesses(title: str, columns: Columns, table: Table) -> Iterator[Problem]:
    if table.guessed_encoding:
        yield Problem(title, "guessed-encoding", encoding_remark(table))
    if columns.label_guessed:
        source = "the folders" if columns.label is None else f"'{columns.names[columns.label]}'"
        message = f"labels were taken from {source}; --label-column NAME chooses for certain"
        yield Problem(title, "guessed-column", message)


class _RowReader:
    """Gathers cases and problems, row by row."""

    def __init__(
        self, columns: Columns, rows: list[Row], root: Path, files: Mapping[str, ImageSource]
    ) -> None:
        self.cases: dict[str, Case] = {}
        self.problems: list[Problem] = []
        self.named: set[str] = set()
        self._seen: dict[str, Case] = {}
        self._columns, self._others = columns, columns.others
        self._root, self._files = root, files
        self._places = read_places(list(files))
        self._label_cells = {_cell(row, columns.label) for row in rows}
        self._saved_by_dubito = any(_cell(row, columns.split) == "fit" for row in rows)

    def add(self, row: Row, found: list[str]) -> None:
        name = row.cells[self._columns.image]
        if not found:
            cause = "no such file" if name else "it names no image"
            return self._leave_out(name, row, "missing-file", cause)
        if len(found) > 1:
            self.named.update(found[:100])
            cause = f"it could be {listing(found[:100], 4)}; give more of the path"
            return self._leave_out(name, row, "ambiguous-file", cause)
        path = found[0]
        self.named.add(path)
        if any(row.cells[len(self._columns.names) :]):
            cause = "it has more cells than the header; quote any text that holds the separator"
            return self._leave_out(path, row, "ragged-row", cause)
        if _cell(row, self._columns.split).lower() == NO_ROLE:
            return self._leave_out(path, row, "excluded", f"its split is '{NO_ROLE}'")
        labels = self._labels(row, path)
        if not labels:
            cause = "its label is blank" if self._columns.has_labels else "there is no label column"
            return self._leave_out(path, row, "no-label", f"{cause}; {_PICK_ONE}")
        if len(labels) > 1:
            cause = f"it has several findings, {listing(labels)}; {_PICK_ONE}"
            return self._leave_out(path, row, "several-findings", cause)
        case = self._case(row, path, labels[0])
        if path in self._seen:
            return self._reconcile(case, row)
        self.cases[path] = self._seen[path] = case
        return None

    def _reconcile(self, case: Case, row: Row) -> None:
        first = self._seen[case.path]
        if case.label != first.label:
            kind = "several-findings"
            cause = f"its rows say both {listing([first.label, case.label])}; {_PICK_ONE}"
        elif replace(case, attributes=first.attributes) != first:
            kind, cause = "conflicting-rows", "its rows differ in group or split; keep one"
        else:
            message = f"row {row.number} repeats an earlier row; the image is used once"
            return self.problems.append(Problem(case.path, "repeated-row", message))
        self.cases.pop(case.path, None)
        return self._leave_out(case.path, row, kind, cause)

    def _labels(self, row: Row, path: str) -> list[str]:
        columns = self._columns
        if columns.one_hot:
            return [columns.names[i] for i in columns.one_hot if is_set(row.cells[i])]
        if columns.label is None:
            folder = self._places.get(path, (None, None))[1]
            return [folder] if folder else []
        cell = row.cells[columns.label]
        if cell and self._saved_by_dubito:  # its labels may be folder names, which hold anything
            return [cell]
        findings = _parts(cell, "[|;,]")
        # A comma can belong to a name, as in "normal, benign", unless its parts are labels too.
        if not self._label_cells.issuperset(findings):
            findings = _parts(cell, "[|;]")
        return [cell] if len(findings) == 1 else findings

    def _case(self, row: Row, path: str, label: str) -> Case:
        columns = self._columns
        word = _cell(row, columns.split).lower()
        if word and word not in _SPLITS:
            raise DubitoError(
                f"row {row.number} has the split '{_cell(row, columns.split)}'. "
                "Use train, val or test, or rename the column if it means something else."
            )
        return Case(
            path,
            self._files[path] if path in self._files else self._root / path,
            composed(label),
            group=composed(_cell(row, columns.group)) or None,
            split=_SPLITS[word] if word else self._places.get(path, (None, None))[0],
            attributes={columns.names[i]: row.cells[i] for i in self._others if row.cells[i]},
            role=word if word in SPLIT_OF_ROLE and word not in SPLIT_NAMES else None,
        )

    def _leave_out(self, path: str, row: Row, kind: str, cause: str) -> None:
        self.problems.append(Problem(path, kind, f"row {row.number} is left out: {cause}"))


def _parts(cell: str, separators: str) -> list[str]:
    return [part.strip() for part in re.split(separators, cell) if part.strip()]


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cells[column]
