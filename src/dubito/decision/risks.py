"""What a promise limits: the share of some cells in the table of true class by answer.

A risk is an event among the cases that meet a condition. Certifying, auditing and the report all
count it through these two functions of a case's true class and its answer.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from dubito.data.task import Output
from dubito.decision.evidence import Evidence
from dubito.support.frozen import Frozen
from dubito.support.text import class_name

REFERRED = -1  # the answer of a case that is not accepted


def answers_of(predicted: np.ndarray, accepted: np.ndarray) -> np.ndarray:
    return np.where(accepted, predicted, REFERRED)


def are_missed(output: Output, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Accepted under another class than those which `Output.found_as` allows."""
    classes = output.classes
    is_found = np.array([[name in output.found_as(true) for name in classes] for true in classes])
    return (answers != REFERRED) & ~is_found[truth, answers]


def are_wrong(output: Output, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Accepted under another class, which for grades must lie beyond the tolerance."""
    return ErrorRisk.of(output, limit=0).event(truth, answers)


def in_grades(count: int) -> str:
    return "one grade" if count == 1 else f"{count} grades"


def percent(rate: float) -> str:
    return f"{100 * rate:.6g}%"


class Risk(Frozen, ABC):
    name: str
    limit: float
    tolerance: int = 0  # grades

    @abstractmethod
    def condition(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def event(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Never true outside the condition."""

    @property
    @abstractmethod
    def promise(self) -> str:
        """In words, as part of a sentence."""

    def count(self, truth: np.ndarray, answers: np.ndarray) -> tuple[int, int]:
        """The cases that meet the condition, and the events among them."""
        return int(self.condition(truth, answers).sum()), int(self.event(truth, answers).sum())


class ErrorRisk(Risk):
    """A wrong answer, among the accepted cases."""

    name: str = "error"
    ranks: tuple[int, ...] = ()  # as in `Output`, where there is a tolerance

    @classmethod
    def of(cls, output: Output, limit: float) -> Self:
        ranks = output.ranks if output.tolerance else ()
        return cls(limit=limit, tolerance=output.tolerance, ranks=ranks)

    @property
    def too_far(self) -> np.ndarray:
        """(C, C) whether one grade lies beyond the tolerance of another."""
        return np.abs(np.subtract.outer(self.ranks, self.ranks)) > self.tolerance

    def doubt(self, evidence: Evidence) -> np.ndarray:
        """How likely each answer is to be wrong in this sense."""
        if not self.tolerance:
            return evidence.doubt
        return evidence.doubt_for(self.too_far[evidence.predicted])

    def condition(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return answers != REFERRED

    def event(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        is_wrong = self.too_far[truth, answers] if self.tolerance else answers != truth
        return (answers != REFERRED) & is_wrong

    @property
    def promise(self) -> str:
        return f"at most {percent(self.limit)} of accepted cases are {self.fault}"

    @property
    def fault(self) -> str:
        return f"more than {in_grades(self.tolerance)} off" if self.tolerance else "wrong"


class MissRisk(Risk):
    """An accepted answer other than `found_as`, among the cases of some true classes."""

    classes: tuple[int, ...]
    found_as: tuple[int, ...]

    def condition(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.isin(truth, self.classes)

    def event(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.isin(truth, self.classes) & ~np.isin(answers, [REFERRED, *self.found_as])

    @property
    def promise(self) -> str:
        return self.promise_for(f"true {class_name(self.name)} cases")

    def promise_for(self, cases: str) -> str:
        return f"at least {percent(1 - self.limit)} of {cases} are called {self.called} or referred"

    @property
    def called(self) -> str:
        if self.tolerance:
            return f"to within {in_grades(self.tolerance)}"
        return "right" if len(self.found_as) == 1 else "positive"
