"""Telling the length of a picture's lines from its uncompressed values.

Neighbouring pixels of a real picture are alike, so a header is wrong where another reading makes
them far more alike.
"""

import numpy as np

SMALLEST_SIDE = 32  # a smaller picture has too few pixels to judge by

_PAIRS = 4096
_CLEARLY_SMOOTHER = 0.6


def is_line_length(values: np.ndarray, line: int, stated: int) -> bool:
    """Values one line apart are neighbours, and so closer than those at other distances.

    A repeating pattern can favour a wrong length over the stated one, but not over all the others.
    """
    others = (stated, line * 5 // 4, *range(line // 4, line * 3 // 4))
    closest = difference(values, line)
    return all(closest < _CLEARLY_SMOOTHER * difference(values, lag) for lag in others)


def difference(values: np.ndarray, lag: int) -> float:
    if len(values) <= lag:
        return 0.0
    places = np.random.default_rng(0).integers(len(values) - lag, size=_PAIRS)
    return float(np.abs(values[places].astype(np.float64) - values[places + lag]).mean())
