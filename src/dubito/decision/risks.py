"""What a promise limits: the share of some cells in the table of true class by answer.

A risk is an event among the cases that meet a condition. Certifying, auditing and the report all
count it through these two functions of a case's true class and its answer.
"""

from abc import ABC, abstractmethod

import numpy as np

from dubito.data.task import Output
from dubito.support.frozen import Frozen

REFERRED = -1  # the answer of a case that is not accepted


def answers_of(predicted: np.ndarray, accepted: np.ndarray) -> np.ndarray:
    return np.where(accepted, predicted, REFERRED)


def are_missed(output: Output, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Accepted under another class. One positive class taken for another is no miss."""
    positive = output.numbers(output.positive)
    is_found = (answers == truth) | (np.isin(truth, positive) & np.isin(answers, positive))
    return (answers != REFERRED) & ~is_found


def percent(rate: float) -> str:
    return f"{100 * rate:.6g}%"


class Risk(Frozen, ABC):
    name: str
    limit: float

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

    def condition(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return answers != REFERRED

    def event(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return (answers != REFERRED) & (answers != truth)

    @property
    def promise(self) -> str:
        return f"at most {percent(self.limit)} of accepted cases are wrong"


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
        return self.promise_for(f"true {self.name} cases")

    def promise_for(self, cases: str) -> str:
        called = "right" if len(self.found_as) == 1 else "positive"
        return f"at least {percent(1 - self.limit)} of {cases} are called {called} or referred"
