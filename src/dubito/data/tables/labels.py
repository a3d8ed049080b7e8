"""Cases from label tables, with every row and file that does not pair up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dubito.data.cases import NO_ROLE, Case, Dataset, Problem, composed, listing
from dubito.data.findings import with_findings
from dubito.data.folders import Place, read_places
from dubito.data.headers import with_header_covariates
from dubito.data.masks import mask_problems
from dubito.data.names import cell_of
from dubito.data.tables.cells import joined_cells
from dubito.data.tables.entries import Entries, Entry
from dubito.data.tables.joining import Sheet, blaming, open_sheets
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.readers.sources import ImageSource
from dubito.support.errors import DubitoError

_PICK_ONE = "give each image one label, or choose a column that does with --label-column NAME"
_SEVERAL = f"pass --findings COLUMN to learn them all. Or {_PICK_ONE}"


def cases_from_table(
    labels: LabelTable,
    root: Path,
    files: Mapping[str, ImageSource],
    masks: Mapping[str, str],
    options: TableOptions,
) -> Dataset:
    """The cases in the folder's order, and the problems. `masks` are those known by name."""
    index = FileIndex(root, files, masks)
    sheets, table_masks = open_sheets(labels, index, options)
    entries = Entries(sheets, index)
    places, layout_doubts = read_places([path for path in files if path not in masks])
    sources = {path: source for path, source in files.items() if path in entries.by_file}
    sources |= {path: root / path for path in entries.by_file if path not in files}
    cases, problems = _cases(sources, entries, places, options)
    with blaming(*(sheet.title for sheet in sheets)):
        if not cases:
            example = f" For one, {problems[0]}." if problems else ""
            raise DubitoError(f"no row gives both a label and an image in {root}.{example}")
        lacking = [name for name in options.covariates if not any(s.has(name) for s in sheets)]
        remedy = f"The columns are {listing((x for sheet in sheets for x in sheet.names), 40)}."
        cases = with_header_covariates(cases, lacking, remedy)

    named = {path for sheet in sheets for path in sheet.files}
    titles = " or ".join(sheet.name for sheet in sheets)
    for path in (path for path in files if path not in named and not table_masks.get(path)):
        if path in masks:
            problems += mask_problems({path: masks[path]})
        elif path in table_masks:
            problems.append(Problem(path, "mask", f"left out: {titles} gives it as a mask"))
        else:
            problems.append(Problem(path, "no-row", f"left out: it has no row in {titles}"))
    problems += [*entries.remarks, *(() if entries.has_labels else layout_doubts)]
    problems += [guess for sheet in sheets for guess in _guesses(sheet)]
    return Dataset(
        root,
        tuple(cases),
        (),
        tuple(problems),
        group_column=entries.main_groups.group_column,
        finding_columns=entries.findings.columns if entries.findings else (),
    )


def _cases(
    sources: Mapping[str, ImageSource],
    entries: Entries,
    places: Mapping[str, Place],
    options: TableOptions,
) -> tuple[list[Case], list[Problem]]:
    classes = {x for rows in entries.by_file.values() for entry in rows for x in entry.labels}
    findings = entries.findings.by_image if entries.findings else {}
    found, problems = [], list(entries.problems)
    for path, source in sources.items():
        rows, place = entries.by_file[path], places.get(path, Place())
        # Beside a table of labels, a folder gives one only if it is named as one of theirs.
        is_class = not entries.has_labels or composed(place.label or "") in classes
        if not (is_class and any(entry.sheet.reads_folders for entry in rows)):
            place = place._replace(label=None)
        case, remarks = _case(path, source, rows, place, options)
        problems += remarks
        if case:
            found.append(with_findings(case, findings[path]) if findings.get(path) else case)

    # A file with no label is still part of its case, if they all share one.
    column = None if options.case_label else options.case_column
    names = [(column and cell_of(case, column)) or "" for case in found]
    labels = {name: x.label for name, x in zip(names, found, strict=True) if name and x.label}
    blank = "its label is blank, or an error such as #N/A"
    cause = f"{blank if entries.has_labels else 'there is no label column'}; {_PICK_ONE}"
    if entries.findings:
        cause = "every finding is blank or uncertain"
    cases = []
    for name, case in zip(names, found, strict=True):
        if case.label or name in labels:
            cases.append(case if case.label else replace(case, label=labels[name]))
        else:
            problems.append(_left_out(case.path, entries.by_file[case.path], "no-label", cause))
    return cases, problems


def _case(
    path: str, source: ImageSource, rows: Sequence[Entry], place: Place, options: TableOptions
) -> tuple[Case | None, list[Problem]]:
    """None where its rows conflict. Its label is empty where no row gives one."""
    given = [composed(place.label or ""), *(label for row in rows for label in row.labels)]
    labels = list(dict.fromkeys(filter(None, given)))
    grouped = [row for row in rows if row.group]
    finer_id = min((row.sheet.finer_id for row in grouped), key=bool, default="")
    groups = {row.group for row in grouped if row.sheet.finer_id == finer_id}
    splits, roles = {row.split for row in rows} - {None}, {row.role for row in rows} - {None}
    cells, differing = joined_cells([row.cells for row in rows], options)
    counts = {"group": len(groups), "split": max(len(splits), len(roles))}
    disputed = [*(x for x in counts if counts[x] > 1), *filter(options.needs_one, differing)]
    if NO_ROLE in roles:
        return None, [_left_out(path, rows, "excluded", f"its split is '{NO_ROLE}'")]
    if len(labels) > 1:
        has = "its rows say both" if len(rows) > 1 else "it has several findings,"
        cause = f"{has} {listing(labels)}; {_SEVERAL}"
        return None, [_left_out(path, rows, "several-findings", cause)]
    if disputed:
        cause = f"its rows differ in {listing(disputed)}; make them agree"
        return None, [_left_out(path, rows, "conflicting-rows", cause)]
    has_groups = any(row.sheet.group_column for row in rows)
    case = Case(
        path,
        source,
        next(iter(labels), ""),
        group=next(iter(groups), None if has_groups else place.patient),
        split=next(iter(splits), place.split),
        attributes=cells,
        role=next(iter(roles), None),
    )
    has_findings = any(row.sheet.columns.findings for row in rows)  # whose rows are meant to differ
    return case, [] if has_findings else list(_repeats(path, rows, differing))


def _repeats(path: str, rows: Sequence[Entry], differing: Sequence[str]) -> Iterator[Problem]:
    if differing:
        message = f"its rows differ in {listing(differing, 4)}; the first row's values are used"
        yield Problem(path, "differing-rows", message)
        return
    first: dict[object, Entry] = {}
    for row in rows:
        if first.setdefault((row.sheet, *row.cells.items()), row) is not row:
            message = f"{row.row} repeats an earlier row; the image is used once"
            yield Problem(path, "repeated-row", message)


def _left_out(path: str, rows: Sequence[Entry], kind: str, cause: str) -> Problem:
    *others, last = (entry.row for entry in rows[:4])
    named = f"{', '.join(others)} and {last} are" if others else f"{last} is"
    return Problem(path, kind, f"{named} left out: {cause}")


def _guesses(sheet: Sheet) -> Iterator[Problem]:
    if sheet.encoding_remark:
        yield Problem(sheet.name, "guessed-encoding", sheet.encoding_remark)
    if sheet.columns.label_guessed:
        source = f"'{sheet.label_column}'" if sheet.label_column else "the folders"
        message = f"labels were taken from {source}; --label-column NAME chooses for certain"
        yield Problem(sheet.name, "guessed-column", message)
