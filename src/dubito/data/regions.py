"""Reading the region column, whose cells name mask files or give boxes."""

import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dubito.data.cases import Case, column_names, listing
from dubito.data.masks import masks_by_name
from dubito.data.names import cell_of
from dubito.data.tables import boxes
from dubito.data.tables.matching import FileIndex
from dubito.readers.images import decode
from dubito.readers.regions import Marked
from dubito.readers.sources import path_of
from dubito.support.errors import DubitoError, UnreadableImageError

_NO_VALUE = ("", "na", "n/a", "nan", "none", "null")
_PROBED = 4  # images whose boxes reach furthest, in each direction
_SLACK = 0.02  # of a side, by which a box that was drawn by hand may overhang


def is_box(cell: str) -> bool:
    regions = boxes.regions_in(cell)
    return bool(regions) and all(map(boxes.numbers_of, regions))


def with_regions(
    cases: Sequence[Case], option: str, root: Path, files: Collection[str]
) -> list[Case]:
    """`option` is as --region-column gives it. Where it states no form, a box has sizes."""
    regions, form = _regions(cases, option)
    if not any(regions):
        raise DubitoError(
            f"The column '{option}' (--region-column) gives each image's mask or box, and these "
            "images have no value in it. Give a table that has it."
        )
    index, images = FileIndex(root, files), masks_by_name(files)

    def masks_named(cell: str, image: Path | None) -> list[str]:
        found = [x for x in index.find_any(cell) if (root / x).absolute() != image]
        if len(found) < 2 or image is None:
            return found
        own = [x for x in found if (root / images.get(x, "")).absolute() == image]
        beside = [x for x in found if image.is_relative_to((root / x).absolute().parent)]
        return own or beside or found

    @cache
    def files_under(cell: str) -> list[Path]:
        return [(root / path).absolute() for path in index.files_under(cell)]

    def marked(source: Any, cells: list[str]) -> Marked:
        image = path.absolute() if (path := path_of(source)) else None
        drawn, masks = [], []
        for cell in cells:
            if numbers := boxes.numbers_of(cell):
                drawn.append(box := boxes.as_box(numbers, form or "xywh"))
                if box.right <= box.left or box.bottom <= box.top:
                    return Marked(source, fault=f"its box '{cell}' has no area")
            elif len(found := masks_named(cell, image)) == 1:
                masks.append(root / found[0])
            elif found:
                return Marked(source, fault=f"its region '{cell}' could be {listing(found, 3)}")
            elif (series := files_under(cell)) and image not in series:
                masks += series
            else:
                fault = f"its region '{cell}' is neither a file nor four numbers"
                return Marked(source, fault=fault)
        return Marked(source, boxes=tuple(drawn), masks=tuple(masks))

    pairs = zip(cases, regions, strict=True)
    return [replace(case, source=marked(case.source, cells)) for case, cells in pairs]


def check_box_form(cases: Sequence[Case], option: str, labelled: bool) -> None:
    """Stop where no form is stated, and the numbers may well be corners or centres.

    A few cases to predict may look like corners by chance, so only overhanging boxes stop those.
    """
    regions, stated = _regions(cases, option)
    given = [
        (case.source, numbers)
        for case, cells in zip(cases, regions, strict=True)
        for numbers in map(boxes.numbers_of, cells)
        if numbers and min(numbers[2:]) > 0
    ]
    if stated or not given:
        return
    measured = _measured(given)
    off = {form: _overhanging(measured, form) for form in ("xywh", "xyxy", "cxcywh")}
    are_many = labelled and len({numbers for _, numbers in given}) > 2
    rivals = []
    ordered = sum(c > a and d > b for _, (a, b, c, d) in given) > 0.95 * len(given)
    if ordered and not off["xyxy"] and (off["xywh"] or are_many):
        rivals.append("xyxy")
    in_shares = all(boxes.are_shares(numbers) for _, numbers in given)
    inside = all(min(a - c / 2, b - d / 2) >= -_SLACK * max(c, d) for _, (a, b, c, d) in given)
    if inside and not off["cxcywh"] and (off["xywh"] > 1 or (are_many and in_shares)):
        rivals.append("cxcywh")
    if rivals:
        choices = (f"'{option}:{form}' for {boxes.FORMS[form]}" for form in (*rivals, "xywh"))
        example = ", ".join(f"{number:g}" for number in given[0][1])
        raise DubitoError(
            f"Cannot tell how the boxes in '{option}', such as {example}, are written: by corners, "
            f"centres or sizes. Say which with --region-column: {'; or '.join(choices)}."
        )


def _regions(cases: Sequence[Case], option: str) -> tuple[list[list[str]], str | None]:
    """Each case's boxes and masks as text, and the form of box that `option` states."""
    columns = boxes.region_columns(option, column_names(cases))

    def regions(case: Case) -> list[str]:
        cells = [cell_of(case, column) or "" for column in columns]
        if len(cells) == 1:  # a request to the server has a field named as the whole option
            return boxes.regions_in(cells[0] or case.attributes.get(option, ""))
        sides = (cell.replace(",", ".").split(boxes.APART) for cell in cells)
        rows = itertools.zip_longest(*sides, fillvalue="")
        return [",".join(row) for row in rows if any(x.lower() not in _NO_VALUE for x in row)]

    known = [[x for x in regions(case) if x.lower() not in _NO_VALUE] for case in cases]
    return known, boxes.stated_form(option, columns)


_Sized = tuple[Sequence[float], int, int]  # a box's numbers, and its image's width and height


def _measured(given: Sequence[tuple[Any, Sequence[float]]]) -> list[_Sized]:
    """The boxes that reach furthest, where their images are flat and can be read."""
    places = range(len(given))
    reaches = ([n[axis] + n[axis + 2] for _, n in given] for axis in (0, 1))
    furthest = {i for reach in reaches for i in sorted(places, key=reach.__getitem__)[-_PROBED:]}
    sized: list[_Sized] = []
    for source, numbers in (given[i] for i in furthest):
        with suppress(UnreadableImageError):
            height, width = (1, 1) if boxes.are_shares(numbers) else decode(source).shape[:2]
            sized.append((numbers, width, height))
    return sized


def _overhanging(measured: Sequence[_Sized], form: str) -> int:
    share = {"xywh": (1, 1), "xyxy": (0, 1), "cxcywh": (1, 0.5)}[form]  # of start and last number
    return sum(
        max((share[0] * a + share[1] * c) / width, (share[0] * b + share[1] * d) / height)
        > 1 + _SLACK
        for (a, b, c, d), width, height in measured
    )
