"""An audit's tables: the predictions that were drawn, and readers' labels. No image is needed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from dubito.data.cases import composed
from dubito.data.findings import spelling
from dubito.data.tables.columns import find_columns
from dubito.data.tables.finding_columns import read_findings
from dubito.data.tables.header import header_and_rows
from dubito.data.tables.matching import FileIndex, Finder
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, read_table, table_name
from dubito.data.tables.where import rows_where
from dubito.data.task import ABSENT, PRESENT
from dubito.model.prediction_tables import read_prediction_rows
from dubito.storage.record import Record
from dubito.support.errors import DubitoError

REMEDY = "Run `dubito predict --audit 0.1`, and label the cases that it draws."
_ROUNDING = 0.01  # how far one image's confidence may move from run to run

Key = tuple[str, str]  # a prediction's path, and its finding or ""
Row = Mapping[str, Any]


def is_drawn(row: Row) -> bool:
    return row.get("audit") == "yes"


def read_predictions(tables: Sequence[Path]) -> dict[Key, Row]:
    """A case that was drawn stays drawn, whatever a later run made of it."""
    rows: dict[Key, Row] = {}
    for table in tables:
        for row in read_prediction_rows(table, REMEDY):
            key = str(row.get("path")), str(row.get("finding") or "")
            earlier = rows.setdefault(key, row)
            if (is_drawn(row) or is_drawn(earlier)) and not _answer_alike(row, earlier):
                raise DubitoError(
                    f"{key[0]} is predicted twice with different results, so the name belongs to "
                    "different images, or the tables to different models. Audit one model's "
                    "tables, and keep each batch of images in a folder of its own."
                )
            rows[key] = row if is_drawn(row) else earlier
    return rows


def read_labels(
    sources: Sequence[LabelTable], paths: Collection[str], record: Record, options: TableOptions
) -> dict[Key, set[str]]:
    """Every reader's label for each case that has one."""
    find, labels = _finder(paths), defaultdict(set)
    for source in sources:
        try:
            for cell, finding, label in _statements(source, find, record, options):
                if len(found := find(cell)) == 1:
                    labels[found[0], finding].add(label)
        except DubitoError as error:
            raise DubitoError(f"{table_name(source)}: {error}") from None
    return dict(labels)


def _statements(
    source: LabelTable, find: Finder, record: Record, options: TableOptions
) -> Iterator[tuple[str, str, str]]:
    """The cell that names a case, a finding or "", and its label."""
    names, rows = header_and_rows(read_table(source, options.encoding), find, options)
    rows, trained = rows_where(names, rows, options.where), record.settings.table
    if not any(find(cell) for row in rows for cell in row.cells):
        raise DubitoError("no row names a case of the predictions. Give their labels.")
    findings, case = record.task.findings, options.case_column or trained.case_column
    names_cases = case in names and any(find(row.cells[names.index(case)]) for row in rows)
    remembered = {
        "image_column": options.image_column or (case if names_cases else None),
        "findings": (options.findings or trained.findings or findings) if findings else (),
    }
    columns = find_columns(names, rows, find, options.model_copy(update=remembered))
    if columns.findings:
        by_image = read_findings(names, rows, columns.image, columns.findings).by_image
        said = {
            cell: {spelling(n): x for n, x in known.items()} for cell, known in by_image.items()
        }
        unnamed = set(map(spelling, findings)).difference(*said.values())
        absent = dict.fromkeys(unnamed if columns.findings.shape == "lists" else (), False)
        for cell, known in said.items():
            for name in findings:
                if (present := (known | absent).get(spelling(name))) is not None:
                    yield cell, name, PRESENT if present else ABSENT
    elif (label := columns.label) is not None:
        labelled = (row.cells for row in rows if row.cells[label])
        yield from ((cells[columns.image], "", composed(cells[label])) for cells in labelled)
    else:
        raise DubitoError("it has no column of labels. Name one with --label-column.")


def _finder(paths: Collection[str]) -> Finder:
    by_name = {_relative(path): path for path in paths}
    index = FileIndex(Path("/"), by_name)

    def find(cell: str) -> list[str]:
        if found := [by_name[name] for name in index.find(_relative(cell)) if name in by_name]:
            return found
        parts = _relative(cell).split("/")  # a review's path starts at the root of the disk
        rests = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(([by_name[rest]] for rest in rests if rest in by_name), [])

    return find


def _relative(path: str) -> str:
    parts = PurePosixPath(path.replace("\\", "/")).parts
    return "/".join(part for part in parts if part not in ("/", ".."))


def _answer_alike(one: Row, other: Row) -> bool:
    try:  # a spreadsheet may have saved it with a decimal comma
        first, second = (
            float(str(row.get("confidence")).replace(",", ".")) for row in (one, other)
        )
    except ValueError:  # a file that could not be read has no answer
        return True
    same = all(one.get(name) == other.get(name) for name in ("prediction", "model"))
    return same and abs(first - second) <= _ROUNDING
