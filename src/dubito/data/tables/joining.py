"""One label table or several, each with the rows to use and the meaning of its columns."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dubito.data.cases import listing
from dubito.data.names import plain, words
from dubito.data.tables.boxes import region_columns
from dubito.data.tables.column_names import (
    by_usual_name,
    column_named,
    names_groups,
    names_patients,
)
from dubito.data.tables.columns import Columns, is_set, no_image_column, other_columns
from dubito.data.tables.finding_columns import is_review
from dubito.data.tables.header import header_and_rows, rows_where
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.naming import Naming, find_naming, masks_named
from dubito.data.tables.options import TableOptions, parse_condition
from dubito.data.tables.sheets import (
    LabelTable,
    Row,
    encoding_remark,
    read_table,
    table_name,
    tables_of,
)
from dubito.support.errors import DubitoError


@dataclass(eq=False)
class Sheet:
    title: str
    names: list[str]
    every_row: list[Row]
    encoding_remark: str | None
    options: TableOptions  # without the columns that only other tables have
    is_linked: bool = False  # whether it names images only through another table's ids
    naming: Naming = field(init=False)
    rows: list[Row] = field(init=False)  # those that --where keeps
    columns: Columns = field(init=False)

    @property
    def name(self) -> str:
        return Path(self.title).name

    @cached_property
    def files(self) -> set[str]:
        return {path for row in self.every_row for path in self.naming.files(row)}

    @property
    def label_column(self) -> str | None:
        return None if self.columns.label is None else self.names[self.columns.label]

    @property
    def group_column(self) -> str | None:
        return None if self.columns.group is None else self.names[self.columns.group]

    @cached_property
    def finer_id(self) -> str:
        """What makes its groups, such as `lesionid`. Empty for patients, or the user's choice."""
        name = self.group_column or ""
        return "" if names_patients(name) or self.options.group_column else plain(name)

    @property
    def reads_folders(self) -> bool:
        return self.columns.label_guessed and not self.columns.has_labels

    def has(self, column: str | None) -> bool:
        return bool(column) and plain(column or "") in map(plain, self.names)

    def label_cells(self, row: Row) -> list[str]:
        if (label := self.columns.label) is not None:
            return [row.cells[label]] if row.cells[label] else []
        return [self.names[i] for i in self.columns.one_hot if is_set(row.cells[i])]


@contextmanager
def blaming(*titles: str) -> Iterator[None]:
    try:
        yield
    except DubitoError as error:
        raise DubitoError(f"{' and '.join(titles)}: {error}") from None


def open_sheets(
    labels: LabelTable, index: FileIndex, options: TableOptions
) -> tuple[list[Sheet], dict[str, bool]]:
    """The tables in their order, and what `masks_named` finds in them."""
    sheets: list[Sheet] = []
    masks: dict[str, bool] = {}
    for source in tables_of(labels):
        table, title = read_table(source, options.encoding), table_name(source)
        with blaming(title):
            names, rows = header_and_rows(table, index.find_any, options)
        remark = encoding_remark(table) if table.guessed_encoding else None
        sheets.append(Sheet(title, names, rows, remark, options))
        masks |= masks_named(names, rows, index, options)
    for sheet in sheets:
        sheet.options = _own_options(sheet, sheets, options)
    _name_images(sheets, index, masks)
    with blaming(*(sheet.title for sheet in sheets)):
        _keep_rows(sheets, options.where)
    used = [sheet for sheet in sheets if sheet.rows]
    _choose_labels(used, options)
    if not options.case_column:
        _check_sets(used)
    return used, masks


def _own_options(sheet: Sheet, sheets: Sequence[Sheet], options: TableOptions) -> TableOptions:
    def elsewhere(column: str) -> bool:
        return not sheet.has(column) and any(other.has(column) for other in sheets)

    dropped = {
        setting: None
        for setting, value in options
        if setting.endswith("_column") and value
        if all(map(elsewhere, region_columns(value, sheet.names)))
    }
    findings = tuple(name for name in options.findings if not elsewhere(name))
    if not findings and sheet.has("finding"):  # it may have a row for each of the others' findings
        findings = ("finding",) if options.findings else ()
    covariates = tuple(filter(sheet.has, options.covariates))
    return options.model_copy(update=dropped | {"findings": findings, "covariates": covariates})


