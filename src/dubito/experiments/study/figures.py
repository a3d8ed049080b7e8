"""A study's figures, sized for a journal's page."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dubito.evaluation.intervals import Bootstrap, interval
from dubito.evaluation.risks import THRESHOLDS
from dubito.experiments.plotting import grid, label, legend_below, marker, name_axes
from dubito.experiments.study.comparisons import rated_cases
from dubito.experiments.study.design import Cohort
from dubito.experiments.study.results import Results
from dubito.experiments.tables import MEASURES
from dubito.report.wording import class_counts
from dubito.support.text import class_name, printable
from dubito.uncertainty.scores import auroc

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GUIDE: dict[str, Any] = {"color": "#8794a1", "linewidth": 0.8, "linestyle": "--"}
_BOX = {"boxstyle": "round,pad=0.7", "facecolor": "#f4f6f8", "edgecolor": "#5a6876"}
Series = tuple[str, np.ndarray, np.ndarray, np.ndarray]  # a name, risks, truths and units
_MOST_BINS, _CASES_IN_A_BIN = 10, 25


def flow(results: Results) -> "Figure":
    counts, noun = results.metrics["flow"], results.design.noun
    figure, (axes,) = grid(1, width=6.6, height=3.4 + 0.15 * len(results.design.dataset.classes))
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
    # Sites that are left out in turn are development cases, and so have no box of their own.
    held = [x for x in results.design.validations if x.splits[0].trained is None]
    for place, validation in zip((0.3, 0.78), [results.design.internal, *held], strict=False):
        each = counts["cohorts"][validation.name]
        lines = [validation.title, f"{each['cases']:,} cases, {each['units']:,} {noun}"]
        box(place, 0.18, [*lines, class_counts(each["classes"])], analysed)
    return figure


def roc(results: Results) -> "Figure":
    figure, panels = grid(len(results.design.cohorts))
    for axes, cohort in zip(panels, results.design.cohorts, strict=True):
        _roc_panel(axes, cohort.title, _series(results, cohort))
        axes.legend(loc="lower right", fontsize=7)
    return figure


def calibration(results: Results) -> "Figure":
    design = results.design
    figure, panels = grid(len(design.cohorts))
    for axes, cohort in zip(panels, design.cohorts, strict=True):
        axes.plot((0, 1), (0, 1), **_GUIDE)
        for number, (name, risks, truly, units) in enumerate(_series(results, cohort)):
            bootstrap = Bootstrap(units, design.seed)
            count = np.clip(len(risks) // _CASES_IN_A_BIN, 2, _MOST_BINS)
            bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
            masks = [bins == each for each in np.unique(bins)]
            rates = [bootstrap.rate(truly, among) for among in masks]
            seen, stated = [rate[0] for rate in rates], [risks[among].mean() for among in masks]
            (line,) = axes.plot(
                stated, seen, marker=marker(number), markersize=3, label=label(name)
            )
            spans = np.transpose(list(map(interval, rates)))
            axes.vlines(stated, *spans, color=line.get_color(), linewidth=0.8, alpha=0.5)
        name_axes(axes, cohort.title, "Predicted probability", "Observed share", square=True)
        axes.legend(loc="best", fontsize=7)
    return figure


def decision_curve(results: Results) -> "Figure":
    figure, panels = grid(len(results.design.cohorts))
    for axes, cohort in zip(panels, results.design.cohorts, strict=True):
        figures = {method: results.figures(cohort, method) for method in results.settings}
        _benefit_panel(axes, cohort.title, *_benefits(results, figures))
    legend_below(figure, panels[0])
    return figure


def subgroup_decision_curves(results: Results) -> "Figure | None":
    groups: dict[str, dict[str, Any]] = {}
    for cohort, method, column, value, figures in results.each_subgroup():
        title = f"{column}: {value} ({figures['n']:,} cases)\n{cohort.title}"
        groups.setdefault(title, {})[method] = figures
    if not groups:
        return None
    figure, panels = grid(len(groups), width=2.4, height=2.3)
    for axes, (title, figures) in zip(panels, groups.items(), strict=True):
        _benefit_panel(axes, title, *_benefits(results, figures))
    legend_below(figure, panels[0])
    return figure


def subgroups(results: Results) -> "Figure | None":
    found = [
        (f"{cohort.title}, {column}: {value} ({figures['n']:,})", method, figures)
        for cohort, method, column, value, figures in results.each_subgroup()
    ]
    if not (names := list(dict.fromkeys(name for name, _, _ in found))):
        return None
    methods = list(results.settings)
    height = 1 + len(names) * (0.14 + 0.08 * len(methods))
    figure, panels = grid(3, width=2.6, height=height, sharey=True)
    measures = {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
    if results.design.outputs[0].has_grades:
        measures = {key: MEASURES[key].title for key in ("kappa", "within_one", "accuracy")}
    for axes, (key, title) in zip(panels, measures.items(), strict=True):
        for number, method in enumerate(methods):
            known = [(x, f) for x, m, f in found if m == method and f[key] is not None]
            shift = 0.6 * (number - (len(methods) - 1) / 2) / len(methods)
            places = [names.index(name) + shift for name, _ in known]
            values = [figures[key] for _, figures in known]
            (dots,) = axes.plot(values, places, marker(number), markersize=3.5, label=label(method))
            spans = np.reshape([f["intervals"].get(key, [np.nan] * 2) for _, f in known], (-1, 2))
            axes.hlines(places, *spans.T, color=dots.get_color(), linewidth=1)
        axes.set(xlabel=title, xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5))
        axes.grid(axis="x", color="#dfe4e9", linewidth=0.6)
    panels[0].set_yticks(range(len(names)), [label(name) for name in names])
    legend_below(figure, panels[0])
    return figure


def learning_curve(results: Results) -> "Figure | None":
    curves = [(c, curve) for c, curve in results.curves() if len(curve["points"]) > 1]
    if not curves:
        return None
    figure, panels = grid(len(curves), height=2.8)
    for axes, (cohort, curve) in zip(panels, curves, strict=True):
        points, measure = curve["points"], curve["measure"]
        cases = [point["cases"] for point in points]
        values, lows, highs = np.array([[x[measure], x["low"], x["high"]] for x in points], float).T
        axes.plot(cases, values, "o-", markersize=4)
        axes.fill_between(cases, lows, highs, alpha=0.15, linewidth=0)
        axes.set_xscale("log")
        axes.set_xticks(cases, [f"{count:,}" for count in cases])
        axes.minorticks_off()
        title = f"{MEASURES[measure].title}, internal"
        name_axes(axes, cohort.output.named(results.first), "Training cases", title)
    return figure


def clinician(results: Results) -> "Figure | None":
    design = results.design
    rated = {cohort: each for cohort, each in results.each_rated() if "thresholds" in each}
    if not rated or design.clinician is None:
        return None
    figure, panels = grid(2 * len(rated), columns=2)
    column = design.clinician.column
    for number, (cohort, among) in enumerate(rated_cases(design, results.outcomes)):
        left, right = panels[2 * number : 2 * number + 2]
        title, figures = f"{cohort.title}, {among.sum():,} cases", rated[cohort]
        _roc_panel(left, title, _series(results, cohort, among))
        levels = figures["thresholds"]
        points = [(1 - level["specificity"], level["sensitivity"]) for level in levels]
        name = label(f"{column}, AUROC {figures['auroc']:.2f}")
        x, y = np.transpose([(1, 1), *points, (0, 0)])
        left.plot(
            x,
            y,
            "o-",
            color="black",
            linewidth=0.8,
            markersize=3,
            markevery=slice(1, -1),
            label=name,
        )
        for level, point in zip(levels, points, strict=True):
            text = label(level["at_least"])
            left.annotate(text, point, (3, -9), textcoords="offset points", fontsize=7)
        left.legend(loc="lower right", fontsize=7)
        curve = figures["decision_curve"]
        lines = dict(curve["methods"])
        if curve["clinician"]:
            lines[f"{column}, best cut-off"] = np.max(list(curve["clinician"].values()), axis=0)
        _benefit_panel(right, title, lines, curve["treat_all"], in_black=len(curve["methods"]))
    legend_below(figure, panels[1])
    return figure


def _series(results: Results, cohort: Cohort, among: np.ndarray | bool = True) -> Iterator[Series]:
    """Of each method or, with no positive class, of the first method's each class."""
    for method, outcomes in results.outcomes[cohort].items():
        if cohort.has_both_sides(scored := among & (outcomes.predicted >= 0)):
            own = outcomes.take(scored)
            names = [method] if cohort.output.positive else list(map(class_name, cohort.watched))
            risks, truly = cohort.risks(own.probabilities), cohort.are_watched(own.labels)
            yield from zip(names, risks.T, truly.T, [own.units] * len(names), strict=True)
        if not cohort.output.positive:
            return


