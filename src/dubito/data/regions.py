"""Reading the region column, whose cells name mask files or give boxes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubito.data.cases import Case, listing
from dubito.data.masks import masks_by_name
from dubito.data.names import cell_of, words
from dubito.data.tables.matching import FileIndex
from dubito.readers.regions import Box, Marked
from dubito.support.errors import DubitoError

_NUMBER = r"-?\d+(?:\.\d+)?"
_BOX = re.compile(r"[\[(]?\s*" + r"\s*[,; ]\s*".join([f"({_NUMBER})"] * 4) + r"\s*[\])]?")
_CORNERS = {"xyxy", "corners", "x2", "xmax", "right"}


def is_box(cell: str) -> bool:
    return bool(_BOX.fullmatch(cell))


def with_regions(
    cases: Sequence[Case], column: str, root: Path, files: Collection[str]
) -> list[Case]:
    """A box is left, top, width and height, unless the column's name says that it holds corners."""
    cells = [cell_of(case, column) or "" for case in cases]
    if not any(cells):
        raise DubitoError(
            f"The column '{column}' (--region-column) gives each image's mask or box, and these "
            "images have no value in it. Give a table that has it."
        )
    index, masks = FileIndex(root, files), masks_by_name(files)
    corners = bool(_CORNERS.intersection([*words(column), *re.findall(r"\w+", column.lower())]))

    def marked(case: Case, cell: str) -> Any:
        if not cell:
            return Marked(case.source)
        if numbers := _BOX.fullmatch(cell):
            left, top, *far = map(float, numbers.groups())
            box = Box(left, top, *(far if corners else (left + far[0], top + far[1])))
            if box.right > left and box.bottom > top:
                return Marked(case.source, boxes=(box,))
            return Marked(case.source, fault=f"its box '{cell}' has no area")
        image = Path(case.source).absolute() if isinstance(case.source, str | Path) else None
        found = [path for path in index.find_any(cell) if (root / path).absolute() != image]
        found = [x for x in found if (root / masks.get(x, "")).absolute() == image] or found
        if len(found) == 1:
            return Marked(case.source, masks=(root / found[0],))
        fault = f"could be {listing(found, 3)}" if found else "is neither a file nor four numbers"
        return Marked(case.source, fault=f"its region '{cell}' {fault}")

    pairs = zip(cases, cells, strict=True)
    return [replace(case, source=marked(case, cell)) for case, cell in pairs]