def _name_images(sheets: Sequence[Sheet], index: FileIndex, masks: Collection[str]) -> None:
    found: dict[Sheet, Naming] = {}
    for sheet in sheets:
        with blaming(sheet.title):
            if naming := find_naming(sheet.names, sheet.every_row, index, sheet.options, masks):
                found[sheet] = naming
    for sheet in sheets:
        naming = found.get(sheet)
        is_sure = naming and (
            sheet.options.image_column or by_usual_name(sheet.names, [naming.column], "image")
        )
        links = [] if is_sure else list(_links(sheet, naming, found))
        if links:
            naming, sheet.is_linked = max(links, key=lambda link: link[0])[1], True
            found.pop(sheet, None)
        elif naming and is_sure and not any(map(naming.files, sheet.every_row)):
            # What seemed masks may be the images that the table is about.
            naming = Naming(naming.column, lambda cell: [[x] for x in index.find_any(cell)])
        if naming is None:
            raise DubitoError(f"{sheet.title}: {no_image_column(sheet.names)}")
        sheet.naming = naming


def _links(
    sheet: Sheet, naming: Naming | None, found: dict[Sheet, Naming]
) -> Iterator[tuple[int, Naming]]:
    """Each id that another table has beside its images, with the number of values they share.

    It must be the column that was taken to name files, or else be finer than that.
    """
    own = (
        {row.cells[naming.column] for row in sheet.every_row if naming.files(row)}
        if naming
        else set()
    )
    for column, name in enumerate(sheet.names):
        if not (names_groups(name) or {"id", "uid"} & set(words(name))):
            continue
        files: dict[str, dict[str, None]] = defaultdict(dict)
        for other, theirs in found.items():
            shared = [i for i, x in enumerate(other.names) if plain(x) == plain(name)]
            if other is not sheet and shared and theirs.column != shared[0]:
                for row in other.every_row:
                    if len(meant := theirs.meanings(row.cells[theirs.column])) == 1:
                        files[row.cells[shared[0]]] |= dict.fromkeys(meant[0])
        meanings = defaultdict(list, {cell: [list(x)] for cell, x in files.items() if cell})
        count = len(meanings.keys() & {row.cells[column] for row in sheet.every_row})
        if count > (0 if naming and naming.column == column else len(own)):
            yield count, Naming(column, meanings.__getitem__)


def _keep_rows(sheets: Sequence[Sheet], conditions: Sequence[str]) -> None:
    """Where a row lacks a condition's column, the other tables' cells for its images count."""
    for sheet in sheets:
        sheet.rows = sheet.every_row
    if not conditions:
        return
    names = list(
        {plain(x): x for x in (parse_condition(c, "--where")[0] for c in conditions)}.values()
    )
    rows = [(sheet, row) for sheet in sheets for row in sheet.every_row]
    joined = [Row(number, []) for number in range(len(rows))]
    for name in names:
        having = [sheet for sheet in sheets if sheet.has(name)] or sheets
        place = {sheet: column_named(sheet.names, name, "--where") for sheet in having}
        given = ((sheet, row) for sheet, row in rows if sheet in place and len(sheets) > 1)
        known = {
            x: cell for s, r in given if (cell := r.cells[place[s]]) for x in s.naming.files(r)
        }
        for (sheet, row), (_, cells) in zip(rows, joined, strict=True):
            others = (known[path] for path in sheet.naming.files(row) if path in known)
            cells.append(row.cells[place[sheet]] if sheet in place else next(others, ""))
    kept = [rows[row.number] for row in rows_where(names, joined, conditions)]
    for sheet in sheets:
        sheet.rows = [row for owner, row in kept if owner is sheet]


