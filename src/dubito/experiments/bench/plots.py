"""Summaries as pictures: bars by condition, and lines by depth."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dubito.experiments.bench.plan import DRIFT, TOPICS
from dubito.experiments.bench.summary import Summary, distinct, having
from dubito.experiments.plotting import (
    COLOURS,
    grid,
    label,
    legend_below,
    marker,
    name_axes,
    plot_style,
)
from dubito.experiments.tables import MEASURES
from dubito.support.text import printable_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HATCHES = ("", "///", "...")


def draw(topic: str, summaries: Sequence[Summary], path: Path) -> None:
    """A panel for each data set and measure. Nothing is written where nothing was measured."""
    shown = [summary for summary in summaries if summary.measure in TOPICS[topic]]
    if not any(summary.seeds for summary in shown):
        return
    spreads = {
        "Spread: standard deviation over seeds": any(s.seeds > 1 for s in shown),
        "One seed: 95% interval over test cases": any(s.seeds == 1 for s in shown),
    }
    with plot_style():
        figure = (_by_depth if topic == DRIFT else _by_condition)(shown)
        legend_below(figure, *figure.axes)
        figure.suptitle(". ".join(x for x in spreads if spreads[x]), fontsize=7, color="dimgrey")
        figure.savefig(path, dpi=150)


def _by_condition(summaries: Sequence[Summary]) -> "Figure":
    variants = distinct(summaries, "variant")
    shown = list(dict.fromkeys((s.data, s.measure) for s in summaries))
    inches = len(set(map(_tick, summaries))) * max(1.1, 0.22 * len(variants))
    figure, panels = grid(len(shown), max(5, inches), 3, columns=1)
    width = 0.8 / len(variants)
    for axes, (data, name) in zip(panels, shown, strict=True):
        found, measure = having(summaries, data=data, measure=name), MEASURES[name]
        ticks = list(dict.fromkeys(map(_tick, found)))
        for summary in (each for each in found if each.seeds):
            index, (mean, low, high) = variants.index(summary.variant), _span(summary)
            x = ticks.index(_tick(summary)) + (index + 0.5) * width - 0.4
            turn, colour = divmod(index, len(COLOURS))
            hatch, title = _HATCHES[turn % len(_HATCHES)], label(summary.variant)
            axes.bar(x, mean, 0.92 * width, color=COLOURS[colour], hatch=hatch, label=title)
            axes.vlines(x, low, high, color="black", linewidth=1)
            if not mean:  # or a zero would look like a missing bar
                axes.annotate("0", (x, 0), (1, 2), textcoords="offset points", fontsize=7)
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set(xlim=(-0.6, len(ticks) - 0.4), axisbelow=True)
        if measure.form == "rate":
            axes.set_ylim(0, 1.02)
            axes.yaxis.set_major_formatter("{x:.0%}")
        axes.grid(axis="y", alpha=0.3)
        name_axes(axes, f"{data}\n{measure.title}", "", "")
    return figure


def _by_depth(summaries: Sequence[Summary]) -> "Figure":
    shown = list(dict.fromkeys((s.data, s.variant, s.measure) for s in summaries))
    figure, panels = grid(len(shown), width=4.2, columns=2)
    for axes, (data, variant, name) in zip(panels, shown, strict=True):
        found = having(summaries, data=data, variant=variant, measure=name)
        for index, condition in enumerate(distinct(found, "condition")):
            mean, low, high = np.array(list(map(_span, having(found, condition=condition)))).T
            blocks, dot = range(1, len(mean) + 1), marker(index // len(COLOURS))
            (line,) = axes.plot(blocks, mean, marker=dot, markersize=3, label=label(condition))
            axes.fill_between(blocks, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            axes.set_xticks(blocks[:: 1 + len(blocks) // 13])
        axes.set_ylim(bottom=0)
        name_axes(axes, f"{data}, {variant}", "Block", MEASURES[name].title)
    return figure


def _tick(summary: Summary) -> str:
    condition = summary.condition.replace("/transfer", "\ntransfer")
    lines = [condition.replace("/adaptive", "\nadaptive"), *summary.part.rsplit(", ", 1)]
    return printable_lines("\n".join(lines).strip())


def _span(summary: Summary) -> list[float]:
    """The mean, and the two ends of its spread."""
    mean = summary.mean or 0
    if summary.deviation is not None:
        return [mean, mean - summary.deviation, mean + summary.deviation]
    return [mean, *(summary.interval or (mean, mean))]
