"""Moving the decision threshold of one class, to reach a sensitivity."""

from dataclasses import replace

import numpy as np

from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.sets import conformal_quantile
from dubito.support.frozen import Frozen


class OperatingPoint(Frozen):
    """A case is called `label` if that class has at least the probability `threshold`."""

    label: int
    threshold: float

    def apply(self, evidence: Evidence) -> Evidence:
        """Probabilities stay as they are, so a call that goes against them has a high doubt."""
        probabilities = evidence.probabilities
        others = np.where(np.arange(probabilities.shape[1]) == self.label, -1, probabilities)
        calls = np.where(probabilities[:, self.label] >= self.threshold, self.label, -1)
        was_other = evidence.predicted != self.label
        calls = np.select([calls >= 0, was_other], [calls, evidence.predicted], others.argmax(1))
        moved = (calls != evidence.predicted) & (evidence.predicted >= 0)
        return replace(
            evidence,
            predicted=np.where(moved, calls, evidence.predicted),
            doubt=np.where(moved, 1 - probabilities[np.arange(len(calls)), calls], evidence.doubt),
        )


def fit_operating_point(
    cases: LabelledEvidence, label: int, sensitivity: float
) -> OperatingPoint | None:
    """The highest threshold that a new case of the class reaches this often, on average.

    With too few cases of the class it is their lowest probability, and with none there is none.
    """
    scores = cases.evidence.probabilities[cases.labels == label, label]
    if not len(scores):
        return None
    threshold = max(-conformal_quantile(-scores, sensitivity), float(scores.min()))
    return OperatingPoint(label=label, threshold=threshold)
