"""An audit's tables: the predictions that were drawn, and readers' labels. No image is needed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from dubito.data.cases import composed
from dubito.data.findings import spelling
from dubito.data.patients import patient_key
from dubito.data.tables.columns import Columns, find_columns
from dubito.data.tables.finding_columns import read_findings
from dubito.data.tables.groups import groups_by_row
from dubito.data.tables.header import header_and_rows, rows_where
from dubito.data.tables.matching import FileIndex, Finder
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, read_table, table_name
from dubito.data.tables.sheets import Row as TableRow
from dubito.data.task import ABSENT, PRESENT, Task
from dubito.model.audit_draw import patient_hash
from dubito.model.prediction_files import read_prediction_rows
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is audited without PyTorch
    from dubito.storage.record import Record

REMEDY = "Add `--audit 0.1` to `dubito predict` or `serve`, and label the cases that it draws."
SHARE = "share drawn"  # added to each row: of the accepted cases in its table
_ROUNDING = 0.01  # how far one image's confidence may move from run to run

Key = tuple[str, str]  # a prediction's path, and its finding or ""
Row = Mapping[str, Any]


class Readings(NamedTuple):
    labels: dict[Key, set[str]]  # every reader's, for each case that has one
    patients: dict[str, str]  # by path, where a table names one

    def joined(self, other: "Readings") -> "Readings":
        labels = {key: said | other.labels.get(key, set()) for key, said in self.labels.items()}
        return Readings(other.labels | labels, self.patients | other.patients)


def is_drawn(row: Row) -> bool:
    return row.get("audit") == "yes"


def read_predictions(tables: Sequence[Path]) -> dict[Key, Row]:
    """A drawn case stays drawn, whatever a later run made of it. No training image counts."""
    rows: dict[Key, Row] = {}
    for table in tables:
        for row in _with_shares(read_prediction_rows(table, REMEDY)):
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


def _with_shares(rows: Sequence[Row]) -> list[Row]:
    def rule_of(row: Row) -> tuple[Any, Any]:
        return row.get("model"), row.get("finding")

    rows = [row for row in rows if row.get("seen") not in ("fit", "tune")]
    accepted = Counter(rule_of(row) for row in rows if row.get("decision") == "accept")
    drawn = Counter(rule_of(row) for row in rows if is_drawn(row))
    return [{**row, SHARE: drawn[rule_of(row)] / max(accepted[rule_of(row)], 1)} for row in rows]


def read_labels(
    sources: Sequence[LabelTable], paths: Collection[str], record: "Record", options: TableOptions
) -> Readings:
    find, labels, patients = _finder(paths), defaultdict(set), {}
    for source in sources:
        try:
            rows, columns = _table(source, find, record, options)
            for cell, finding, label in _statements(rows, columns, record.task):
                if len(found := find(cell)) == 1:
                    labels[found[0], finding].add(label)
        except DubitoError as error:
            raise DubitoError(f"{table_name(source)}: {error}") from None
        groups, _ = groups_by_row(columns.names, rows, columns.groups)
        for row in rows:
            if (group := groups.get(row.number)) and len(
                found := find(row.cells[columns.image])
            ) == 1:
                patients[found[0]] = patient_hash(patient_key(group))
    return Readings(dict(labels), patients)


def _table(
    source: LabelTable, find: Finder, record: "Record", options: TableOptions
) -> tuple[list[TableRow], Columns]:
    names, rows = header_and_rows(read_table(source, options.encoding), find, options)
    rows, trained = rows_where(names, rows, options.where), record.settings.table
    if not any(find(cell) for row in rows for cell in row.cells):
        raise DubitoError("no row names a case of the predictions. Give their labels.")
    findings, case = record.task.findings, options.case_column or trained.case_column
    names_cases = case in names and any(find(row.cells[names.index(case)]) for row in rows)
    group = trained.group_column if trained.group_column in names and not names_cases else None
    remembered = {
        "image_column": options.image_column or (case if names_cases else None),
        "group_column": options.group_column or group,
        "findings": (options.findings or trained.findings or findings) if findings else (),
    }
    return list(rows), find_columns(names, rows, find, options.model_copy(update=remembered))


def _statements(
    rows: Sequence[TableRow], columns: Columns, task: Task
) -> Iterator[tuple[str, str, str]]:
    """The cell that names a case, a finding or "", and its label."""
    if columns.findings:
        by_image = read_findings(columns.names, rows, columns.image, columns.findings).by_image
        task.check_findings({name for known in by_image.values() for name in known})
        said = {
            cell: {spelling(n): x for n, x in known.items()} for cell, known in by_image.items()
        }
        unnamed = set(map(spelling, task.findings)).difference(*said.values())
        absent = dict.fromkeys(unnamed if columns.findings.shape == "lists" else (), False)
        for cell, known in said.items():
            for name in task.findings:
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
