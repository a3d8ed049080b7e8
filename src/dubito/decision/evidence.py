"""What a decision rests on: a few numbers per case, whichever method produced them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Evidence:
    probabilities: np.ndarray  # (N, C)
    predicted: np.ndarray  # (N,) class indices
    doubt: np.ndarray  # (N,) one minus a smooth confidence, in 0..1
    atypicality: np.ndarray  # (N,) roughly a z-score; higher is less like the training images

    def __len__(self) -> int:
        return len(self.predicted)

    def take(self, index: np.ndarray) -> Self:
        """The cases that a mask or an array of positions picks."""
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


@dataclass(frozen=True)
class LabelledEvidence:
    evidence: Evidence
    labels: np.ndarray  # (N,) class indices
    units: np.ndarray  # (N,) integers; cases that are not independent, as one patient's, share one

    @classmethod
    def empty(cls, classes: int) -> Self:
        scores, indices = np.zeros(0), np.zeros(0, np.int64)
        return cls(Evidence(np.zeros((0, classes)), indices, scores, scores), indices, indices)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray) -> Self:
        """The cases that a mask or an array of positions picks."""
        return type(self)(self.evidence.take(index), self.labels[index], self.units[index])

    def one_per_unit(self, seed: int) -> Self:
        """One case of each unit, drawn blind to its content: an independent sample."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        _, first = np.unique(self.units[shuffled], return_index=True)
        return self.take(np.sort(shuffled[first]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {**vars(self.evidence), "labels": self.labels, "units": self.units}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        evidence = Evidence(*(arrays[field.name] for field in fields(Evidence)))
        return cls(evidence, arrays["labels"], arrays["units"])
