"""What a decision rests on: a few numbers per case, whichever method produced them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import numpy as np

# A threshold is often some case's own score. Times this, it stays above that score and its ties,
# however a batch or a processor rounds them.
PAST_ROUNDING = 1 + 1e-4
TINY = 1e-30  # so that classes whose probabilities are all 0 share the doubt equally


@dataclass(frozen=True)
class Evidence:
    probabilities: np.ndarray  # (N, C)
    predicted: np.ndarray  # (N,) class indices
    doubt: np.ndarray  # (N,) one minus a smooth confidence, in 0..1; NaN where a proof failed
    atypicality: np.ndarray  # (N,) roughly a z-score; higher is less like the training images
    bands: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # (N,) of quality

    def __post_init__(self) -> None:
        if len(self.bands) != len(self):  # where quality is not graded, all are in the first
            object.__setattr__(self, "bands", np.zeros(len(self), np.int64))

    def __len__(self) -> int:
        return len(self.predicted)

    def take(self, index: np.ndarray) -> Self:
        """The cases that a mask or an array of positions picks."""
        return type(self)(*(values[index] for values in vars(self).values()))

    def doubt_for(self, classes: np.ndarray) -> np.ndarray:
        """The part of the doubt that goes to the classes in a mask, (C,) or (N, C).

        For the default method, that is their probability, less that of the predicted class.
        """
        is_other = np.arange(self.probabilities.shape[1]) != self.predicted[:, None]
        others = (self.probabilities + TINY) * is_other
        return self.doubt * (others * classes).sum(1) / others.sum(1)


@dataclass(frozen=True)
class LabelledEvidence:
    evidence: Evidence
    labels: np.ndarray  # (N,) class indices
    units: np.ndarray  # (N,) integers; cases that are not independent, as one patient's, share one
    simulated: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # (N,) damaged copies
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # (N,) places of cases

    def __post_init__(self) -> None:
        if len(self.simulated) != len(self):
            object.__setattr__(self, "simulated", np.zeros(len(self), bool))
        if len(self.rows) != len(self):
            object.__setattr__(self, "rows", np.arange(len(self)))

    @classmethod
    def empty(cls, classes: int) -> Self:
        scores, indices = np.zeros(0), np.zeros(0, np.int64)
        return cls(Evidence(np.zeros((0, classes)), indices, scores, scores), indices, indices)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray) -> Self:
        """The cases that a mask or an array of positions picks."""
        evidence, *others = vars(self).values()
        return type(self)(evidence.take(index), *(values[index] for values in others))

    @property
    def one_hot(self) -> np.ndarray:
        """(N, C) whether each class is the true one."""
        return self.labels[:, None] == np.arange(self.evidence.probabilities.shape[1])

    def in_band(self, band: int) -> Self:
        """The first band is certified on real images alone."""
        return self.take(self.evidence.bands == band) if band else self.real_in([0])

    def real_in(self, bands: Sequence[int]) -> Self:
        return self.take(np.isin(self.evidence.bands, bands) & ~self.simulated)

    @classmethod
    def concatenate(cls, parts: Sequence["LabelledEvidence"]) -> Self:
        arrays = [part.to_arrays() for part in parts]
        return cls.from_arrays({key: np.concatenate([x[key] for x in arrays]) for key in arrays[0]})

    def one_per_unit(self, seed: int) -> Self:
        """One case of each unit, drawn blind to its content: an independent sample."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        _, first = np.unique(self.units[shuffled], return_index=True)
        return self.take(np.sort(shuffled[first]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = vars(self.evidence) | {k: x for k, x in vars(self).items() if k != "evidence"}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Format 1 has no `bands` or `simulated`, and only format 3 has `rows`."""
        evidence = Evidence(*(arrays[x.name] for x in fields(Evidence) if x.name in arrays))
        return cls(evidence, *(arrays[x.name] for x in fields(cls)[1:] if x.name in arrays))


class HeldOut(NamedTuple):
    """What one policy rests on. With it, new targets can be certified without the images."""

    tune: LabelledEvidence
    calibration: LabelledEvidence
