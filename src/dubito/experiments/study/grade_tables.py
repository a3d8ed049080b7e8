"""The tables of a study whose classes are grades. They have no rows for other classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dubito.evaluation.grades import grades_off
from dubito.experiments.study.design import Cohort
from dubito.experiments.study.results import Results
from dubito.experiments.tables import Table, measured

OF_GRADES = ("kappa", "within_one", "accuracy", "mae", "under_graded", "over_graded")

_MOST_ERRORS = 10  # in each validation


def grading(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Cases": figures["n"]}
        | measured(figures, OF_GRADES)
        for each, method, figures in _graded(results)
    ]
    note = (
        "Kappa has quadratic weights: 1 is full agreement with the labels, and 0 is chance. "
        "Referred cases count with their prediction."
    )
    return Table("Agreement with the true grade", rows, note)


def confusion(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "True grade": name}
        | {f"Called {x}": count for x, count in zip(each.output.classes, counts, strict=True)}
        for each, method, figures in _graded(results)
        for name, counts in zip(each.output.classes, figures["confusion"], strict=True)
    ]
    return Table("True and predicted grades", rows)


def cut_offs(results: Results) -> Table:
    rows = [
        {"Validation": each.title, "Method": method, "Grade": f"{name} or worse"}
        | {
            "Cases": own["n"],
            **measured(own, ("auroc", "sensitivity", "specificity", "ppv", "npv")),
        }
        for each, method, figures in _graded(results)
        for name, own in figures["at_least"].items()
    ]
    return Table("Each grade or worse, against the lower ones", rows)


def largest_errors(results: Results) -> Table:
    rows = []
    for each in (cohort for cohort in results.design.cohorts if cohort.output.has_grades):
        found, names = results.outcomes[each][results.first], each.output.classes
        apart = grades_off(each.output, found.labels, found.predicted)
        of_label = found.probabilities[np.arange(len(apart)), found.labels]
        rows += [
            {"Validation": each.title, "Case": results.design.cases[each.rows[row]].path}
            | {"True grade": names[found.labels[row]], "Called": names[found.predicted[row]]}
            | {"Decision": "accept" if found.accepted[row] else "refer"}
            | {"Grades off": int(apart[row])}
            for row in np.lexsort((of_label, -apart))[:_MOST_ERRORS]
            if apart[row]
        ]
    note = "The others are in predictions.csv. Check their labels too."
    return Table(f"The largest errors of {results.first}", rows, note)


def _graded(results: Results) -> Iterator[tuple[Cohort, str, dict[str, Any]]]:
    return (each for each in results.each_result() if each[0].output.has_grades)
