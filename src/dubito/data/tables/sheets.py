"""A CSV, TSV or Excel file as rows of text, however it was saved."""

import codecs
import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dubito.support.errors import DubitoError
from dubito.support.text import from_cell

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000

_SEPARATORS = ",;\t| "
_SNIFFED_ROWS = 200
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_END = "\uffff"  # a last line that only an unclosed quote can swallow
_INVISIBLE = "\ufeff\u200b\x1a"


class Row(NamedTuple):
    number: int  # as a spreadsheet or an editor shows it
    cells: list[str]


class Table(NamedTuple):
    sheets: list[list[Row]]  # without empty rows
    guessed_encoding: str | None = None


def read_table(path: Path) -> Table:
    try:
        _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise DubitoError(f"Cannot read the label table {path}: {error.strerror}.") from None
    if content.startswith(b"PK\x03\x04"):
        return Table(_read_workbook(path, content))
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DubitoError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    text, guess = _decode(path, content)
    _check_limit(path, max(text.count("\n"), text.count("\r")) - 1, MAX_ROWS, "rows")
    return Table([_tidy(path, _split(path, text))], guess)


def _check_limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise DubitoError(
            f"{path} is over the limit of {limit:,} {unit} for a label table. "
            "Keep only the rows and columns that you need."
        )


def _tidy(path: Path, rows: Iterable[Row]) -> list[Row]:
    kept: list[Row] = []
    size = 0
    for number, cells in rows:
        size += len(cells)
        _check_limit(path, size, MAX_CELLS, "cells")
        _check_limit(path, len(kept), MAX_ROWS, "rows")
        cells = [from_cell(cell.strip().strip(_INVISIBLE)) for cell in cells]
        if any(cells):
            kept.append(Row(number, cells))
    return kept


def _decode(path: Path, content: bytes) -> tuple[str, str | None]:
    """The text, and its encoding if that had to be guessed."""
    encoding = next((e for e, marks in _BYTE_ORDER_MARKS.items() if content.startswith(marks)), "")
    if not encoding and b"\0" in content[:100]:
        odd, even = content[1:100:2].count(0), content[:100:2].count(0)
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8-sig"), None
    except UnicodeDecodeError:
        if not encoding and (guess := _guess_encoding(content)):
            return content.decode(guess), guess
    raise DubitoError(f"{path} is not a text table. Save it as CSV in UTF-8, or as .xlsx.")


def _guess_encoding(content: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # Western text has accents here and there, where other scripts fill whole words. Detectors
    # cannot tell its code page from its neighbours' on so little.
    if not re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", content):
        # Where Windows has capital Z-caron and curly signs, the old Mac code page has é and ü.
        return "mac-roman" if re.search(rb"[a-z][\x87-\x8f\x9f]", content) else "cp1252"
    usual = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "mac_roman"]
    best = from_bytes(content, cp_isolation=[*usual, "cp932", "gb18030", "cp949", "big5"]).best()
    return best.encoding if best else None


def _split(path: Path, text: str) -> Iterator[Row]:
    separator = max(_SEPARATORS, key=lambda separator: _regularity(text[:100_000], separator))
    _check_limit(path, text.count(separator), MAX_CELLS, "cells")
    reader = _reader(f"{text}\n{_END}", separator)
    row = Row(0, [])
    with suppress(csv.Error):  # a cell past the module's size limit
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            yield (row := Row(reader.line_num, cells))
    raise DubitoError(
        f"{path}, line {row.number + 1}: a quote is never closed. Close or remove it."
    )


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> float:
    """How many rows this separator cuts to the same width. A space must win clearly."""
    try:
        widths = Counter(map(len, itertools.islice(_reader(text, separator), _SNIFFED_ROWS)))
    except csv.Error:
        return 0
    rows = max((count for width, count in widths.items() if width > 1), default=0)
    return rows / 4 if separator == " " else rows


def _read_workbook(path: Path, content: bytes) -> list[list[Row]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_limit(path, unpacked, MAX_BYTES, "unpacked bytes")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        return [_tidy(path, _sheet_rows(sheet)) for sheet in visible]
    except DubitoError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have their own
        raise DubitoError(
            f"{path} is not a readable Excel file ({error}). Save it again as .xlsx or CSV."
        ) from None


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers record a wrong size
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield Row(number, [_shown(cell) for cell in cells])


def _shown(cell: Any) -> str:
    """A cell as Excel shows it: the number 7 under the format `000` is the id 007."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded.group()) if padded else 0)
    return "" if value is None else str(value).removesuffix(" 00:00:00")
