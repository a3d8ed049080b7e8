"""What a table's rows name: files, or else folders, series, studies or patients."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache

from dubito.data.names import plain
from dubito.data.tables.boxes import region_columns, regions_in
from dubito.data.tables.column_names import (
    by_usual_name,
    is_place,
    may_name_folders,
    names_masks,
    names_patients,
    only,
)
from dubito.data.tables.columns import file_column
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import Row

Meanings = list[list[str]]  # what a cell could mean, each as its files

_UID = re.compile(r"[0-2](\.\d+){2,}")
_UIDS = {"series": "SeriesInstanceUID", "study": "StudyInstanceUID", "sop": "SOPInstanceUID"}


@dataclass(frozen=True)
class Naming:
    column: int
    meanings: Callable[[str], Meanings]

    def files(self, row: Row) -> list[str]:
        """Every file that the row could mean."""
        return [path for files in self.meanings(row.cells[self.column]) for path in files]


def find_naming(
    names: list[str],
    rows: Sequence[Row],
    index: FileIndex,
    options: TableOptions,
    masks: Collection[str],
) -> Naming | None:
    """None if no column names anything. No folder or study includes any of the `masks`."""
    cells = [{row.cells[i] for row in rows} - {""} for i in range(len(names))]

    def unmasked(found: Meanings) -> Meanings:
        return [kept for files in found if (kept := [x for x in files if x not in masks])]

    def sets(column: int) -> Callable[[str], Meanings]:
        keyword = _keyword(names[column], cells[column], index)
        tagged = index.tagged(keyword) if keyword else {}
        return cache(lambda cell: unmasked(index.folders(cell) or [tagged.get(cell, [])]))

    def single(cell: str) -> Meanings:
        return [[path] for path in index.find(cell)]

    def hits(column: int, meanings: Callable[[str], Meanings]) -> int:
        return sum(len(meanings(cell)) == 1 for cell in cells[column])

    usual = by_usual_name(names, [i for i, filled in enumerate(cells) if filled], "image")
    file = file_column(names, rows, index.find, options)
    if file is None:
        most, among = 0, _set_columns(names, cells, len(rows), usual, options)
    else:
        most, among = hits(file, single), [file]
        is_sure = file in usual and any(map(index.find, cells[file]))
        if not (is_sure or options.image_column or most > len(index) / 2):
            among += _set_columns(names, cells, len(rows), usual, options)
            most *= may_name_folders(names[file])  # the label 1 does not name `1.dcm`
    scores = {i: hits(i, sets(i)) for i in among if i != file or not most}
    scores = {i: score for i, score in scores.items() if score > most / 2}
    case = [i for i in scores if plain(names[i]) == plain(options.case_column or "")]
    if scores:
        best = max(scores, key=lambda i: (scores[i], i in case, i in usual))
        whole = Naming(best, sets(best))
        if file is None or scores[best] > 2 * most:
            return whole
        # One file beside each folder may be its mask.
        pairs = ((index.find(row.cells[file]), whole.files(row)) for row in rows)
        if best in case or any(a and b and not set(a) & set(b) for a, b in pairs):
            only(names, [best, file], "image")
    if file is None:
        return None
    named = {path for cell in cells[file] for path in index.find(cell)}

    def file_or_folder(cell: str) -> Meanings:
        """Some rows may name a volume, and others a folder of slices."""
        return single(cell) or list(filter(named.isdisjoint, unmasked(index.folders(cell))))

    return Naming(file, file_or_folder)


def masks_named(
    names: list[str], rows: Sequence[Row], index: FileIndex, options: TableOptions
) -> dict[str, bool]:
    """The files in columns of masks, and whether --region-column puts each to use."""
    used = set(map(plain, region_columns(options.region_column, names)))
    masks: dict[str, bool] = {}
    for column, name in enumerate(names):
        is_used = plain(name) in used
        if (is_used or names_masks(name)) and name != options.image_column:
            others = {x for row in rows for i, x in enumerate(row.cells) if i != column}
            for cell in {x for row in rows for x in regions_in(row.cells[column])}:
                found = index.find_any(cell) if is_used or not cell.isdigit() else []
                if len(found) > 1 and "." not in cell:  # unlike a `mask.nii` in every folder
                    continue
                is_path = is_used or re.search(r"[/\\]", cell)  # and no word such as `yes`
                if not found and is_path and cell not in others:
                    found = index.files_under(cell)
                masks |= {path: is_used or masks.get(path, False) for path in found}
    return masks


def _set_columns(
    names: list[str], cells: list[set[str]], rows: int, usual: list[int], options: TableOptions
) -> list[int]:
    """Classes and sites have folders too, but far fewer than the table has ids."""
    taken = [options.label_column, options.split_column, *options.findings, *options.covariates]
    taken += region_columns(options.region_column, names)
    free = [i for i, x in enumerate(names) if not (x in taken or is_place(x) or names_masks(x))]
    fewest = max((len(cells[i]) for i in usual), default=1)
    if any(len(cells[i]) == rows for i in free):
        fewest = max(fewest, rows // 10)
    return [i for i in free if may_name_folders(names[i]) and len(cells[i]) >= fewest]


def _keyword(name: str, cells: Collection[str], index: FileIndex) -> str | None:
    """The DICOM attribute that a column holds. Other ids than UIDs could be equal by chance."""
    if names_patients(name):
        return "PatientID"
    if plain(name).startswith("accession"):
        return "AccessionNumber"
    if not any(map(_UID.fullmatch, cells)):
        return None
    likeliest = sorted(_UIDS, key=lambda word: word not in plain(name))
    keywords = (_UIDS[word] for word in likeliest)
    return next((x for x in keywords if not index.tagged(x).keys().isdisjoint(cells)), None)
