"""Cases from a label table, with every row and file that does not pair up."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from dubito.data.cases import NO_ROLE, SPLIT_OF_ROLE, Case, Problem, composed, listing
from dubito.data.findings import with_findings
from dubito.data.folders import Place, read_places
from dubito.data.names import split_named
from dubito.data.tables.columns import Columns, find_columns, is_set
from dubito.data.tables.finding_columns import read_findings
from dubito.data.tables.findings import findings_by_cell
from dubito.data.tables.groups import groups_by_row
from dubito.data.tables.header import header_and_rows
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

_PICK_ONE = "give each image one label, or choose a column that does with --label-column NAME"
_SEVERAL = f"pass --findings COLUMN to learn them all. Or {_PICK_ONE}"


def cases_from_table(
    source: LabelTable,
    root: Path,
    files: Mapping[str, ImageSource],
    masks: Collection[str],
    options: TableOptions,
) -> tuple[list[Case], list[Problem], str | None, tuple[str, ...]]:
    """The cases in the folder's order, the problems, the group's column and the findings'."""
    table, title = read_table(source, options.encoding), table_name(source)
    index = FileIndex(root, files, masks)
    cells = {cell for sheet in table.sheets for row in sheet[:100] for cell in row.cells}
    if masks and not any(map(index.find, cells)):  # what seemed masks are the images it is about
        index, masks = FileIndex(root, files), ()
    images = {name: image for name, image in files.items() if name not in masks}
    try:
        names, every_row = header_and_rows(table, index.find, options)
        rows = rows_where(names, every_row, options.where)
        columns = find_columns(names, rows, index.find, options)
        # A patient's id may stand on a row that --where drops.
        groups, remarks = groups_by_row(names, every_row, columns.groups)
        reader = _RowReader(columns, rows, groups, index, root, images)
        for row in rows:
            reader.add(row)
    except DubitoError as error:
        raise DubitoError(f"{title}: {error}") from None

    problems = reader.problems
    cases = [reader.cases.pop(name) for name in images if name in reader.cases]
    cases += reader.cases.values()
    if not cases:
        example = f" For one, {problems[0].path}: {problems[0].message}." if problems else ""
        raise DubitoError(f"{title}: no row gives both a label and an image in {root}.{example}")
    cells = {row.cells[columns.image] for row in every_row}
    named = {path for cell in cells for path in index.find(cell)}
    title = Path(title).name
    message = f"left out: {title} has no row for it"
    problems += [Problem(name, "no-row", message) for name in images if name not in named]
    problems += [*remarks, *reader.remarks(), *_guesses(title, columns, table)]
    group = None if columns.group is None else columns.names[columns.group]
    return cases, problems, group, reader.findings.columns if reader.findings else ()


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
        self,
        columns: Columns,
        rows: list[Row],
        groups: Mapping[int, str | None],
        index: FileIndex,
        root: Path,
        files: Mapping[str, ImageSource],
    ) -> None:
        self.cases: dict[str, Case] = {}
        self.problems: list[Problem] = []
        self._seen: dict[str, Case] = {}
        self._copies: list[list[str]] = []
        self._columns, self._others, self._groups = columns, columns.others, groups
        self._index, self._root, self._files = index, root, files
        self._places, self._layout_doubts = read_places(list(files))
        self._labels_of = _labels_by_cell(columns, rows)
        self.findings = (
            read_findings(columns.names, rows, columns.image, columns.findings)
            if columns.findings
            else None
        )
        # A row with no file or no label is still part of its case, if other rows have them.
        parts = [row for row in rows if _cell(row, columns.case)]
        self._present = {
            _cell(row, columns.case) for row in parts if index.find(row.cells[columns.image])
        }
        self._case_labels = {
            _cell(row, columns.case): labels for row in parts if (labels := self._labels(row, ""))
        }

    def remarks(self) -> Iterator[Problem]:
        yield from self.findings.problems if self.findings else ()
        if self._copies:
            message = (
                f"{len(self._copies):,} rows each name identical files in several folders, such as "
                f"{listing(self._copies[0])}; each image is used once"
            )
            yield Problem("", "nested-copy", message)
        if not self._columns.has_labels:
            yield from self._layout_doubts

    def add(self, row: Row) -> None:
        name = row.cells[self._columns.image]
        found = self._index.find(name)
        if not found and self._index.find_any(name):  # a mask, which is reported as one
            return None
        if not found and name and _cell(row, self._columns.case) in self._present:
            found = [name]
        if not found:
            cause = "no such file" if name else "it names no image"
            return self._leave_out(name, row, "missing-file", cause)
        if len(found) > 1:
            if not (self._columns.has_labels and self._index.are_copies(found)):
                cause = f"it could be {listing(found, 4)}; give more of the path"
                return self._leave_out(name, row, "ambiguous-file", cause)
            self._copies.append(found)
        path = min(found, key=lambda path: path.count("/"))
        if any(row.cells[len(self._columns.names) :]):
            cause = "it has more cells than the header; quote any text that holds the separator"
            return self._leave_out(path, row, "ragged-row", cause)
        if _cell(row, self._columns.split).lower() == NO_ROLE:
            return self._leave_out(path, row, "excluded", f"its split is '{NO_ROLE}'")
        if self.findings:
            return self._add_findings(row, path, self.findings.by_image.get(name, {}))
        labels = self._labels(row, path) or self._case_labels.get(_cell(row, self._columns.case))
        if not labels:
            blank = "its label is blank, or an error such as #N/A"
            cause = blank if self._columns.has_labels else "there is no label column"
            return self._leave_out(path, row, "no-label", f"{cause}; {_PICK_ONE}")
        if len(labels) > 1:
            cause = f"it has several findings, {listing(labels)}; {_SEVERAL}"
            return self._leave_out(path, row, "several-findings", cause)
        case = self._case(row, path, labels[0])
        if path in self._seen:
            return self._reconcile(case, row)
        self.cases[path] = self._seen[path] = case
        return None

    def _add_findings(self, row: Row, path: str, known: Mapping[str, bool]) -> None:
        """An image may have many rows. `known` is what they say together."""
        case = with_findings(self._case(row, path, ""), known)
        if not known and not _cell(row, self._columns.case):
            return self._leave_out(path, row, "no-label", "every finding is blank or uncertain")
        first = self._seen.setdefault(path, case)
        if first is case:
            self.cases[path] = case
        elif replace(case, attributes=first.attributes) != first:
            self.cases.pop(path, None)
            cause = "its rows differ in group, split or the file's name; make them agree"
            self._leave_out(path, row, "conflicting-rows", cause)
        elif path in self.cases and case.attributes.get("model_decision") == "refer":
            self.cases[path] = case  # one referred finding sends the whole case to review
        return None

    def _reconcile(self, case: Case, row: Row) -> None:
        first = self._seen[case.path]
        if case.label != first.label:
            kind = "several-findings"
            cause = f"its rows say both {listing([first.label, case.label])}; {_SEVERAL}"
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
            folder = self._places.get(path, Place()).label
            return [folder] if folder else []
        return self._labels_of[row.cells[columns.label]]

    def _case(self, row: Row, path: str, label: str) -> Case:
        columns, place = self._columns, self._places.get(path, Place())
        word = _cell(row, columns.split).lower()
        split = SPLIT_OF_ROLE.get(word) or split_named(word)
        if word and not split:
            raise DubitoError(
                f"row {row.number} has the split '{_cell(row, columns.split)}'. "
                "Use train, val or test, or rename the column if it means something else."
            )
        group = self._groups.get(row.number) if columns.groups else place.patient
        return Case(
            path,
            self._files[path] if path in self._files else self._root / path,
            composed(label),
            group=group and composed(group),
            split=split or place.split,
            attributes={columns.names[i]: row.cells[i] for i in self._others if row.cells[i]},
            role=word if word in SPLIT_OF_ROLE and word != split else None,
        )

    def _leave_out(self, path: str, row: Row, kind: str, cause: str) -> None:
        self.problems.append(Problem(path, kind, f"row {row.number} is left out: {cause}"))


def _labels_by_cell(columns: Columns, rows: list[Row]) -> dict[str, list[str]]:
    listed = findings_by_cell(_cell(row, columns.label) for row in rows)
    # The labels of a table that Dubito saved may be folder names, which hold anything.
    saved_by_dubito = any(_cell(row, columns.split) == "fit" for row in rows)
    if saved_by_dubito or all(len(findings) < 2 for findings in listed.values()):
        return {cell: [cell] if cell else [] for cell in listed}
    return listed


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cells[column]
