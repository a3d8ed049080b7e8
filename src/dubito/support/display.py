"""What a notebook shows of an object: plain HTML that takes the notebook's own style."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from dubito.support.text import printable


def as_html(title: str, rows: Sequence[Mapping[str, object]], notes: Iterable[str] = ()) -> str:
    """A heading, a table and some sentences. Users' text stays text."""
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
