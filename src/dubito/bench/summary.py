"""Figures gathered over seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any


@dataclass(frozen=True)
class Summary:
    data: str
    variant: str
    condition: str
    measure: str
    part: str
    seeds: int  # those under which the figure is defined
    n: float = 0  # test cases, on average
    mean: float | None = None
    deviation: float | None = None  # between seeds, where there are several
    low: float | None = None  # the 95% interval over test cases, where there is one seed
    high: float | None = None


def summarise(rows: Iterable[dict[str, Any]]) -> list[Summary]:
    groups = defaultdict(list)
    for row in rows:
        place = row["data"], row["variant"], row["condition"], row["measure"], row["part"]
        groups[place] += [row] if row["value"] is not None else []
    summaries = []
    for place, group in groups.items():
        values = [row["value"] for row in group]
        found = {"n": fmean(row["n"] for row in group), "mean": fmean(values)} if group else {}
        if len(group) == 1:
            found |= {"low": group[0]["low"], "high": group[0]["high"]}
        elif group:
            found["deviation"] = stdev(values)
        summaries.append(Summary(*place, len(group), **found))
    return summaries


def distinct(summaries: Iterable[Summary], field: str) -> list[str]:
    """A field's values, in the order in which they first appear."""
    return list(dict.fromkeys(getattr(summary, field) for summary in summaries))


def having(summaries: Iterable[Summary], **fields: str) -> list[Summary]:
    return [s for s in summaries if all(getattr(s, k) == value for k, value in fields.items())]
