"""Figures as text, and the table that the commands print."""

from collections.abc import Mapping
from typing import Any

MISSING = "\N{EN DASH}"


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.1%}"


def decimal(value: float | None, places: int = 3) -> str:
    return MISSING if value is None else f"{value:z.{places}f}".replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def conditions_table(metrics: Mapping[str, Any]) -> str:
    """A line for each condition, in plain ASCII."""
    header = "condition, n, accuracy (95% interval), ECE, accepted, error in accepted"
    rows = [header.split(", ")]
    for name, figures in metrics["conditions"].items():
        low, high = figures["intervals"]["accuracy"]
        rows.append(
            [
                name,
                f"{figures['n']:,}",
                f"{figures['accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})",
                decimal(figures["ece"]).replace(MISSING, "-"),
                percent(figures["coverage"]),
                percent(figures["accepted_error"]).replace(MISSING, "-"),
            ]
        )
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
