"""New inputs as cases, with what a table of metadata says of each."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubito.data.cases import Case, listing
from dubito.data.gathering import gather
from dubito.data.names import cell_of
from dubito.data.regions import with_regions
from dubito.data.tables.column_names import column_named
from dubito.data.tables.columns import image_column
from dubito.data.tables.groups import group_columns, groups_by_row
from dubito.data.tables.header import header_and_rows
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, read_table, table_name
from dubito.data.tables.where import rows_where
from dubito.readers.images import is_dicom_keyword
from dubito.readers.regions import Marked
from dubito.readers.sources import path_of
from dubito.support.errors import DubitoError
from dubito.support.locations import expanded

logger = logging.getLogger(__name__)


def describe_inputs(
    names: Sequence[str],
    sources: Sequence[Any],
    metadata: "LabelTable | None",
    options: TableOptions,
) -> list[Case]:
    """Cases with no label, in the order of their first files."""
    cases = [Case(name, source, "") for name, source in zip(names, sources, strict=True)]
    if metadata is None and options.covariates:
        raise DubitoError(
            f"This model reads the covariates {listing(options.covariates)}. Give a table with "
            "those columns and a row for each image as --metadata. A blank cell is allowed."
        )
    if metadata is not None:
        try:
            cases = _described(cases, metadata, options)
        except DubitoError as error:
            raise DubitoError(f"{table_name(metadata)}: {error}") from None
    if not (column := options.case_column):
        return cases
    if metadata is not None or is_dicom_keyword(column):
        return gather(cases, column)
    logger.warning(
        f"This model was certified on cases made of all the images that share a '{column}'. "
        "Without --metadata TABLE each file is scored alone, and the guarantee may not hold."
    )
    return cases


def _described(cases: list[Case], metadata: LabelTable, options: TableOptions) -> list[Case]:
    is_file = isinstance(metadata, str | os.PathLike)
    root = expanded(metadata).parent.absolute() if is_file else Path.cwd()
    files = {
        os.path.abspath(path): case  # noqa: PTH100 (it also removes "..")
        for case in cases
        if (path := path_of(case.source))
    }
    index = FileIndex(root, files)

    def find(cell: str) -> list[str]:
        paths = (os.path.normpath(root / path) for path in index.find(cell))
        return [path for path in paths if path in files]

    names, rows = header_and_rows(read_table(metadata, options.encoding), find, options)
    image = image_column(names, rows, find, options) if files else None
    free = [column for column in range(len(names)) if column != image]
    covariates = [column_named(names, name, "--covariates") for name in options.covariates]
    patients = group_columns(names, rows, [column for column in free if column not in covariates])
    if options.group_column:
        patients = [column_named(names, options.group_column, "--group-column")]
    groups = groups_by_row(names, rows, patients)[0] if patients else {}
    kept = rows_where(names, rows, options.where)
    if image is None and len(kept) != len(cases):
        raise DubitoError(
            f"it has {len(kept):,} rows for {len(cases):,} images. Arrays have no names, so give "
            "one row for each, in the same order."
        )
    described: dict[str, Case] = {}
    absent = []
    for number, row in enumerate(kept):
        cell = "" if image is None else row.cells[image]
        found = [cases[number]] if image is None else [files[path] for path in find(cell)]
        if len(found) > 1:
            paths = listing((case.path for case in found), 4)
            raise DubitoError(f"'{cell}' could be {paths}. Give more of each path.")
        attributes = {names[i]: row.cells[i] for i in free if row.cells[i]}
        case = found[0] if found else Case(cell, root / cell, "")
        case = replace(case, attributes=attributes, group=groups.get(row.number))
        if not found:
            absent.append(case)
        elif described.setdefault(case.path, case).attributes != attributes:
            raise DubitoError(f"two rows describe {case.path} differently. Keep one.")
    if not described:
        raise DubitoError(f"no row names any of the inputs, such as {cases[0].path}.")
    cases = [described.get(case.path) or replace(case, described=False) for case in cases]
    if options.region_column:
        cases = _without_masks(with_regions(cases, options.region_column, root, files))
    if options.where:
        cases = [case for case in cases if case.path in described]
    if unlisted := [case.path for case in cases if case.path not in described]:
        logger.warning(f"{table_name(metadata)} has no row for {listing(unlisted, 3)}.")
    return cases + _missing_parts(cases, absent, options.case_column)


def _without_masks(cases: list[Case]) -> list[Case]:
    """A folder of inputs may hold their masks too."""
    marks = (case.source for case in cases if isinstance(case.source, Marked))
    masks = {path.resolve() for mark in marks for path in map(path_of, mark.masks) if path}
    files = (path_of(getattr(case.source, "source", None)) for case in cases)
    pairs = zip(cases, files, strict=True)
    return [case for case, file in pairs if not (file and file.resolve() in masks)]


def _missing_parts(cases: list[Case], absent: list[Case], column: str | None) -> list[Case]:
    """Files that the table gives to these cases, and that do not exist. They make it unreadable."""
    folders = {
        cell_of(case, column): Path(case.path).absolute().parents for case in cases if column
    }
    return [
        case
        for case in absent
        if column
        and case.path
        and (name := cell_of(case, column)) is not None
        and name in folders
        and not os.path.exists(case.source)  # noqa: PTH110
        and not any(os.path.exists(folder / case.path) for folder in folders[name])  # noqa: PTH110
    ]
