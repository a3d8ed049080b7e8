"""Which tiles are too blurred, uncertain or unfamiliar to count towards their slide's score."""

import math

import numpy as np

from dubito.decision.evidence import PAST_ROUNDING, Evidence
from dubito.decision.familiarity import familiar, unfamiliar_threshold
from dubito.support.frozen import Frozen

USED, UNCERTAIN, UNFAMILIAR, BLURRED = "used", "uncertain", "unfamiliar", "blurred"

_NEVER_UNCERTAIN = 0.1  # a doubt this small is kept, however easy the held-out tiles were
_FEWEST_OF_A_CLASS = 5
_DEVIATIONS = 2.5  # robust ones, from the median of the training tiles
_LEAST_BLUR = math.log(2)  # so that among even tiles, only half the usual detail counts
_LEAST_OTHER_STAIN = 0.08  # in `pinkness`. H&E and DAB lie about 0.2 apart


class TileGate(Frozen):
    max_doubt: tuple[float, ...]  # by predicted class
    unfamiliar_above: float
    blurred_below: float | None = None  # a `sharpness`
    usual_pinkness: tuple[float, float] | None = None

    def verdicts(self, tiles: Evidence, sharpness: np.ndarray | None = None) -> np.ndarray:
        """`USED`, `UNCERTAIN`, `UNFAMILIAR` or `BLURRED` for each tile."""
        sure = tiles.doubt <= np.array(self.max_doubt)[tiles.predicted] * PAST_ROUNDING
        undamaged = tiles.bands == 0  # for slides, no damage is certified
        known = familiar(tiles, self.unfamiliar_above * PAST_ROUNDING) & undamaged
        blurred = np.zeros(len(tiles), bool)
        if self.blurred_below is not None and sharpness is not None:
            blurred = sharpness < self.blurred_below
        return np.select([blurred, ~known, ~sure], [BLURRED, UNFAMILIAR, UNCERTAIN], USED)

    def is_other_stain(self, pinkness: np.ndarray) -> bool:
        """Whether a slide whose tiles have these colours is stained unlike the training slides."""
        low, high = self.usual_pinkness or (-math.inf, math.inf)
        return not low <= np.median(pinkness) <= high


def _usual_range(values: np.ndarray, least_reach: float) -> tuple[float, float]:
    """From the median and its deviation, which some odd training tiles do not move."""
    median = float(np.median(values))
    deviation = 1.4826 * float(np.median(np.abs(values - median)))
    reach = max(_DEVIATIONS * deviation, least_reach)
    return median - reach, median + reach


def fit_gate(
    tiles: Evidence,
    leave_out: float,
    sharpness: np.ndarray | None = None,
    pinkness: np.ndarray | None = None,
) -> TileGate:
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
        blurred_below=None if sharpness is None else _usual_range(sharpness, _LEAST_BLUR)[0],
        usual_pinkness=None if pinkness is None else _usual_range(pinkness, _LEAST_OTHER_STAIN),
    )