def _benefits(
    results: Results, by_method: Mapping[str, Any]
) -> tuple[dict[str, Sequence[float]], Sequence[float] | None]:
    curves = {method: each["decision_curve"]["classes"] for method, each in by_method.items()}
    if (positive := results.design.positive) is None:
        return {class_name(name): x["model"] for name, x in curves[results.first].items()}, None
    lines = {method: each[positive]["model"] for method, each in curves.items()}
    return lines, curves[results.first][positive]["treat_all"]


def _roc_panel(axes: "Axes", title: str, series: Iterator[Series]) -> None:
    from sklearn.metrics import roc_curve

    axes.plot((0, 1), (0, 1), **_GUIDE)
    for name, risks, truly, _ in series:
        text = label(f"{name}, AUROC {auroc(risks, truly):.2f}")
        axes.plot(*roc_curve(truly, risks)[:2], label=text)
    name_axes(axes, title, "1 \N{MINUS SIGN} specificity", "Sensitivity", square=True)


def _benefit_panel(
    axes: "Axes",
    title: str,
    lines: Mapping[str, Any],
    treat_all: Sequence[float] | None,
    in_black: int | None = None,
) -> None:
    for number, (name, benefit) in enumerate(lines.items()):
        colour = "black" if number == in_black else None
        axes.plot(THRESHOLDS, benefit, label=label(name), color=colour)
    if treat_all is not None:
        axes.plot(THRESHOLDS, treat_all, label="Treat all", **_GUIDE)
    axes.axhline(0, label="Treat none", color=_GUIDE["color"], linewidth=0.8, linestyle=":")
    highest = max(0.05, *(max(each) for each in [*lines.values(), treat_all or [0]]))
    axes.set(xlim=(0, 1), ylim=(-0.15 * highest, 1.15 * highest))
    name_axes(axes, title, "Threshold probability", "Net benefit")


FIGURES: dict[str, Callable[[Results], "Figure | None"]] = {
    draw.__name__.replace("_", "-"): draw
    for draw in (
        *(flow, roc, calibration, decision_curve, learning_curve),
        *(subgroups, subgroup_decision_curves, clinician),
    )
}
