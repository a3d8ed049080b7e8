"""Users' text stays text: in a terminal, a spreadsheet, Markdown and a notebook."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal or add a line."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """For text whose line breaks are Dubito's own. Make each name in it `printable` first."""
    return "\n".join(map(printable, text.split("\n")))


def as_markdown_text(value: object) -> str:
    """A class's or a site's name must not become a link, a tag, a formula or another cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(str(value)))


def class_name(name: str) -> str:
    """For a sentence, where a name such as 0 or 3+ would run into the counts around it."""
    return f"class {name}" if re.match(r"[-+<>]?\d", name) else name


def encodable(text: str) -> str:
    """Spell out the undecodable bytes of a file name, so that it can be written as UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


def to_cell(text: str) -> str:
    """Guard text that a spreadsheet would run as a formula with a leading apostrophe."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class _PlainLineEnds:
    """`csv` quotes a cell with a carriage return only if its own rows end in one."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, row: str) -> None:
        self._stream.write(row.removesuffix("\r\n") + "\n")


class CsvWriter:
    """Writes rows as they come. Text is guarded; None and NaN are left empty."""

    def __init__(self, stream: TextIO, columns: Sequence[str]) -> None:
        self._stream = stream
        self._columns = columns
        self._writer = csv.writer(_PlainLineEnds(stream), lineterminator="\r\n")
        self._writer.writerow(map(self._format, columns))

    def write(self, rows: Iterable[Mapping[str, object]]) -> None:
        for row in rows:
            self._writer.writerow(self._format(row.get(column)) for column in self._columns)
        self._stream.flush()

    def _format(self, value: object) -> object:
        if isinstance(value, str):
            cell = to_cell(encodable(value))
            return printable(cell) if self._stream.isatty() else cell
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:.8g}"
        return value


def as_html(title: str, rows: Sequence[Mapping[str, object]], notes: Iterable[str] = ()) -> str:
    """For a notebook, in its own style: a heading, a table and some sentences."""
    table = ""
    if rows:
        body = "".join(_row("td", row.values()) for row in rows)
        table = f"<table><thead>{_row('th', rows[0])}</thead><tbody>{body}</tbody></table>"
    sentences = "".join(f"<p>{_text(note)}</p>" for note in notes)
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{_text(title)}</b></p>{table}{sentences}</div>"
    )


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else escape(printable(str(value)))
