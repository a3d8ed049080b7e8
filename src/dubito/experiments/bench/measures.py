"""What a plan can report, and the one record that holds any of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One number from one model under one condition."""

    measure: str
    n: int  # test cases behind it
    value: float | None
    low: float | None = None  # a 95% interval over the test cases
    high: float | None = None
    part: str = ""  # such as a block, where a measure has several values


@dataclass(frozen=True)
class Measure:
    title: str
    scale: int = 1
    digits: int = 3


def _percentage(title: str) -> Measure:
    return Measure(f"{title} (%)", 100, 1)


METRICS = {
    "accuracy": _percentage("Accuracy"),
    "balanced_accuracy": _percentage("Balanced accuracy"),
    "sensitivity": _percentage("Sensitivity"),
    "specificity": _percentage("Specificity"),
    "auroc": Measure("AUROC"),
    "ece": Measure("Expected calibration error"),
    "brier": Measure("Brier score"),
    "coverage": _percentage("Accepted"),
    "accepted_error": _percentage("Wrong among the accepted"),
    "wrong_and_accepted": _percentage("Wrong and still accepted"),
    "unfamiliar_rate": _percentage("Referred as unfamiliar"),
}
MEASURES = METRICS | {
    "piw": Measure("Prediction interval width, by predicted class"),
    "pv": Measure("Prediction variance, by predicted class"),
    "distance": Measure("Distance from the clean tokens", digits=1),
    "relative_distance": Measure("Distance over the clean tokens' length"),
}
DRIFT = "drift"
# The measures behind each word of a plan's `report`.
TOPICS = {name: [name] for name in METRICS} | {
    "uncertainty": ["piw", "pv"],
    DRIFT: ["distance", "relative_distance"],
}
