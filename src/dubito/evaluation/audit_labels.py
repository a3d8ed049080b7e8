"""Pairing a reader's labels with the rows of a table of predictions. No image is needed."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from dubito.data.cases import composed
from dubito.data.tables.columns import find_columns
from dubito.data.tables.finding_columns import read_findings
from dubito.data.tables.header import header_and_rows
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, read_table, table_name
from dubito.data.tables.where import rows_where
from dubito.data.task import ABSENT, PRESENT
from dubito.support.errors import DubitoError

Key = tuple[str, str]  # a prediction's path, and its finding or ""


def read_labels(
    source: LabelTable, paths: Collection[str], options: TableOptions
) -> dict[Key, set[str]]:
    """Every reader's label for each case that has one."""
    by_name = {_relative(path): path for path in paths}
    index = FileIndex(Path("/"), by_name)

    def find(cell: str) -> list[str]:
        if found := [by_name[name] for name in index.find(_relative(cell)) if name in by_name]:
            return found
        parts = _relative(cell).split("/")  # a review's path starts at the root of the disk
        rests = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(([by_name[rest]] for rest in rests if rest in by_name), [])

    try:
        names, rows = header_and_rows(read_table(source, options.encoding), find, options)
        rows = rows_where(names, rows, options.where)
        if not any(find(cell) for row in rows for cell in row.cells):
            raise DubitoError("no row names a case of the predictions. Give their labels.")
        columns = find_columns(names, rows, find, options)
        if columns.label is None and columns.findings is None:
            raise DubitoError("it has no column of labels. Name one with --label-column.")
    except DubitoError as error:
        raise DubitoError(f"{table_name(source)}: {error}") from None
    labels: dict[Key, set[str]] = defaultdict(set)
    of_finding = next((i for i in columns.others if names[i] == "finding"), None)
    label = columns.label
    if columns.findings and columns.findings.shape == "rows":
        of_finding, label = columns.findings.positions
    elif columns.findings:
        by_image = read_findings(names, rows, columns.image, columns.findings).by_image
        for cell, known in by_image.items():
            for name in known if len(found := find(cell)) == 1 else ():
                labels[found[0], name].add(PRESENT if known[name] else ABSENT)
        return labels
    assert label is not None
    for row in rows:
        finding = "" if of_finding is None else row.cells[of_finding]
        if len(found := find(row.cells[columns.image])) == 1 and row.cells[label]:
            labels[found[0], finding].add(composed(row.cells[label]))
    return labels


def _relative(path: str) -> str:
    parts = PurePosixPath(path.replace("\\", "/")).parts
    return "/".join(part for part in parts if part not in ("/", ".."))
