"""A study's figures, sized for a journal's page."""

import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from dubito.evaluation.intervals import Bootstrap, interval
from dubito.evaluation.risks import THRESHOLDS
from dubito.experiments.study.comparisons import rated_cases
from dubito.experiments.study.results import Results
from dubito.support.text import printable
from dubito.uncertainty.scores import auroc

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("#1c5f8f", "#e08a00", "#009e73", "#cc79a7", "#56b4e9", "#c43c00", "#6a4c9c", "#8c8c00")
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
_GUIDE: dict[str, Any] = {"color": "#8794a1", "linewidth": 0.8, "linestyle": "--"}
_BOX = {"boxstyle": "round,pad=0.7", "facecolor": "#f4f6f8", "edgecolor": "#5a6876"}
_MOST_BINS, _CASES_IN_A_BIN = 10, 25


@contextmanager
def study_style() -> Iterator[None]:
    """For drawing and saving, whatever the caller's own settings are."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG has the text all the same
        yield


def flow(results: Results) -> "Figure":
    counts, noun = results.metrics["flow"], results.design.noun
    figure, (axes,) = _panels(1, width=6.6, height=3.4 + 0.15 * len(results.design.output.classes))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.axis("off")

    def box(x: float, y: float, lines: Sequence[str], source: Any = None) -> Any:
        text = "\n".join(textwrap.fill(printable(line), 44) for line in lines)
        drawn = axes.text(x, y, text, ha="center", va="center", bbox=_BOX, linespacing=1.4)
        if source is not None:
            ends = {"patchA": source.get_bbox_patch(), "patchB": drawn.get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": "#5a6876", **ends}
            axes.annotate("", (x, y), source.get_position(), arrowprops=arrow, zorder=4)
        return drawn

    found = box(0.3, 0.9, [f"{counts['found']:,} cases in the folder or the table"])
    reasons = [f"{why}: {count:,}" for why, count in counts["left_out"].items()]
    box(0.78, 0.76, [f"{counts['found'] - counts['analysed']:,} left out", *reasons], found)
    analysed = box(0.3, 0.58, [f"{counts['analysed']:,} cases analysed"], found)
    for place, (name, each) in zip((0.3, 0.78), counts["cohorts"].items(), strict=False):
        lines = [results.title_of(name), f"{each['cases']:,} cases, {each['units']:,} {noun}"]
        classes = ", ".join(f"{count:,} {label}" for label, count in each["classes"].items())
        box(place, 0.18, [*lines, classes], analysed)
    return figure


def roc(results: Results) -> "Figure":
    figure, panels = _panels(len(results.design.cohorts))
    for axes, cohort in zip(panels, results.design.cohorts, strict=True):
        _roc_panel(axes, cohort.title, _series(results, cohort.rows))
        _legend(axes, "lower right")
    return figure


def calibration(results: Results) -> "Figure":
    design = results.design
    figure, panels = _panels(len(design.cohorts))
    for axes, cohort in zip(panels, design.cohorts, strict=True):
        axes.plot((0, 1), (0, 1), **_GUIDE)
        bootstrap = Bootstrap(design.units[cohort.rows], design.seed)
        for name, risks, truly in _series(results, cohort.rows):
            count = np.clip(len(risks) // _CASES_IN_A_BIN, 2, _MOST_BINS)
            bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
            masks = [bins == each for each in np.unique(bins)]
            rates = [bootstrap.rate(truly, among) for among in masks]
            seen, stated = [rate[0] for rate in rates], [risks[among].mean() for among in masks]
            (line,) = axes.plot(stated, seen, "o-", markersize=3, label=_label(name))
            spans = np.transpose(list(map(interval, rates)))
            axes.vlines(stated, *spans, color=line.get_color(), linewidth=0.8, alpha=0.5)
        _finish(axes, cohort.title, "Predicted probability", "Observed share", square=True)
        _legend(axes, "best")
    return figure


def decision_curve(results: Results) -> "Figure":
    figure, panels = _panels(len(results.design.cohorts))
    for axes, cohort in zip(panels, results.design.cohorts, strict=True):
        figures = {name: each[cohort.name] for name, each in results.metrics["methods"].items()}
        _benefit_panel(axes, cohort.title, *_benefits(results, figures))
    _legend_below(figure, panels[0])
    return figure


def subgroup_decision_curves(results: Results) -> "Figure | None":
    groups: dict[str, dict[str, Any]] = {}
    for cohort, method, column, value, figures in results.each_subgroup():
        title = f"{column}: {value} ({figures['n']:,} cases)\n{cohort.title}"
        groups.setdefault(title, {})[method] = figures
    if not groups:
        return None
    figure, panels = _panels(len(groups), width=2.4, height=2.3)
    for axes, (title, figures) in zip(panels, groups.items(), strict=True):
        _benefit_panel(axes, title, *_benefits(results, figures))
    _legend_below(figure, panels[0])
    return figure


def subgroups(results: Results) -> "Figure | None":
    found = [
        (f"{column}: {value} ({figures['n']:,}), {cohort.title}", method, figures)
        for cohort, method, column, value, figures in results.each_subgroup()
    ]
    if not (names := list(dict.fromkeys(name for name, _, _ in found))):
        return None
    methods = list(results.answers)
    height = 1 + len(names) * (0.14 + 0.08 * len(methods))
    figure, panels = _panels(3, width=2.6, height=height, sharey=True)
    measures = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
    for axes, (key, title) in zip(panels, measures.items(), strict=True):
        for number, method in enumerate(methods):
            known = [(x, f) for x, m, f in found if m == method and f[key] is not None]
            shift = 0.6 * (number - (len(methods) - 1) / 2) / len(methods)
            places = [names.index(name) + shift for name, _ in known]
            values = [figures[key] for _, figures in known]
            (dots,) = axes.plot(values, places, "o", markersize=3.5, label=_label(method))
            spans = np.reshape([f["intervals"].get(key, [np.nan] * 2) for _, f in known], (-1, 2))
            axes.hlines(places, *spans.T, color=dots.get_color(), linewidth=1)
        axes.set(xlabel=title, xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5))
        axes.grid(axis="x", color="#dfe4e9", linewidth=0.6)
    panels[0].set_yticks(range(len(names)), [_label(name) for name in names])
    _legend_below(figure, panels[0])
    return figure


def learning_curve(results: Results) -> "Figure | None":
    if len(points := results.metrics["learning_curve"]["points"]) < 2:
        return None
    figure, (axes,) = _panels(1, width=4.2, height=2.8)
    cases, areas, lows, highs = ([x[k] for x in points] for k in ("cases", "auroc", "low", "high"))
    axes.plot(cases, areas, "o-", markersize=4)
    axes.fill_between(cases, np.array(lows, float), np.array(highs, float), alpha=0.15, linewidth=0)
    axes.set_xscale("log")
    axes.set_xticks(cases, [f"{count:,}" for count in cases])
    axes.minorticks_off()
    _finish(axes, results.first, "Training cases", "Internal AUROC")
    return figure


def clinician(results: Results) -> "Figure | None":
    design = results.design
    rated = {name: each for name, each in results.each_rated() if "thresholds" in each}
    if not rated or design.clinician is None:
        return None
    figure, panels = _panels(2 * len(rated), columns=2)
    column = design.clinician.column
    for number, (name, rows) in enumerate(rated_cases(design)):
        left, right = panels[2 * number : 2 * number + 2]
        title, figures = f"{results.title_of(name)}, {len(rows):,} cases", rated[name]
        _roc_panel(left, title, _series(results, rows))
        levels = figures["thresholds"]
        points = [(1 - level["specificity"], level["sensitivity"]) for level in levels]
        label = _label(f"{column}, AUROC {figures['auroc']:.2f}")
        x, y = np.transpose([(1, 1), *points, (0, 0)])
        left.plot(x, y, "o-", color="black", markersize=3, markevery=slice(1, -1), label=label)
        for level, point in zip(levels, points, strict=True):
            text = _label(level["at_least"])
            left.annotate(text, point, (3, -9), textcoords="offset points", fontsize=7)
        _legend(left, "lower right")
        curve = figures["decision_curve"]
        lines = dict(curve["methods"])
        if curve["clinician"]:
            lines[f"{column}, best cut-off"] = np.max(list(curve["clinician"].values()), axis=0)
        _benefit_panel(right, title, lines, curve["treat_all"], in_black=len(curve["methods"]))
    _legend_below(figure, panels[1])
    return figure


def _series(results: Results, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Risks and truths: of each method or, with no positive class, of the first's each class."""
    design = results.design
    for method, answers in results.answers.items():
        names = [method] if design.output.positive else list(design.watched)
        risks, truly = design.risks(answers.probabilities[rows]), design.are_watched(design.labels)
        yield from zip(names, risks.T, truly[rows].T, strict=True)
        if not design.output.positive:
            return


