"""The report's line charts, as coordinates for its template to draw.

The page draws its own SVG, so labels are escaped like all its text, and no inline style needs an
exception from its content security policy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.decision.risks import ErrorRisk
from dubito.heads.optimisation import Curve
from dubito.uncertainty.scores import reliability, risk_coverage

_MOST_POINTS = 500


@dataclass(frozen=True)
class Axis:
    title: str
    top: float = 1
    step: float = 0.25
    form: str = ".0%"

    @classmethod
    def reaching(cls, title: str, highest: float, form: str, finest: float) -> "Axis":
        """From 0, in at most five round steps."""
        steps = (finest * digit * 10**power for power in range(40) for digit in (1, 2, 5))
        step = next(step for step in steps if 5 * step >= highest)
        return cls(title, step * max(math.ceil(highest / step), 1), step, form)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Places from 0 to 1 along the axis, and their labels."""
        values = self.step * np.arange(round(self.top / self.step) + 1)
        return [(value / self.top, format(value, self.form)) for value in values]


@dataclass(frozen=True)
class Line:
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    style: str  # a class in the style sheet
    label: str = ""
    radii: Sequence[float] = ()  # of a dot on each point


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)

    def points(self, line: Line) -> list[list[float]]:
        """From 0 to 1 along each axis."""
        points = np.column_stack([np.divide(line.x, self.x.top), np.divide(line.y, self.y.top)])
        if len(points) > _MOST_POINTS:
            points = points[np.linspace(0, len(points) - 1, _MOST_POINTS).astype(int)]
        return points[np.isfinite(points).all(1)].tolist()


_DIAGONAL = ((0, 1), (0, 1), "guide")


def roc_chart(evidence: Evidence, labels: np.ndarray, classes: dict[int, str]) -> Chart | None:
    """Each of `classes` against the rest."""
    lines: list[Line] = []
    for index, name in classes.items():
        truly = labels == index
        if truly.any() and not truly.all():
            _, level = np.unique(-evidence.probabilities[:, index], return_inverse=True)
            x, y = (np.bincount(level, side).cumsum() / side.sum() for side in (~truly, truly))
            lines.append(Line(np.append(0, x), np.append(0, y), f"c{len(lines) % 8}", name))
    axes = Axis("False alarms (1 \N{MINUS SIGN} specificity)"), Axis("Sensitivity")
    return Chart(*axes, [Line(*_DIAGONAL, "chance"), *lines]) if lines else None


def reliability_chart(evidence: Evidence, labels: np.ndarray) -> Chart:
    confidence = evidence.probabilities[np.arange(len(labels)), evidence.predicted]
    bins = reliability(confidence, evidence.predicted == labels)
    used = bins.counts > 0
    radii = 2 + 8 * np.sqrt(bins.counts[used] / max(len(labels), 1))
    seen = Line(bins.confidence[used], bins.accuracy[used], "c0", "this model", radii.tolist())
    axes = Axis("Stated confidence"), Axis("Share correct")
    return Chart(*axes, [Line(*_DIAGONAL, "perfect"), seen])


def risk_chart(
    evidence: Evidence, labels: np.ndarray, accepted: np.ndarray, error: ErrorRisk
) -> Chart:
    """Over all cases: those with no score come last, and count as wrong. A limit of 0 is none."""
    correct = (evidence.predicted >= 0) & ~error.event(labels, evidence.predicted)
    coverage, risk = risk_coverage(error.doubt(evidence), correct)
    lines = [Line((0, 1), (error.limit, error.limit), "guide", "target")] if error.limit else []
    lines.append(Line(coverage, risk, "c0", "any threshold on doubt"))
    if accepted.any():
        lines.append(Line([accepted.mean()], [1 - correct[accepted].mean()], "c1", "the rule", [6]))
    highest = min(1.1 * max(max(line.y) for line in lines), 1)
    return Chart(
        Axis("Share accepted"), Axis.reaching("Error among them", highest, ".0%", 0.01), lines
    )


def training_chart(curves: Sequence[Curve]) -> Chart | None:
    """Every network on one pair of axes."""
    lines: list[Line] = []
    for curve in curves:
        for losses, style, name in (
            (curve.train, "c0", "training"),
            (curve.held_out, "c1", "tuning"),
        ):
            if losses:
                label = "" if any(line.label == name for line in lines) else name
                epochs, radii = range(1, len(losses) + 1), [3] * (len(losses) == 1)
                lines.append(
                    Line(epochs, losses, style + " thin" * (len(curves) > 1), label, radii)
                )
    if not lines:
        return None
    longest = max(len(line.y) for line in lines)
    highest = max((loss for line in lines for loss in line.y if math.isfinite(loss)), default=1)
    axes = Axis.reaching("Epoch", longest, ".0f", 1), Axis.reaching("Loss", highest, "g", 0.001)
    return Chart(*axes, lines)
