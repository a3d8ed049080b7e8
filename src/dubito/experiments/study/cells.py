"""A table that is both a CSV file of plain numbers and a readable part of the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from dubito.report.wording import MISSING, decimal, percent, points

Form = Literal["rate", "points", "score", "coarse", "p"]


@dataclass(frozen=True)
class Number:
    value: float | None
    form: Form = "score"
    interval: Sequence[float] | None = None  # empty where there should be one, and is none

    @classmethod
    def among(cls, figures: Mapping[str, Any], key: str, form: Form = "score") -> Self:
        return cls(figures.get(key), form, figures["intervals"].get(key, ()))

    @classmethod
    def within(cls, found: Mapping[str, Any], key: str, form: Form = "score") -> Self:
        """For a result that holds its own `low` and `high`."""
        return cls(found[key], form, () if found["low"] is None else (found["low"], found["high"]))

    @property
    def text(self) -> str:
        if self.value is None:
            return MISSING
        if self.form == "p" and self.value < 0.001:
            return "< 0.001"
        if self.form == "p" and 0.0495 <= self.value < 0.05:  # 0.050 would belie the verdict
            return "< 0.05"
        unit = " points" * (self.form == "points")
        return percent(self.value) if self.form == "rate" else self._digits(self.value) + unit

    @property
    def span(self) -> str:
        return " to ".join(map(self._digits, self.interval or ()))

    def __str__(self) -> str:
        return f"{self.text} ({self.span})" if self.interval else self.text

    def _digits(self, value: float) -> str:
        if self.form in ("rate", "points"):
            return points(value).replace("-", "\N{MINUS SIGN}")
        return decimal(value, 2 if self.form == "coarse" else 3)


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, Any]]  # by heading
    note: str = ""

    def records(self) -> list[dict[str, Any]]:
        """With each interval in two more columns."""
        return [{k: x for cell in row.items() for k, x in _spread(*cell)} for row in self.rows]


def _spread(heading: str, cell: Any) -> list[tuple[str, Any]]:
    if not isinstance(cell, Number):
        return [(heading, cell)]
    if cell.interval is None:
        return [(heading, cell.value)]
    low, high = cell.interval or (None, None)
    return [(heading, cell.value), (f"{heading} low", low), (f"{heading} high", high)]
