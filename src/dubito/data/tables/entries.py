"""What the rows of label tables say of each file, before any two are compared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dubito.data.cases import NO_ROLE, SPLIT_OF_ROLE, Problem, composed, listing
from dubito.data.names import plain, split_named
from dubito.data.patients import read_ids
from dubito.data.tables.finding_columns import FindingRows, join_findings
from dubito.data.tables.findings import findings_by_cell
from dubito.data.tables.groups import groups_by_row
from dubito.data.tables.joining import Sheet, blaming
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError


@dataclass(frozen=True, slots=True)
class Entry:
    """What one row says of each of its files."""

    sheet: Sheet
    row: str  # as messages name it
    labels: list[str]
    group: str | None
    split: str | None
    role: str | None
    cells: dict[str, str]


class Entries:
    """Each file's entries from every table, and the rows that name no file."""

    def __init__(self, sheets: Sequence[Sheet], index: FileIndex) -> None:
        self.by_file: dict[str, list[Entry]] = defaultdict(list)
        self.problems: list[Problem] = []
        self.remarks: list[Problem] = []  # on whole tables
        self.has_labels = any(sheet.columns.has_labels for sheet in sheets)
        grouped = (sheet for sheet in sheets if sheet.group_column)
        self.main_groups = min(grouped, key=lambda sheet: bool(sheet.finer_id), default=sheets[0])
        self._sheets, self._index = sheets, index
        self._copies: list[list[str]] = []
        self._spellings: dict[str, str] = {}  # of the columns of earlier tables

        stated = []
        for sheet, groups in zip(sheets, self._groups(), strict=True):
            with blaming(sheet.title):
                rows = list(self._add(sheet, groups))
            if sheet.columns.findings:
                stated.append(FindingRows(sheet.names, rows, sheet.columns.findings))
        with blaming(*(sheet.title for sheet in sheets)):
            self.findings = join_findings(stated) if stated else None
        self.remarks += self.findings.problems if self.findings else []
        if self._copies:
            message = (
                f"{len(self._copies):,} rows each name identical files in several folders, such as "
                f"{listing(self._copies[0])}; each image is used once"
            )
            self.remarks.append(Problem("", "nested-copy", message))

    def _groups(self) -> list[dict[int, str | None]]:
        """Each table's, by row number. An id has one spelling in all of them."""
        by_sheet = []
        for sheet in self._sheets:  # a patient's id may stand on a row that --where drops
            groups, remarks = groups_by_row(sheet.names, sheet.every_row, sheet.columns.groups)
            by_sheet.append(groups)
            self.remarks += remarks
        written = list(dict.fromkeys(x for groups in by_sheet for x in groups.values() if x))
        ids, remarks = read_ids(written, "the group column")
        self.remarks += [remark for remark in remarks if remark.kind == "similar-patients"]
        usual = {text: composed(x or text) for text, x in zip(written, ids, strict=True)}
        return [{number: x and usual[x] for number, x in groups.items()} for groups in by_sheet]

    def _add(
        self, sheet: Sheet, groups: Mapping[int, str | None]
    ) -> Iterator[tuple[Row, list[str]]]:
        """Each row that can be used, with its files."""
        columns, listed, others = sheet.columns, _labels_by_cell(sheet), sheet.columns.others
        if sheet.finer_id != self.main_groups.finer_id:
            others += columns.groups[:1]
        names = {i: self._spellings.get(plain(sheet.names[i]), sheet.names[i]) for i in others}
        self._spellings |= {plain(name): name for name in names.values()}
        # A row with no file is still part of its case, if other rows have files.
        present = {_cell(row, columns.case) for row in sheet.rows if sheet.naming.files(row)} - {""}
        for row in sheet.rows:
            place = f"row {row.number}" + (f" of {sheet.name}" if len(self._sheets) > 1 else "")
            if files := self._files(sheet, row, place, _cell(row, columns.case) in present):
                labels = [x for cell in sheet.label_cells(row) for x in listed.get(cell, [cell])]
                cells = {name: row.cells[i] for i, name in names.items() if row.cells[i]}
                group, (split, role) = groups.get(row.number), _split_and_role(row, columns.split)
                entry = Entry(sheet, place, list(map(composed, labels)), group, split, role, cells)
                for path in files:
                    self.by_file[path].append(entry)
                yield row, files

    def _files(self, sheet: Sheet, row: Row, place: str, is_part: bool) -> list[str]:
        name = row.cells[sheet.naming.column]
        meanings = sheet.naming.meanings(name)
        if not meanings and self._index.find_any(name):
            return []  # a mask, which is reported as one
        if not meanings and name and is_part:
            meanings = [[name]]
        found = [files[0] for files in meanings]
        may_be_copies = self.has_labels and all(len(files) == 1 for files in meanings)
        if not found:
            kind, cause = "missing-file", "no such file" if name else "it names no image"
        elif len(found) > 1 and not (may_be_copies and self._index.are_copies(found)):
            kind = "ambiguous-file"
            cause = f"it could be {listing(found, 4)}; give more of the path"
        elif any(row.cells[len(sheet.names) :]):
            name, kind = found[0], "ragged-row"
            cause = "it has more cells than the header; quote any text that holds the separator"
        else:
            self._copies += [found] if len(found) > 1 else []
            return min(meanings, key=lambda files: files[0].count("/"))
        self.problems.append(Problem(name, kind, f"{place} is left out: {cause}"))
        return []


def _split_and_role(row: Row, column: int | None) -> tuple[str | None, str | None]:
    word = _cell(row, column).lower()
    split = SPLIT_OF_ROLE.get(word) or split_named(word)
    if word and word != NO_ROLE and not split:
        raise DubitoError(
            f"row {row.number} has the split '{_cell(row, column)}'. "
            "Use train, val or test, or rename the column if it means something else."
        )
    return split, word if word in (*SPLIT_OF_ROLE, NO_ROLE) and word != split else None


def _labels_by_cell(sheet: Sheet) -> dict[str, list[str]]:
    """Empty unless some cell of the label column lists several."""
    listed = findings_by_cell(_cell(row, sheet.columns.label) for row in sheet.rows)
    # The labels of a table that Dubito saved may be folder names, which hold anything.
    saved_by_dubito = any(_cell(row, sheet.columns.split) == "fit" for row in sheet.rows)
    return {} if saved_by_dubito or all(len(x) < 2 for x in listed.values()) else listed


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cells[column]
