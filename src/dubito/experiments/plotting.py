"""The look of every plot: sized for a journal's page, and readable with colour blindness."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dubito.support.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#1c5f8f", "#e08a00", "#009e73", "#cc79a7", "#56b4e9", "#c43c00", "#6a4c9c", "#8c8c00")
# Colour alone would not tell the lines apart in print.
_GAPS = ((5, 1.5), (1, 1), (5, 1.5, 1, 1.5), (10, 2), (2.5, 2.5), (5, 1, 1, 1, 1, 1), (1, 2.5))
_DASHES = ("-", *((0, gaps) for gaps in _GAPS))
_MARKERS = "os^DvPX*"
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "svg.fonttype": "none",  # so that the text can be edited
    "svg.hashsalt": "dubito",
    "savefig.dpi": 300,
}


@contextmanager
def plot_style() -> Iterator[None]:
    """For drawing and saving, whatever the caller's own settings are."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG has the text all the same
        yield


def grid(
    count: int, width: float = 3.3, height: float = 3.3, columns: int = 3, **shared: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure and its panels. The width and height are those of each, in inches."""
    from matplotlib.figure import Figure

    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axes in panels:
        axes.set_prop_cycle(color=COLOURS, linestyle=_DASHES)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def name_axes(axes: "Axes", title: str, across: str, up: str, square: bool = False) -> None:
    axes.set(title="\n".join(map(label, title.split("\n"))), xlabel=across, ylabel=up)
    if square:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def legend_below(figure: "Figure", *panels: "Axes") -> None:
    """With one entry for each label among the panels."""
    found = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    entries = {name: handle for pairs in found for handle, name in pairs}
    columns = int(figure.get_figwidth() / max(1.3, 0.6 + 0.06 * max(map(len, entries), default=0)))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=max(columns, 1))


def label(text: str) -> str:
    """Short enough to leave room for the plot. A legend would hide a name such as `_other`."""
    text = printable(text)
    text = text if len(text) <= 60 else f"{text[:29]}\N{HORIZONTAL ELLIPSIS}{text[-30:]}"
    return f" {text}" if text.startswith("_") else text
