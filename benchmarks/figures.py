"""Printing measurements with their 95% intervals, for the scripts in this folder."""

import numpy as np
from scipy import stats


def rate(hits: np.ndarray) -> str:
    """A percentage with Jeffreys' interval, as reports give for independent cases."""
    yes, count = int(np.sum(hits)), len(hits)
    if not count:
        return "none"
    low, high = stats.beta.ppf([0.025, 0.975], yes + 0.5, count - yes + 0.5)
    return (
        f"{100 * yes / count:.1f} ({100 * low * (yes > 0):.1f}-{100 * max(high, yes == count):.1f})"
    )


def spread(values: list[float], digits: int = 2) -> str:
    """The median of repeated timings, and their range."""
    return "{:.{d}f} ({:.{d}f}-{:.{d}f})".format(*np.quantile(values, [0.5, 0, 1]), d=digits)


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
