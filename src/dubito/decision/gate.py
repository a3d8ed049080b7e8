"""Which tiles are too blurred, uncertain or unfamiliar to count towards their slide's score."""

import math

import numpy as np

from dubito.decision.evidence import PAST_ROUNDING, Evidence
from dubito.decision.familiarity import familiar, unfamiliar_threshold
from dubito.support.frozen import Frozen

USED, UNCERTAIN, UNFAMILIAR, BLURRED = "used", "uncertain", "unfamiliar", "blurred"

_NEVER_UNCERTAIN = 0.1  # a doubt this small is kept, however easy the held-out tiles were
_FEWEST_OF_A_CLASS = 5
_BLUR_DEVIATIONS = 2.5  # robust ones, below the median sharpness
_LEAST_BLUR = math.log(2)  # so that among even tiles, only half the usual detail counts


class TileGate(Frozen):
    max_doubt: tuple[float, ...]  # by predicted class
    unfamiliar_above: float
    blurred_below: float | None = None  # a `sharpness`

    def verdicts(self, tiles: Evidence, sharpness: np.ndarray | None = None) -> np.ndarray:
        """`USED`, `UNCERTAIN`, `UNFAMILIAR` or `BLURRED` for each tile."""
        sure = tiles.doubt <= np.array(self.max_doubt)[tiles.predicted] * PAST_ROUNDING
        undamaged = tiles.bands == 0  # for slides, no damage is certified
        known = familiar(tiles, self.unfamiliar_above * PAST_ROUNDING) & undamaged
        blurred = np.zeros(len(tiles), bool)
        if self.blurred_below is not None and sharpness is not None:
            blurred = sharpness < self.blurred_below
        return np.select([blurred, ~known, ~sure], [BLURRED, UNFAMILIAR, UNCERTAIN], USED)


def blur_threshold(sharpness: np.ndarray) -> float:
    """From the median and its deviation, which some blurred training tiles do not move."""
    median = np.median(sharpness)
    deviation = 1.4826 * np.median(np.abs(sharpness - median))
    return float(median - max(_BLUR_DEVIATIONS * deviation, _LEAST_BLUR))


def fit_gate(tiles: Evidence, leave_out: float, sharpness: np.ndarray | None = None) -> TileGate:
    """Leave out the most doubtful share of held-out tiles, within each predicted class.

    One bar for all would silence the hardest or rarest class, and so bias every slide against it.
    """

    def bar(index: int) -> float:
        doubts = tiles.doubt[tiles.predicted == index]
        if not leave_out or len(doubts) < _FEWEST_OF_A_CLASS:
            return math.inf
        return max(float(np.quantile(doubts, 1 - leave_out)), _NEVER_UNCERTAIN)

    return TileGate(
        max_doubt=tuple(map(bar, range(tiles.probabilities.shape[1]))),
        unfamiliar_above=unfamiliar_threshold(tiles.atypicality, share=0.01),
        blurred_below=None if sharpness is None else blur_threshold(sharpness),
    )
