"""The agreement of several readers, where the label table holds their readings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dubito.data.cases import Dataset, column_names, unit_indices
from dubito.data.dataset import Labels
from dubito.data.names import plain
from dubito.data.tables.columns import find_columns
from dubito.data.tables.header import header_and_rows, rows_where
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import read_table
from dubito.data.task import Output
from dubito.evaluation.agreement import agreement
from dubito.evaluation.metrics import reported
from dubito.experiments.study.columns import cells_of
from dubito.readers.files import natural_key
from dubito.readers.parts import files_of

Readings = dict[str, dict[str, str]]  # by image, then by reader

_READER = re.compile(r"(reader|rater|annotator|observer)(\w*)")
_MOST_PAIRED = 6  # readers


def reader_agreement(
    dataset: Dataset, labels: Labels, options: TableOptions, seed: int, output: Output
) -> list[dict[str, Any]]:
    """For all readers together if there are more than two, then for each pair."""
    if dataset.findings:  # a reading is one class
        return []
    readings = _in_rows(dataset, labels, options) or _in_columns(dataset)
    readers = sorted({reader for each in readings.values() for reader in each}, key=natural_key)
    calls = sorted({call for each in readings.values() for call in each.values()})
    grades = [name.casefold() for name in output.order or ()]
    if are_grades := output.has_grades and set(calls) <= set(grades):
        calls = grades
    unit_of = dict(zip((c.path for c in dataset.cases), unit_indices(dataset.cases), strict=True))
    units = np.array([unit_of.get(path, -1 - place) for place, path in enumerate(readings)])

    def figures(chosen: Sequence[str]) -> dict[str, Any] | None:
        rows = [[calls.index(x[r]) if r in x else -1 for r in chosen] for x in readings.values()]
        ratings = np.array(rows)
        if (shared := (ratings >= 0).sum(1) > 1).sum() < 2:
            return None
        found = agreement(ratings[shared], units[shared], seed, are_grades)
        about = {"readers": list(chosen), "n": int(shared.sum()), "quadratic": are_grades}
        return about | reported(found)

    sets: list[Sequence[str]] = [readers] if len(readers) > 2 else []
    sets += combinations(readers, 2) if len(readers) <= _MOST_PAIRED else []
    return list(filter(None, map(figures, sets)))


def _in_rows(dataset: Dataset, labels: Labels, options: TableOptions) -> Readings:
    """A row for each reading, as the review page exports them.

    The table is read again, since a case on which the readers disagree is not in the data set.
    """
    if not dataset.root.is_dir() or "reader" not in map(plain, column_names(dataset.cases)):
        return {}
    files = {case.path: files_of(case.source)[0] for case in dataset.cases}
    files |= {p.path: dataset.root / p.path for p in dataset.problems if p.path not in files}
    find = FileIndex(dataset.root, {name: x for name, x in files.items() if name}).find
    names, rows = header_and_rows(read_table(labels, options.encoding), find, options)
    rows = rows_where(names, rows, options.where)
    columns, reader = find_columns(names, rows, find, options), [*map(plain, names)].index("reader")
    readings: Readings = defaultdict(dict)
    for _, cells in rows:
        if columns.label is not None and cells[reader] and cells[columns.label]:
            image = next(iter(find(cells[columns.image])), cells[columns.image])
            readings[image][cells[reader]] = cells[columns.label].casefold()
    return readings


def _in_columns(dataset: Dataset) -> Readings:
    """A column for each reader, such as `reader_1`, whose cells are class names."""
    classes, readings = {name.casefold() for name in dataset.classes}, defaultdict[str, dict](dict)
    for column in column_names(dataset.cases):
        if _READER.fullmatch(plain(column)):
            cells = [cell.casefold() for cell in cells_of(dataset.cases, column, classes)]
            if classes & set(cells):
                for case, cell in zip(dataset.cases, cells, strict=True):
                    readings[case.path] |= {column: cell} if cell else {}
    return readings
