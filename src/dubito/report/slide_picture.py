"""Heat maps: a slide, the class of each tile, the uncertainty of each, and any attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dubito.decision.gate import BLURRED, UNCERTAIN, UNFAMILIAR, USED
from dubito.decision.voting import Aggregation
from dubito.readers.slides.slide import Box, Slide
from dubito.report.slide_table import Colour
from dubito.support.text import printable, printable_lines

_LONGEST = 1000  # pixels of the slide's picture
_OPACITY = 0.6
_MARGIN = 2  # tiles around the tissue
_LEFT_OUT = {UNCERTAIN: (165, 165, 165), UNFAMILIAR: (30, 30, 30), BLURRED: (100, 100, 100)}
# Okabe and Ito's, which colour-blind readers can tell apart.
_DISTINCT = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")


def class_colours(classes: Sequence[str], aggregation: Aggregation) -> dict[str, Colour]:
    """Ordered scores run from blue to yellow. No colour is grey, which marks tiles left out."""
    count = len(classes)
    if aggregation.rule == "share":
        shades = colormaps["plasma"](np.linspace(0.05, 0.92, count))[:, :3].tolist()
    elif count <= len(_DISTINCT):
        shades = [to_rgb(name) for name in _DISTINCT[:count]]
    else:
        shades = colormaps["turbo"](np.linspace(0.08, 0.95, count))[:, :3].tolist()
    return {
        classes[index]: (round(255 * red), round(255 * green), round(255 * blue))
        for index, (red, green, blue) in zip(aggregation.order, shades, strict=True)
    }


def heat_maps(
    slide: Slide, tiles: dict[str, list[Any]], colours: dict[str, Colour], title: str
) -> Figure:
    left, top, right, bottom = box = _around_tissue(slide, tiles)
    scale = min(_LONGEST / max(right - left, bottom - top), 1)
    size = max(round((right - left) * scale), 1), max(round((bottom - top) * scale), 1)
    picture = slide.region(box, size)
    above, below = 1.0, 0.4 + 0.25 * math.ceil((len(colours) + len(_LEFT_OUT)) / 3)  # inches
    height = float(np.clip(4.8 * size[1] / size[0], 1.5, 8)) + above + below
    names = ["Slide", "Class", "Uncertainty", *["Attention"] * ("attention" in tiles)]
    figure = Figure(figsize=(5 * len(names), height))
    figure.suptitle(printable_lines(title), y=1 - 0.1 / height, parse_math=False)
    figure.subplots_adjust(0.01, below / height, 0.99, 1 - above / height, wspace=0.03)
    panels = figure.subplots(1, len(names))
    for axes, name in zip(panels, names, strict=True):
        shown = picture if name == "Slide" else picture.convert("L").convert("RGB")
        axes.imshow(shown, extent=(left, right, bottom, top))
        axes.set(title=name, xticks=[], yticks=[])
    if tiles["x"]:
        _draw_classes(panels[1], tiles, colours)
        scales = [
            ("entropy", "viridis", math.log(len(colours)), "Entropy (nats)"),
            ("attention", "inferno", max(tiles.get("attention", [0])) or 1, "Share of the score"),
        ]
        for place, (column, palette, most, label) in enumerate(scales[: len(names) - 2], 2):
            values = np.array(tiles[column])[:, None]
            shades = _overlay(panels[place], tiles, values, cmap=palette, alpha=_OPACITY)
            shades.set_clim(0, most)
            left_edge, width = (place + 0.14) / len(names), 0.72 / len(names)
            bar = figure.add_axes((left_edge, (below - 0.25) / height, width, 0.12 / height))
            figure.colorbar(shades, cax=bar, orientation="horizontal", label=label)
    for axes in panels:
        axes.set(xlim=(left, right), ylim=(bottom, top))
    return figure


def _draw_classes(axes: Axes, tiles: dict[str, list[Any]], colours: dict[str, Colour]) -> None:
    key = {(USED, name): colour for name, colour in colours.items()}
    key |= {(verdict, verdict): colour for verdict, colour in _LEFT_OUT.items()}
    kinds = [
        (verdict, name if verdict == USED else verdict)
        for verdict, name in zip(tiles["verdict"], tiles["prediction"], strict=True)
    ]
    paint = {kind: (r / 255, g / 255, b / 255, _OPACITY) for kind, (r, g, b) in key.items()}
    _overlay(axes, tiles, np.array([paint[kind] for kind in kinds]))
    legend = axes.legend(
        [Patch(color=colour) for colour in paint.values()],
        [f"{printable(kind[1])} ({kinds.count(kind):,})" for kind in paint],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=3,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _overlay(axes: Axes, tiles: dict[str, list[Any]], values: np.ndarray, **style: Any) -> Any:
    """Paint each tile with its row of `values`: one number, or a colour."""
    side = tiles["width"][0]
    columns, rows = np.array(tiles["x"]) // side, np.array(tiles["y"]) // side
    grid = np.full((rows.max() + 1, columns.max() + 1, values.shape[1]), np.nan)
    grid[rows, columns] = values
    image = grid[..., 0] if values.shape[1] == 1 else np.nan_to_num(grid)
    extent = 0, grid.shape[1] * side, grid.shape[0] * side, 0
    return axes.imshow(image, extent=extent, interpolation="nearest", **style)


def _around_tissue(slide: Slide, tiles: dict[str, list[Any]]) -> Box:
    if not tiles["x"]:
        return 0, 0, *slide.size
    side, (width, height) = tiles["width"][0], slide.size
    before, after = _MARGIN * side, (_MARGIN + 1) * side
    return (
        max(min(tiles["x"]) - before, 0),
        max(min(tiles["y"]) - before, 0),
        min(max(tiles["x"]) + after, width),
        min(max(tiles["y"]) + after, height),
    )
