"""What every kind of volume or clip offers, whichever library reads it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from dubito.readers import intensity
from dubito.readers.intensity import Scale

_PROBED = 64


class Volume(ABC):
    count: int

    @abstractmethod
    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        """One at a time, as `decode` gives an image, and all on one scale. `indices` ascend."""

    def probe(self) -> list[int]:
        """The frames that set the scale, which so does not depend on which are asked for."""
        return evenly(self.count, _PROBED)


class PlainVolume(Volume):
    """Values that come with no rule for showing them."""

    @abstractmethod
    def values(self, indices: Sequence[int]) -> Iterator[np.ndarray]: ...

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        ends = None
        for values in self.values(indices):
            if values.dtype == np.uint8 or scale.white or (scale.window and values.ndim == 2):
                yield scale.apply(values)
            else:
                intensity.check_finite(values)
                ends = ends or self._ends()
                yield intensity.stretch(values, *ends)

    def _ends(self) -> tuple[float, float]:
        finite = (values[np.isfinite(values)] for values in self.values(self.probe()))
        low, high = intensity.extremes(finite)
        return (0, 1) if intensity.are_fractions(low, high) else (low, high)


def evenly(count: int, limit: int) -> list[int]:
    """The middle frame of each of `limit` equal stretches, or every frame if there are no more."""
    taken = min(count, limit)
    return [(2 * stretch + 1) * count // (2 * taken) for stretch in range(taken)]
