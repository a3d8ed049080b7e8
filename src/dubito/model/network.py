"""What a model asks of its network. `Predictor` answers in PyTorch, and `Graph` in ONNX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.encoders.cache import FeatureCache

if TYPE_CHECKING:
    from torch import Tensor

    from dubito.encoders.features import Features
    from dubito.uncertainty.samples import Samples

Result = TypeVar("Result")
Transform = Callable[["Tensor", Sequence[int]], "Tensor"]  # from CPU pixels, and each one's case
Corrections = Sequence[Any]  # a site's correction of each output, or None where it has none


@dataclass(frozen=True)
class Inputs:
    """Some whole cases, as they were read."""

    rows: range  # their places among all the cases
    pixels: np.ndarray  # (parts, 3, size, size), case after case
    sizes: list[int]  # how many parts each case has
    covariates: np.ndarray  # (cases, width), as `Task.coded` gives them
    sites: Sequence[str | None]

    @property
    def owners(self) -> list[int]:
        """The row of each part's case."""
        return np.repeat(self.rows, self.sizes).tolist()


@dataclass(frozen=True)
class RunOptions:
    batch_size: int  # parts at a time
    transform: Transform | None = None
    cache: FeatureCache | None = None
    keeps_features: bool = False


class Scores(Protocol):
    """What a network makes of N cases, for one output."""

    @property
    def samples(self) -> "Samples": ...

    @property
    def deciding(self) -> Any:
        """(N,) the place of each case's deciding part, or None unless the worst part decides."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self: ...

    def __getitem__(self, cases: np.ndarray) -> Self: ...

    def called(self, predicted: np.ndarray) -> Self:
        """With the predictions that an operating point gives."""

    def without(self, mask: np.ndarray) -> Self: ...

    def evidence(self) -> Evidence: ...

    def uncertainty(self) -> dict[str, np.ndarray]:
        """The measures that it has, by their columns' names: (N,), or by class (N, C)."""

    def members(self) -> np.ndarray:
        """Each member's probabilities (N, K, C)."""


class Network(Protocol):
    @property
    def size(self) -> int:
        """Of the images that it takes, in pixels a side."""

    @property
    def qualities(self) -> tuple[str, ...]: ...

    @property
    def batch_size(self) -> int: ...

    def spread(self, work: Callable[[int], Result], jobs: Sequence[int]) -> Iterator[Result]:
        """Map `work` over `jobs`, in order, on as many threads and processes as suit it."""

    def run(
        self, inputs: Inputs, options: RunOptions
    ) -> tuple[Sequence[Scores], Sequence["Features"]]:
        """For each output, the cases' scores and, if they are to be kept, their features."""

    def site_heads(self, site: str | None) -> Corrections: ...

    def with_site_heads(self, heads: Mapping[str | None, Corrections]) -> "Network":
        """With these sites' corrections, and no others."""
