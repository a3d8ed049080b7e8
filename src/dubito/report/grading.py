"""How close answers came to the true grades, in words."""

from collections.abc import Mapping
from typing import Any

from dubito.support.text import class_name


def grading_line(figures: Mapping[str, Any]) -> str:
    if figures["mae"] is None:
        return "No case was given a grade."
    kappa = "undefined"
    if figures["kappa"] is not None:
        low, high = figures["intervals"]["kappa"]
        kappa = f"{figures['kappa']:z.3f} ({low:z.3f} to {high:z.3f})"
    return (
        f"Quadratic kappa {kappa}. Within one grade: {figures['within_one']:.1%}. "
        f"Too low: {figures['under_graded']:.1%}. Too high: {figures['over_graded']:.1%}."
    )


def largest_errors_line(figures: Mapping[str, Any]) -> str:
    errors = (
        f"{class_name(x['label'])} called {class_name(x['prediction'])} ({x['n']:,})"
        for x in figures["errors"][:3]
    )
    return f"The largest errors: {'; '.join(errors) or 'none'}."