def _benefits(
    results: Results, by_method: Mapping[str, Any]
) -> tuple[dict[str, Sequence[float]], Sequence[float] | None]:
    curves = {method: each["decision_curve"]["classes"] for method, each in by_method.items()}
    if (positive := results.design.output.positive_name) is None:
        return {name: each["model"] for name, each in curves[results.first].items()}, None
    lines = {method: each[positive]["model"] for method, each in curves.items()}
    return lines, curves[results.first][positive]["treat_all"]


def _roc_panel(
    axes: "Axes", title: str, series: Iterator[tuple[str, np.ndarray, np.ndarray]]
) -> None:
    from sklearn.metrics import roc_curve

    axes.plot((0, 1), (0, 1), **_GUIDE)
    for name, risks, truly in series:
        label = _label(f"{name}, AUROC {auroc(risks, truly):.2f}")
        axes.plot(*roc_curve(truly, risks)[:2], label=label)
    _finish(axes, title, "1 \N{MINUS SIGN} specificity", "Sensitivity", square=True)


def _benefit_panel(
    axes: "Axes",
    title: str,
    lines: Mapping[str, Any],
    treat_all: Sequence[float] | None,
    in_black: int | None = None,
) -> None:
    for number, (name, benefit) in enumerate(lines.items()):
        colour = "black" if number == in_black else None
        axes.plot(THRESHOLDS, benefit, label=_label(name), color=colour)
    if treat_all is not None:
        axes.plot(THRESHOLDS, treat_all, label="Treat all", **_GUIDE)
    axes.axhline(0, label="Treat none", color=_GUIDE["color"], linewidth=0.8, linestyle=":")
    highest = max(0.05, *(max(each) for each in [*lines.values(), treat_all or [0]]))
    axes.set(xlim=(0, 1), ylim=(-0.15 * highest, 1.15 * highest))
    _finish(axes, title, "Threshold probability", "Net benefit")


