"""An Excel workbook's cells as Excel shows them."""

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import IO, Any

Cells = dict[int, dict[int, str]]  # by row number and column number, without the empty ones

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
# In a number format: quoted text, an escaped sign, what shows nothing, and any other sign.
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(General|.)', re.IGNORECASE)
_PLACES = ("0", "#", "?", "@", "general")


def visible_sheets(file: IO[bytes]) -> Iterator[Cells]:
    import openpyxl

    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            yield _with_merged(_cells(sheet), sheet)


def _cells(sheet: Any) -> Cells:
    sheet.reset_dimensions()  # some writers record a wrong size
    rows = (
        {cell.column: _shown(cell) for cell in row if cell.value is not None}
        for row in sheet.iter_rows()
    )
    return {number: row for number, row in enumerate(rows, start=1) if row}


def _with_merged(cells: Cells, sheet: Any) -> Cells:
    """A cell that is merged downwards holds for each of its rows."""
    from openpyxl.utils import range_boundaries

    # openpyxl gives the merged ranges only in its other mode, which builds every empty cell too.
    with sheet._get_source() as xml:
        ranges = _MERGED.findall(xml.read())
    numbers = list(cells)
    for column, top, _, bottom in (range_boundaries(found.decode()) for found in ranges):
        if text := cells.get(top, {}).get(column):
            for number in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
                cells[number][column] = text
    return cells


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    parts = _format_parts(cell.number_format or "General")
    if isinstance(value, int | float) and float(value).is_integer():
        return _laid_out(str(int(value)), parts) if value >= 0 else str(int(value))
    if isinstance(value, str) and ("@", True) in parts:
        return _laid_out(value, parts)
    return str(value).removesuffix(" 00:00:00")


@functools.cache
def _format_parts(number_format: str) -> tuple[tuple[str, bool], ...]:
    """Each part of a format for ids, and whether it is a place for digits. Others have none."""
    parts = []
    for quoted, escaped, sign in _FORMAT_PART.findall(number_format):
        if sign == ";":
            break
        if sign in (".", ",", "%", "E", "e", "/"):  # a quantity, whose value is what matters
            return ()
        parts.append((quoted or escaped or sign, sign.lower() in _PLACES))
    return tuple(parts)


def _laid_out(digits: str, parts: tuple[tuple[str, bool], ...]) -> str:
    """The number 7 under the format `"P"000` is the id P007. Digits fill in from the right."""
    places = [index for index, (_, is_place) in enumerate(parts) if is_place]
    if not places:
        return digits
    shown = [text for text, _ in parts]
    for index in reversed(places):
        taken = digits if index == places[0] else digits[-1:]
        digits = digits[:-1]
        shown[index] = taken or "0" * (shown[index] == "0")
    return "".join(shown)
