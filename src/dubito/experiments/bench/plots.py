"""Summaries as pictures: bars by condition, and lines by depth."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from dubito.experiments.bench.measures import DRIFT, MEASURES, TOPICS, Measure
from dubito.experiments.bench.summary import Summary, distinct, having
from dubito.support.files import replacing
from dubito.support.text import printable, printable_lines

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#F0E442", "#777777")
_HATCHES, _LINES = ("", "///", "..."), ("-", "--", ":")


def draw(topic: str, summaries: Sequence[Summary], path: Path) -> None:
    """A panel for each data set and measure. Nothing is written where nothing was measured."""
    shown = [summary for summary in summaries if summary.measure in TOPICS[topic]]
    if not any(summary.seeds for summary in shown):
        return
    with mpl.rc_context():
        mpl.rcParams["text.parse_math"] = False  # names are the user's text
        mpl.rcParams["axes.spines.top"] = mpl.rcParams["axes.spines.right"] = False
        figure = Figure(layout="constrained")
        legend = (_by_depth if topic == DRIFT else _by_condition)(figure, shown)
        names = [printable(name) for name in legend]
        figure.legend(legend.values(), names, loc="outside right center", frameon=False)
        figure.set_figwidth(figure.get_figwidth() + 0.8 + 0.08 * max(map(len, names)))
        spread = (
            "Spread: standard deviation over seeds" * any(s.seeds > 1 for s in shown),
            "One seed: 95% interval over test cases" * any(s.seeds == 1 for s in shown),
        )
        figure.supxlabel(". ".join(filter(None, spread)), fontsize="small", color="dimgrey")
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)


def _by_condition(figure: Figure, summaries: Sequence[Summary]) -> dict[str, Artist]:
    variants, legend = distinct(summaries, "variant"), dict[str, Artist]()
    panels = list(dict.fromkeys((s.data, s.measure) for s in summaries))
    grid, width = figure.subplots(len(panels), squeeze=False)[:, 0], 0.8 / len(variants)
    widest = 0
    for axes, (data, name) in zip(grid, panels, strict=True):
        found, measure = having(summaries, data=data, measure=name), MEASURES[name]
        ticks = list(dict.fromkeys(map(_tick, found)))
        widest = max(widest, len(ticks))
        for summary in (each for each in found if each.seeds):
            index, (mean, low, high) = variants.index(summary.variant), _span(summary, measure)
            x = ticks.index(_tick(summary)) + (index + 0.5) * width - 0.4
            turn, colour = divmod(index, len(_COLOURS))
            hatch = _HATCHES[turn % len(_HATCHES)]
            (bar,) = axes.bar(x, mean, 0.92 * width, color=_COLOURS[colour], hatch=hatch)
            axes.vlines(x, low, high, color="black", linewidth=1)
            if not mean:  # or a zero would look like a missing bar
                axes.annotate("0", (x, 0), (1, 2), textcoords="offset points", fontsize="small")
            legend[summary.variant] = bar
        axes.set_xticks(range(len(ticks)), ticks, fontsize="small")
        axes.set_xlim(-0.6, len(ticks) - 0.4)
        axes.set_ylim(0, 102 if measure.scale == 100 else None)
        axes.set_title(printable(f"{data}: {measure.title}"), loc="left", fontsize="medium")
        axes.grid(axis="y", alpha=0.3)
        axes.set_axisbelow(True)
    figure.set_size_inches(max(5, widest * max(1.1, 0.22 * len(variants))), 0.5 + 2.5 * len(panels))
    return {name: legend[name] for name in variants if name in legend}


def _by_depth(figure: Figure, summaries: Sequence[Summary]) -> dict[str, Artist]:
    conditions, legend = distinct(summaries, "condition"), dict[str, Artist]()
    models = list(dict.fromkeys((s.data, s.variant) for s in summaries))
    grid = figure.subplots(len(models), len(TOPICS[DRIFT]), squeeze=False)
    for row, (data, variant) in zip(grid, models, strict=True):
        row[0].set_title(printable(f"{data}, {variant}"), loc="left", fontsize="medium")
        for axes, name in zip(row, TOPICS[DRIFT], strict=True):
            found = having(summaries, data=data, variant=variant, measure=name)
            for index, condition in enumerate(conditions):
                spans = [_span(s, MEASURES[name]) for s in having(found, condition=condition)]
                mean, low, high = np.array(spans).T
                blocks, (turn, colour) = range(1, len(mean) + 1), divmod(index, len(_COLOURS))
                style = _LINES[turn % len(_LINES)]
                (legend[condition],) = axes.plot(blocks, mean, f".{style}", color=_COLOURS[colour])
                axes.fill_between(blocks, low, high, color=_COLOURS[colour], alpha=0.2, linewidth=0)
                axes.set_xticks(blocks[:: 1 + len(blocks) // 13])
            axes.set_xlabel("Block")
            axes.set_ylabel(MEASURES[name].title, fontsize="small")
            axes.set_ylim(bottom=0)
    figure.set_size_inches(8.5, 0.5 + 3 * len(models))
    return legend


def _tick(summary: Summary) -> str:
    condition = summary.condition.replace("/transfer", "\ntransfer")
    lines = [condition.replace("/adaptive", "\nadaptive"), *summary.part.rsplit(", ", 1)]
    return printable_lines("\n".join(lines).strip())


def _span(summary: Summary, measure: Measure) -> np.ndarray:
    """The mean, and the two ends of its spread."""
    mean, reach = summary.mean or 0, summary.deviation or 0
    ends = (mean - reach, mean + reach) if summary.low is None else (summary.low, summary.high)
    return np.array([mean, *ends]) * measure.scale