def _panels(
    count: int, width: float = 3.3, height: float = 3.3, columns: int = 3, **shared: Any
) -> tuple["Figure", list["Axes"]]:
    """The width and height are those of each, in inches."""
    from matplotlib.figure import Figure

    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axes in panels:
        axes.set_prop_cycle(color=_COLOURS)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _finish(axes: "Axes", title: str, across: str, up: str, square: bool = False) -> None:
    axes.set(title="\n".join(map(_label, title.split("\n"))), xlabel=across, ylabel=up)
    if square:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _legend(axes: "Axes", place: Any) -> None:
    axes.legend(loc=place, fontsize=7)


def _legend_below(figure: "Figure", axes: "Axes") -> None:
    columns = int(figure.get_figwidth() / 1.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def _label(text: str) -> str:
    """Short enough to leave room for the plot. A legend would hide a name such as `_other`."""
    text = printable(text)
    text = text if len(text) <= 60 else f"{text[:59]}\N{HORIZONTAL ELLIPSIS}"
    return f" {text}" if text.startswith("_") else text


FIGURES: dict[str, Callable[[Results], "Figure | None"]] = {
    draw.__name__.replace("_", "-"): draw
    for draw in (
        *(flow, roc, calibration, decision_curve, learning_curve),
        *(subgroups, subgroup_decision_curves, clinician),
    )
}
