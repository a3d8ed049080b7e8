"""Figures gathered over seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any


@dataclass(frozen=True)
class Summary:
    data: str
    variant: str
    condition: str
    measure: str
    part: str
    seeds: int = 0  # those under which the figure is defined
    n: float = 0  # test cases, on average
    mean: float | None = None
    deviation: float | None = None  # between seeds, where there are several
    low: float | None = None  # the 95% interval over test cases: the mean of the seeds' limits
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)


def summarise(rows: Iterable[dict[str, Any]]) -> list[Summary]:
    groups: dict[Summary, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        blank = Summary(row["data"], row["variant"], row["condition"], row["measure"], row["part"])
        groups[blank] += [row] if row["value"] is not None else []
    return [_filled(blank, group) if group else blank for blank, group in groups.items()]


def _filled(blank: Summary, rows: list[dict[str, Any]]) -> Summary:
    values = [row["value"] for row in rows]
    summary = replace(blank, seeds=len(rows), n=fmean(row["n"] for row in rows), mean=fmean(values))
    if len(rows) > 1:
        summary = replace(summary, deviation=stdev(values))
    if any(row["low"] is None for row in rows):
        return summary
    # A mean varies no more than its terms do on average, so this interval errs on the wide side.
    return replace(summary, low=fmean(x["low"] for x in rows), high=fmean(x["high"] for x in rows))


def distinct(summaries: Iterable[Summary], field: str) -> list[str]:
    """A field's values, in the order in which they first appear."""
    return list(dict.fromkeys(getattr(summary, field) for summary in summaries))


def having(summaries: Iterable[Summary], **fields: str) -> list[Summary]:
    return [s for s in summaries if all(getattr(s, k) == value for k, value in fields.items())]
