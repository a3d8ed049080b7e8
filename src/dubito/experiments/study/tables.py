"""A study's tables of results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dubito.decision.reasons import Reason
from dubito.decision.risks import in_grades
from dubito.evaluation.intervals import FEWEST_UNITS
from dubito.evaluation.metrics import misses_of
from dubito.experiments.study.checklists import checklists
from dubito.experiments.study.cohort_tables import cohort, data_quality, flow, problems
from dubito.experiments.study.grade_tables import (
    OF_GRADES,
    confusion,
    cut_offs,
    grading,
    largest_errors,
)
from dubito.experiments.study.results import Results
from dubito.experiments.tables import MEASURES, Form, Number, Table, measured
from dubito.report.conclusions import fails

_OF_SCORES = (
    *("auroc", "sensitivity", "specificity", "ppv", "npv"),
    *("calibration_slope", "calibration_intercept"),
)
_OF_DECISIONS = ("accuracy", "brier", "coverage", "accepted_error")


def study_tables(results: Results) -> dict[str, Table]:
    """Those that have rows, by file name."""
    tables = {name: build(results) for name, build in TABLES.items()}
    return {name: table for name, table in tables.items() if table.rows}


def performance(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Cases": figures["n"]}
        | measured(figures, _OF_SCORES)
        for each, method, figures in results.each_result()
    ]
    positive = results.design.positive
    what = f"The positive class is {positive}."
    if results.design.outputs[0].finding:
        what = "A case is positive if it has the finding."
    note = (
        f"{what} A well calibrated model has a slope of 1 and an "
        "intercept of 0. A slope below 1 means that its probabilities are too extreme, and an "
        "intercept above 0 that they are too low."
        if positive
        else "Each value is a mean over the classes. Calibration is given for each class. PPV and "
        f"NPV have no interval if a class was the answer for fewer than {FEWEST_UNITS} "
        f"{results.design.noun}."
    )
    return Table(
        "Discrimination and calibration",
        rows,
        f"{note} Referred cases count with their prediction.",
    )


def referral(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method}
        | measured(figures, _OF_DECISIONS)
        | {"Referred as": ", ".join(f"{why} {n:,}" for why, n in figures["referrals"].items())}
        for each, method, figures in results.each_result()
    ]
    note = "Each model chose its rule from its own training cases. No rule covers a new site."
    if tolerance := results.design.outputs[0].tolerance:
        note += f" An accepted case is wrong only if it is more than {in_grades(tolerance)} off."
    if any(Reason.UNCERTIFIED in figures["referrals"] for *_, figures in results.each_result()):
        note += " Cases marked uncertified were referred because no rule could be guaranteed."
    return Table("Accuracy and referral", rows, note)


def misses(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Class": name, "Cases": cases}
        | {"Missed and accepted": missed}
        | {"Share missed": Number.among(figures["per_class"][name], "miss_rate", "rate")}
        | {"Referred": figures["per_class"][name]["referred"]}
        | measured(figures["per_class"][name], ["sensitivity"])
        for each, method, figures in results.each_result()
        for name, (missed, cases) in misses_of(figures).items()
    ]
    note = (
        "No expert would see a missed case." if any(x["Missed and accepted"] for x in rows) else ""
    )
    failing = [
        fails(figures["per_class"][name])
        for _, _, figures in results.each_result()
        for name in misses_of(figures)
    ]
    return Table("Cases missed, by class", rows, note, np.flatnonzero(failing).tolist())


def classes(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Class": name, "Cases": of_class["n"]}
        | measured(of_class, _OF_SCORES)
        for each, method, figures in results.each_result()
        for name, of_class in figures["per_class"].items()
        if len(figures["per_class"]) > 2 or not figures["positive"]
    ]
    return Table("Each class against the rest", rows)


def folds(results: Results) -> Table:
    design = results.design
    rows = [
        {"Validation": each.title, "Fold": split.fold}
        | {"Cases": int(np.isin(each.rows, split.scored).sum())}
        | {
            f"{MEASURES[key].title} of {method}": Number(by_fold[place])
            for key in ("kappa", "auroc")
            for method in results.settings
            if (by_fold := results.figures(each, method).get(f"{key}_by_fold"))
        }
        for each in design.cohorts_of(design.internal)
        for place, split in enumerate(design.internal.splits)
    ]
    return Table("Each fold", rows)


def subgroups(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Subgroup": f"{column}: {value}"}
        | {"Cases": figures["n"]}
        | measured(figures, OF_GRADES if each.output.has_grades else _OF_SCORES)
        for each, method, column, value, figures in results.each_subgroup()
    ]
    note = (
        "A dash marks a value that the subgroup cannot give, as when it has only one class. If a "
        f"class has fewer than {FEWEST_UNITS} {results.design.noun}, only proportions have an "
        "interval."
    )
    return Table("Each subgroup", rows, note)


def comparisons(results: Results) -> Table:
    rows = []
    pairs = ((c, each) for c in results.design.cohorts for each in results.comparisons(c))
    for among, each in pairs:
        name, form = MEASURES[each["measure"]]
        rows.append(
            {"Validation": among.title}
            | {"A": each["methods"][0], "B": each["methods"][1], "Measure": name}
            | {f"Of {x}": Number(each[key], form) for x, key in (("A", "first"), ("B", "second"))}
            | {"A minus B": difference(each, "points" if form == "rate" else form)}
            | {"p": Number(each["p"], "p"), "Test": each["test"]}
        )
    note = (
        "Both sides are measured on the same cases. The p-values are two-sided, and are not "
        "adjusted for the number of comparisons."
    )
    return Table("Paired comparisons", rows, note)


def clinician(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Positive from": level["at_least"]}
        | {key.title(): Number.among(level, key, "rate") for key in ("sensitivity", "specificity")}
        | {
            f"Sensitivity of {method} at that specificity": Number(rate, "rate")
            for method, rate in level["matched_sensitivity"].items()
        }
        for each, rated in results.each_rated()
        for level in rated.get("thresholds", ())
    ]
    note = "The model's threshold was matched on these same cases, so that column only describes."
    return Table("The clinician at each threshold", rows, note)


def added_value(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Cases": rated["n"]}
        | {"Odds ratio": odds_ratio(added), "p": Number(added["p"], "p")}
        | {"AUROC of the clinician": Number(added["combined"]["second"])}
        | {"AUROC of both": Number(added["combined"]["first"])}
        | {
            "Gain": difference(added["combined"]),
            "p of the gain": Number(added["combined"]["p"], "p"),
        }
        for each, rated in results.each_rated()
        for method, added in rated.get("added_value", {}).items()
    ]
    note = (
        "The odds ratio is for one standard deviation of the model's log odds, among cases that "
        "the clinician rated alike. The two are combined by logistic regression on these cases."
    )
    return Table("What the model adds to the clinician", rows, note)


def learning_curve(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Training cases": x["cases"]}
        | {MEASURES[curve["measure"]].title: Number.within(x, curve["measure"])}
        for each, curve in results.curves()
        for x in curve["points"]
    ]
    return Table(f"The learning curve of {results.first}", rows)


def decision_curves(results: Results) -> Table:
    overall = ((c, method, "", "", figures) for c, method, figures in results.each_result())
    rows = [
        {"Validation": each.title, "Method": method, "Column": column, "Value": value}
        | {"Class": name, "Threshold": threshold, "Net benefit": model, "Treat all": everyone}
        for each, method, column, value, figures in (*overall, *results.each_subgroup())
        for name, curve in figures["decision_curve"]["classes"].items()
        for threshold, model, everyone in zip(
            figures["decision_curve"]["thresholds"], curve["model"], curve["treat_all"], strict=True
        )
    ]
    return Table("Decision curves", rows)


def readers(results: Results) -> Table:
    rows = [
        {"Readers": ", ".join(each["readers"]), "Cases": each["n"]}
        | {"Agreement": Number.among(each, "agreement", "rate")}
        | {"Kappa": Number.among(each, "kappa", "coarse")}
        for each in results.metrics["readers"]
    ]
    note = "Kappa is Cohen's for two, else Fleiss's."
    if any(each["quadratic"] for each in results.metrics["readers"]):
        note += " It has quadratic weights."
    return Table("Agreement of the readers", rows, note)


def difference(found: Mapping[str, Any], form: Form = "score") -> Number:
    return Number.within(found, "difference", form)


def odds_ratio(added: Mapping[str, Any]) -> Number:
    return Number.within(added, "odds_ratio", "coarse")


TABLES: dict[str, Callable[[Results], Table]] = {
    build.__name__.replace("_", "-"): build
    for build in (
        *(flow, cohort, data_quality, problems, readers),
        *(grading, confusion, cut_offs, largest_errors),
        *(
            misses,
            performance,
            referral,
            classes,
            folds,
            subgroups,
            decision_curves,
            learning_curve,
        ),
        *(comparisons, clinician, added_value, checklists),
    )
}
