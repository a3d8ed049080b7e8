"""A CSV, TSV or Excel file as rows of text, however it was saved."""

import csv
import gzip
import io
import itertools
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from dubito.data.cases import listing
from dubito.data.tables.workbooks import Cells, visible_sheets
from dubito.readers.formats import GZIP
from dubito.support.errors import DubitoError
from dubito.support.files import expanded
from dubito.support.text import from_cell

if TYPE_CHECKING:
    import pandas as pd

OneTable: TypeAlias = "str | os.PathLike | pd.DataFrame"
LabelTable: TypeAlias = "OneTable | Sequence[OneTable]"  # several are joined

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000

_SEPARATORS = ",;\t| "
_SNIFFED_ROWS = 200
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A table has too few words to tell one Latin code page from the next, so only the commonest is a
# candidate. The others, such as Mac Roman, need --encoding.
_ENCODINGS = (
    *_UNICODE,
    *("cp1252", "cp1251", "cp1253", "cp1255", "cp1256"),
    *("cp932", "gb18030", "cp949", "big5"),
)
_END = "\uffff"  # a last line that only an unclosed quote can swallow
# What a spreadsheet shows for a formula that failed, in English and in the other large languages.
_ERROR = re.compile(r"#(N/[ADB]|NV|Н/Д|DIV/0!|[¡¿]?[^\W\d_]{3,}[!?]|#{2,})")  # noqa: RUF001
_INVISIBLE = "\ufeff\u200b\x1a\x00"


class Row(NamedTuple):
    number: int  # as a spreadsheet or an editor shows it
    cells: list[str]


class Table(NamedTuple):
    sheets: list[list[Row]]  # without empty rows
    guessed_encoding: str | None = None
    starts_with_header: bool = False  # known for certain, as of a DataFrame


def tables_of(source: LabelTable) -> list[OneTable]:
    """Each table once."""
    if not isinstance(source, list | tuple):
        return [cast("OneTable", source)]
    if not source:
        raise DubitoError("The list of label tables is empty. Give at least one.")
    return list({x if isinstance(x, str | os.PathLike) else id(x): x for x in source}.values())


def table_name(source: LabelTable) -> str:
    """What messages call the table. A list that holds labels, and not files, is not spelt out."""
    if isinstance(source, list | tuple) and all(map(_is_file, source)):
        return " and ".join(Path(path).name for path in source)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the DataFrame"


def _is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(expanded(source))  # noqa: PTH113


def read_table(source: LabelTable, encoding: str | None = None) -> Table:
    if isinstance(source, str | os.PathLike):
        return _read_file(expanded(source), encoding)
    if not hasattr(source, "itertuples"):
        raise DubitoError(
            f"A label table is a file or a pandas DataFrame, not a {type(source).__name__}."
        )
    return _read_frame(cast("pd.DataFrame", source))


def encoding_remark(table: Table) -> str:
    """Shows what a guess at the encoding made of the names, which only the user can judge."""
    cells = (cell for sheet in table.sheets for row in sheet for cell in row.cells)
    commonest = Counter(cell for cell in cells if not cell.isascii()).most_common(8)
    return (
        f"it is not UTF-8, so it was read as {table.guessed_encoding}, which gives "
        f"{listing(cell for cell, _ in commonest)}. If that is misspelt, name the encoding, "
        "such as --encoding cp1250 for Polish or Czech or mac-roman for Excel on a Mac, or save "
        "the table as UTF-8"
    )


def _read_file(path: Path, encoding: str | None) -> Table:
    try:
        _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise DubitoError(f"Cannot read the label table {path}: {error.strerror}.") from None
    if content.startswith(GZIP):
        content = _unpacked(path, content)
    if content.startswith(b"PK\x03\x04"):
        return Table(_read_workbook(path, content))
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DubitoError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    text, used = _decode(path, content, encoding)
    _check_limit(path, max(text.count("\n"), text.count("\r")) - 1, MAX_ROWS, "rows")
    return Table([_tidy(path, _split(path, text))], None if encoding or used in _UNICODE else used)


def _unpacked(path: Path, content: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DubitoError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    _check_limit(path, len(content), MAX_BYTES, "unpacked bytes")
    return content


def _read_frame(frame: "pd.DataFrame") -> Table:
    """A DataFrame as text. Its rows are numbered from 0, as by `iloc`."""
    # An index that is more than a row number often holds the file names.
    if any(frame.index.names) or frame.index.inferred_type == "string":
        frame = frame.reset_index(allow_duplicates=True)
        frame = frame.loc[:, ~frame.columns.duplicated(keep="last")]
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    lines = enumerate(itertools.chain([frame.columns], values), start=-1)
    rows = (Row(number, [_as_text(value) for value in line]) for number, line in lines)
    return Table([_tidy(Path("The DataFrame"), rows)], starts_with_header=True)


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple | set):  # several findings
        return "|".join(map(_as_text, value))
    if isinstance(value, float) and value.is_integer():  # one blank makes a column of floats
        return str(int(value))
    return "" if value is None else str(value).removesuffix(" 00:00:00")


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
        cells = ["" if cell[:1] == "#" and _ERROR.fullmatch(cell) else cell for cell in cells]
        if any(cells):
            kept.append(Row(number, cells))
    return kept


def _decode(path: Path, content: bytes, given: str | None) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    import chardet

    encoding = (
        given
        or chardet.detect(
            content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
    )
    if encoding is None:
        raise DubitoError(f"{path} is not a text table. Save it as CSV in UTF-8, or as .xlsx.")
    try:
        return content.decode(encoding).removeprefix("\ufeff"), encoding
    except UnicodeError:
        raise DubitoError(
            f"{path} cannot be read as {encoding}. Name its encoding with --encoding NAME, "
            "or save it as CSV in UTF-8."
        ) from None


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
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_limit(path, unpacked, MAX_BYTES, "unpacked bytes")
        return [_tidy(path, _in_columns(cells)) for cells in visible_sheets(io.BytesIO(content))]
    except DubitoError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have their own
        raise DubitoError(
            f"{path} is not a readable Excel file ({error}). Save it again as .xlsx or CSV."
        ) from None


def _in_columns(cells: Cells) -> Iterator[Row]:
    """Only the columns in use, so that one stray cell far to the right costs nothing."""
    used = sorted({column for row in cells.values() for column in row})
    for number, row in cells.items():
        yield Row(number, [row.get(column, "") for column in used])
