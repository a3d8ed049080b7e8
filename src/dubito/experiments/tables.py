"""The measures that experiments report, and tables of them, as numbers and as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from dubito.report.wording import MISSING, decimal, percent, points
from dubito.support.outputs import Drafts
from dubito.support.text import CsvWriter

Form = Literal["rate", "points", "score", "coarse", "p"]


class Measure(NamedTuple):
    title: str
    form: Form = "score"


METRICS = {  # by their keys in what `measure` returns
    "accuracy": Measure("Accuracy", "rate"),
    "balanced_accuracy": Measure("Balanced accuracy", "rate"),
    "sensitivity": Measure("Sensitivity", "rate"),
    "specificity": Measure("Specificity", "rate"),
    "ppv": Measure("PPV", "rate"),
    "npv": Measure("NPV", "rate"),
    "auroc": Measure("AUROC"),
    "ece": Measure("Expected calibration error"),
    "brier": Measure("Brier score"),
    "coverage": Measure("Accepted", "rate"),
    "accepted_error": Measure("Wrong among the accepted", "rate"),
    "wrong_and_accepted": Measure("Wrong and still accepted", "rate"),
    "unfamiliar_rate": Measure("Referred as unfamiliar", "rate"),
}
MEASURES = METRICS | {
    "kappa": Measure("Quadratic kappa"),
    "within_one": Measure("Within one grade", "rate"),
    "mae": Measure("Mean grades off", "coarse"),
    "under_graded": Measure("Graded too low", "rate"),
    "over_graded": Measure("Graded too high", "rate"),
    "calibration_slope": Measure("Calibration slope", "coarse"),
    "calibration_intercept": Measure("Calibration intercept", "coarse"),
    "piw": Measure("Prediction interval width, by predicted class"),
    "pv": Measure("Prediction variance, by predicted class"),
    "entropy": Measure("Entropy, by true class"),
    "mutual_information": Measure("Mutual information, by true class"),
    "logit_variance": Measure("Variance of the logits, by true class"),
    "entropy_finds_errors": Measure("AUROC of entropy for errors"),
    "training_loss": Measure("Training loss in the last epoch"),
    "distance": Measure("Distance from the clean tokens", "coarse"),
    "relative_distance": Measure("Distance over the clean tokens' length"),
}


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
        unit = " points" if self.form == "points" else ""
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
    alarming: Sequence[int] = ()  # the rows that a page shows in red

    def records(self) -> list[dict[str, Any]]:
        """With each interval in two more columns."""
        return [{k: x for cell in row.items() for k, x in _spread(*cell)} for row in self.rows]


def measured(figures: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Number]:
    """These measures as the cells of a row, by their titles."""
    return {MEASURES[key].title: Number.among(figures, key, MEASURES[key].form) for key in keys}


def write_rows(drafts: Drafts, path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """As CSV, with every column that any row has."""
    with drafts.open(path) as file:
        CsvWriter(file, list(dict.fromkeys(name for row in rows for name in row))).write(rows)


def _spread(heading: str, cell: Any) -> list[tuple[str, Any]]:
    if not isinstance(cell, Number):
        return [(heading, cell)]
    if cell.interval is None:
        return [(heading, cell.value)]
    low, high = cell.interval or (None, None)
    return [(heading, cell.value), (f"{heading} low", low), (f"{heading} high", high)]
