"""Which tiles are too uncertain or too unfamiliar to count towards their slide's score."""

import math

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.decision.familiarity import familiar, unfamiliar_threshold
from dubito.support.frozen import Frozen

USED, UNCERTAIN, UNFAMILIAR = "used", "uncertain", "unfamiliar"

_NEVER_UNCERTAIN = 0.1  # a doubt this small is kept, however easy the held-out tiles were
_FEWEST_OF_A_CLASS = 5


class TileGate(Frozen):
    max_doubt: tuple[float, ...]  # by predicted class
    unfamiliar_above: float

    def verdicts(self, tiles: Evidence) -> np.ndarray:
        """`USED`, `UNCERTAIN` or `UNFAMILIAR` for each tile."""
        sure = tiles.doubt <= np.array(self.max_doubt)[tiles.predicted]
        known = familiar(tiles, self.unfamiliar_above) & (
            tiles.bands == 0
        )  # no damage is certified
        return np.select([~known, ~sure], [UNFAMILIAR, UNCERTAIN], USED)


def fit_gate(tiles: Evidence, leave_out: float) -> TileGate:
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
    )