def _read_columns(sheet: Sheet, labelled: bool) -> None:
    image, meanings = sheet.naming.column, sheet.naming.meanings
    sizes = (len(files) for row in sheet.rows for files in meanings(row.cells[image]))
    are_sets = sheet.is_linked or any(size > 1 for size in sizes)
    with blaming(sheet.title):
        sheet.columns = other_columns(
            sheet.names, sheet.rows, image, sheet.options, labelled, are_sets
        )


def _choose_labels(sheets: Sequence[Sheet], options: TableOptions) -> None:
    """A table of other images is read as if alone. One of the same images may only add columns."""
    errors = {}
    for sheet in sheets:
        try:
            _read_columns(sheet, bool(sheet.options.findings) or not options.findings)
        except DubitoError as error:
            if sheet.options.findings or sheet.options.label_column:
                raise
            errors[sheet] = error
            _read_columns(sheet, False)

    labelled: list[Sheet] = []
    for sheet in sorted(sheets, key=_claim):
        covered = {path for other in labelled for path in other.files}
        if len(covered & sheet.files) > min(len(covered), len(sheet.files)) / 2:
            if not _labels_too(sheet, labelled, sheet.files <= covered, options):
                _read_columns(sheet, False)
        elif sheet in errors:
            raise errors[sheet]
        elif options.findings and not sheet.columns.findings:
            raise DubitoError(
                f"{sheet.title}: no columns are called {listing(options.findings)} (--findings). "
                "Give the findings the same columns in every table."
            )
        if sheet.columns.has_labels:
            labelled.append(sheet)
    if len({bool(sheet.columns.findings) for sheet in labelled}) > 1:
        raise DubitoError(
            f"Some of {listing(sheet.name for sheet in labelled)} give findings, and others one "
            "class for each image. Name the columns of findings with --findings."
        )


def _claim(sheet: Sheet) -> tuple[bool, ...]:
    """The surer that a table holds the labels, the earlier it sorts."""
    columns, name = sheet.columns, plain(sheet.label_column or "")
    is_chosen = bool(sheet.options.label_column or columns.findings)
    return not is_chosen, name != "label", not columns.has_labels, columns.label_guessed, not name


def _labels_too(
    sheet: Sheet, labelled: Sequence[Sheet], is_covered: bool, options: TableOptions
) -> bool:
    """Whether a table's likeliest labels are labels, where other tables label the same images."""
    columns, first = sheet.columns, labelled[0]
    if columns.findings or is_review(sheet.names):
        return True
    ours, theirs = sheet.label_column, first.label_column
    if ours and theirs and plain(ours) == plain(theirs):
        return True
    if not columns.has_labels:  # the class folders may label the images that no table does
        return not is_covered
    if columns.label_guessed:
        if not options.label_column and (first.columns.label_guessed or not is_covered):
            raise DubitoError(
                f"{sheet.title}: cannot tell whether '{ours}' holds labels, as {first.name} does. "
                "Choose the labels' column with --label-column NAME."
            )
        return False
    classes = {x for other in labelled for row in other.rows for x in other.label_cells(row)}
    values = {label for row in sheet.rows for label in sheet.label_cells(row)}
    if all(is_review(other.names) for other in labelled):  # which may not have met every class
        return bool(values & classes)
    return values <= classes


def _check_sets(sheets: Sequence[Sheet]) -> None:
    """A folder may be one scan, or many photographs that each need an answer."""
    singly = {path for sheet in sheets if not sheet.columns.are_sets for path in sheet.files}
    for sheet in sheets:
        name = sheet.names[sheet.naming.column]
        is_group = plain(name) == plain(sheet.options.group_column or "")
        is_settled = sheet.is_linked or is_group or singly & sheet.files
        if sheet.columns.are_sets and not is_settled:
            raise DubitoError(
                f"{sheet.title}: a row's '{name}' names a folder, series or study of several "
                f"files. To make each row one case, add --case-column '{name}'. To give each "
                f"file its own answer, add --group-column '{name}'."
            )
