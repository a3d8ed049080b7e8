"""From whatever a caller has to named cases, with what a table of metadata says of each."""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dubito.data.cases import Case, listing
from dubito.data.gathering import gather
from dubito.data.headers import with_header_covariates
from dubito.data.names import cell_of, plain
from dubito.data.regions import check_box_form, with_regions
from dubito.data.tables.cells import joined_cells
from dubito.data.tables.column_names import column_named
from dubito.data.tables.columns import no_image_column
from dubito.data.tables.groups import group_columns, groups_by_row
from dubito.data.tables.header import header_and_rows, rows_where
from dubito.data.tables.joining import blaming
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.naming import find_naming, masks_named
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, read_table, table_name
from dubito.readers.files import find_inputs
from dubito.readers.images import is_dicom_keyword
from dubito.readers.parts import Reader
from dubito.readers.sources import ImageSource, path_of
from dubito.support.errors import DubitoError

Inputs = ImageSource | Iterable[ImageSource]
Cases = Inputs | Mapping[str, Inputs]  # a mapping gives the parts of each named case
logger = logging.getLogger(__name__)


def list_cases(
    inputs: Cases, reader: Reader, options: TableOptions, metadata: "LabelTable | None" = None
) -> list[Case]:
    """The cases to predict, which have no labels."""
    if not isinstance(inputs, Mapping):
        return describe_inputs(*list_inputs(inputs), metadata, options)
    if not inputs:
        raise DubitoError("There are no patches among the inputs. Give their files or folders.")
    if metadata is not None:
        raise DubitoError("Metadata describes files. Give a list of them, not a mapping.")
    cases = [Case(str(name), reader.joined(*list_inputs(x)), "") for name, x in inputs.items()]
    remedy = "Give a list of files, not a mapping, and a table as `metadata`."
    return with_header_covariates(cases, options.covariates, remedy)


def list_inputs(inputs: Inputs) -> tuple[list[str], list[Any]]:
    """Names and sources in input order, with folders expanded. An array is named by its place."""
    if (torch := sys.modules.get("torch")) and isinstance(inputs, torch.Tensor):
        raise DubitoError("Give a NumPy array (height, width, 3), or several, not a tensor.")
    is_one_array = isinstance(inputs, np.ndarray) and inputs.ndim < 4
    is_one = is_one_array or isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
    names: list[str] = []
    sources: list[Any] = []
    for item in [inputs] if is_one else inputs:  # type: ignore[union-attr]
        if isinstance(item, str | os.PathLike):
            paths = [str(path) for path in find_inputs([item])]
            names += paths
            sources += paths
        else:
            names.append(f"image {len(names)}")
            sources.append(item)
    if not sources:
        raise DubitoError("There are no images among the inputs. Give image files or their folder.")
    return names, sources


def describe_inputs(
    names: Sequence[str],
    sources: Sequence[Any],
    metadata: "LabelTable | None",
    options: TableOptions,
) -> list[Case]:
    """Cases with no label, in the order of their first files."""
    cases = [Case(name, source, "") for name, source in zip(names, sources, strict=True)]
    if metadata is None:
        remedy = (
            f"This model reads {listing(options.covariates)}. Give a table with those columns and "
            "a row for each image as --metadata. A blank cell is allowed."
        )
        cases = with_header_covariates(cases, options.covariates, remedy)
    else:
        with blaming(table_name(metadata)):
            cases = _described(cases, metadata, options)
    if not (column := options.case_column):
        return cases
    if metadata is not None or is_dicom_keyword(column):
        return gather(cases, column)
    logger.warning(
        f"This model was certified on cases made of all the images that share a '{column}', so "
        "files that are scored alone are referred. Give a table with that column as --metadata."
    )
    return [replace(case, described=False) for case in cases]


def _described(cases: list[Case], metadata: LabelTable, options: TableOptions) -> list[Case]:
    root = (path.parent if (path := path_of(metadata)) else Path()).absolute()
    files = {
        os.path.abspath(file): case  # noqa: PTH100 (it also removes "..")
        for case in cases
        if (file := path_of(case.source))
    }
    index = _Inputs(root, files)
    names, rows = header_and_rows(read_table(metadata, options.encoding), index.find, options)
    masks = {os.path.normpath(root / x) for x in masks_named(names, rows, index, options)}
    naming = find_naming(names, rows, index, options, masks) if files else None
    if files and naming is None:
        raise DubitoError(no_image_column(names))
    lacking = [name for name in options.covariates if plain(name) not in map(plain, names)]
    cases = with_header_covariates(cases, lacking, f"The columns are {listing(names, 40)}.")
    covariates = set(map(plain, options.covariates))
    ids = [column for column, name in enumerate(names) if plain(name) not in covariates]
    patients = group_columns(names, rows, ids)
    if options.group_column:
        patients = [column_named(names, options.group_column, "--group-column")]
    groups = groups_by_row(names, rows, patients)[0]
    kept = rows_where(names, rows, options.where)
    if naming is None and len(kept) != len(cases):
        raise DubitoError(
            f"it has {len(kept):,} rows for {len(cases):,} images. Arrays have no names, so give "
            "one row for each, in the same order."
        )

    said: dict[str, list[Case]] = defaultdict(list)  # by path, what each of its rows says
    absent = []
    for number, row in enumerate(kept):
        cell = row.cells[naming.column] if naming else ""
        attributes = {name: value for name, value in zip(names, row.cells, strict=False) if value}
        stated = Case(cell, root / cell, "", groups.get(row.number), attributes=attributes)
        meanings = naming.meanings(cell) if naming else []
        if len(meanings) > 1:
            paths = listing((files[found[0]].path for found in meanings), 4)
            raise DubitoError(f"'{cell}' could be {paths}. Give more of each path.")
        for case in [files[x] for x in naming.files(row)] if naming else [cases[number]]:
            said[case.path].append(stated)
        if naming and not meanings:
            absent.append(stated)
    if not said:
        raise DubitoError(f"no row names any of the inputs, such as {cases[0].path}.")
    # A folder of inputs may hold their masks too.
    unasked = {files[path].path for path in masks & files.keys()} - said.keys()
    cases = [_joined(x, said.get(x.path, []), options) for x in cases if x.path not in unasked]
    if options.region_column:
        check_box_form(cases, options.region_column, labelled=False)
        cases = with_regions(cases, options.region_column, root, files)
    if options.where:
        cases = [case for case in cases if case.described]
    if unlisted := [case.path for case in cases if not case.described]:
        logger.warning(f"{table_name(metadata)} has no row for {listing(unlisted, 3)}.")
    return cases + _missing_parts(cases, absent, options.case_column)


class _Inputs(FileIndex):
    """Its paths are absolute, and `find` gives only those."""

    def find(self, cell: str) -> list[str]:
        paths = (os.path.normpath(self._root / path) for path in super().find(cell))
        return [path for path in paths if path in self._paths]


def _joined(case: Case, rows: Sequence[Case], options: TableOptions) -> Case:
    """A column in which its rows differ is dropped, unless the answer depends on it."""
    if not rows:
        return replace(case, described=False)
    cells, differing = joined_cells([row.attributes for row in rows], options)
    groups = {row.group for row in rows} - {None}
    if len(groups) > 1 or any(map(options.needs_one, differing)):
        raise DubitoError(
            f"two rows describe {case.path} differently, in {listing(differing, 4)}. Keep one."
        )
    agreed = {name: value for name, value in cells.items() if name not in differing}
    return replace(case, attributes={**case.attributes, **agreed}, group=next(iter(groups), None))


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
