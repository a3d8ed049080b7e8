"""Figures as text, and the table that the commands print."""

from collections.abc import Iterator, Mapping
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from dubito.data.task import PRESENT
from dubito.decision.summary import missed_by_class
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.metrics import misses_of
from dubito.report.grading import grading_line
from dubito.support.text import class_name, printable

MISSING = "\N{EN DASH}"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{points(rate)}%"


def points(rate: float) -> str:
    return _rounded(100 * rate, 1)


def confidence(probability: float) -> str:
    """Rounding must not claim a certainty that the model lacks."""
    if probability > 0.999:
        return "> 99.9%"
    return "< 0.1%" if probability < 0.001 else percent(probability)


def decimal(value: float | None, places: int = 3) -> str:
    return MISSING if value is None else _rounded(value, places).replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def subject(name: str, finding: str | None = None) -> str:
    """A class as a reader knows it. Of a finding, that is never just `present`."""
    if finding is None:
        return class_name(name)
    return finding if name == PRESENT else f"no {finding}"


def cases_of(name: str, finding: str | None = None, count: int | None = None) -> str:
    """Such as `7 cases of class 0`, or `cases with Effusion`."""
    cases = "cases" if count is None else counted(count, "case")
    if finding is None:
        return f"{cases} of {class_name(name)}"
    return f"{cases} {'with' if name == PRESENT else 'without'} {finding}"


def class_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{class_name(name)}: {count:,}" for name, count in counts.items())


def conditions_table(metrics: Mapping[str, Any]) -> str:
    """What was missed, and then a line for each condition, in plain ASCII."""
    rows = condition_rows(metrics)
    lines = [list(rows[0]), *([cell.replace(MISSING, "-") for cell in r.values()] for r in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    table = ("  ".join([name.ljust(first), *map(str.rjust, x, widths)]) for name, *x in lines)
    clean = metrics["conditions"][CLEAN]
    grading = [grading_line(clean)] if "within_one" in clean else []
    return "\n".join([*grading, printable(missed_line(metrics)), *table])


def missed_line(metrics: Mapping[str, Any]) -> str:
    return f"Missed and accepted: {missed_in(metrics['conditions'][CLEAN])}."


def missed_in(figures: Mapping[str, Any]) -> str:
    if not figures["coverage"]:  # or a model that answers nothing would pass for a safe one
        return "none, as every case was referred"
    missed = missed_by_class(misses_of(figures), figures.get("positive_classes", ()))
    return missed or "no finding was present"


def condition_rows(metrics: Mapping[str, Any]) -> list[dict[str, str]]:
    """Of a model of findings, each condition has a row for each finding."""
    return [
        row
        for name, x in metrics["conditions"].items()
        for row in (_finding_rows(name, x) if "findings" in x else [_console_row(name, x)])
    ]


def _finding_rows(condition: str, together: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    for name, figures in [*together["findings"].items(), ("(all findings)", together)]:
        span = " to ".join(map(decimal, figures["intervals"].get("auroc", [])))
        yield {
            "condition": condition,
            "finding": name,
            "n": f"{figures['n']:,}",
            "AUROC (95% interval)": decimal(figures["auroc"]) + (f" ({span})" if span else ""),
            "accepted": percent(figures["coverage"]),
            "missed and accepted": f"{figures['missed']:,} of {figures['positives']:,}",
        }


def _console_row(name: str, figures: Mapping[str, Any]) -> dict[str, str]:
    low, high = map(points, figures["intervals"]["accuracy"])
    row = {
        "condition": name,
        "n": f"{figures['n']:,}",
        **({"kappa": decimal(figures["kappa"])} if "within_one" in figures else {}),
        "accuracy (95% interval)": f"{percent(figures['accuracy'])} ({low} to {high})",
        "ECE": decimal(figures["ece"]),
        "accepted": percent(figures["coverage"]),
        "error in accepted": percent(figures["accepted_error"]),
    }
    if figures["positive"] is None:
        worst, (count, cases) = next(iter(misses_of(figures).items()))
        return row | {"most missed and accepted": f"{class_name(worst)}, {count:,} of {cases:,}"}
    missed = f"{figures['missed']:,} of {figures['positives']:,}"
    return row | {"sensitivity": percent(figures["sensitivity"]), "missed and accepted": missed}


def _rounded(value: float, places: int) -> str:
    """3/80 and 1 - 77/80 differ in their last bit, and must not round apart."""
    if not abs(value) < 1e15:
        return f"{value:.3g}"
    return f"{Decimal(f'{value:.9f}').quantize(Decimal(10) ** -places, ROUND_HALF_UP):z}"
