"""The 64 bytes by which a model knows a training image again, re-saved, resized or flipped.

Each bit is the sign of a random sum over the image's fine detail, so two images differ in about as
many bits as there are degrees between them, out of 180 (Charikar 2002). Saved models hold these
bits: a change to anything here would blind them.
"""

import functools
import hashlib

import numpy as np

SIDE = 48
WORDS = 8  # of 64 bits
VIEWS = 4  # a half turn inverts every bit, so these stand for all eight flips and right angles

_BITS = 64 * WORDS
_MOST_DIFFERENT = 112
_MOST_DIFFERENT_IN_A_WORD = 23
_SHARE_OF_THE_GAP = 0.53  # between an image and its neighbour
_NEIGHBOUR = 2  # the second, since the nearest may be a copy
_SAMPLED = 100
_FAINTEST_DETAIL = 0.3  # grey levels out of 255
_LEAST_DETAIL = 0.05
_PAIRS_AT_ONCE = 1 << 20


def sketch(detail: np.ndarray) -> np.ndarray:
    """(VIEWS, WORDS) for an image's (SIDE, SIDE) fine detail. All zero if it is almost blank."""
    smooth = _blurred(detail, 0.7)
    even = smooth / (np.sqrt(_blurred(smooth**2, 2)) + _FAINTEST_DETAIL)  # so no edge dominates
    # What a half turn leaves alone, such as the rim of a fundus photograph, is the camera's.
    odd = even - even[::-1, ::-1]
    if np.abs(odd).mean() < _LEAST_DETAIL:
        return np.zeros((VIEWS, WORDS), np.uint64)
    views = np.stack([view[: SIDE // 2].ravel() for view in (odd, odd.T, odd[::-1], odd.T[::-1])])
    return np.packbits(views.astype(np.float32) @ _directions() > 0, axis=-1).view("<u8")


def are_known(sketches: np.ndarray, known: np.ndarray, reach: float) -> np.ndarray:
    """Which `sketches` (N, VIEWS, WORDS) are within `reach` bits of any in `known` (M, WORDS)."""
    views, found = sketches.reshape(-1, WORDS), np.zeros(len(sketches), bool)
    first_words, step = np.ascontiguousarray(known[:, :1]), _PAIRS_AT_ONCE // (len(known) + 1) + 1
    for start in range(0, len(views), step):
        some = views[start : start + step]
        # The first word rules out nearly every pair.
        near = _distance(some[:, None, :1], first_words) <= _MOST_DIFFERENT_IN_A_WORD
        rows, columns = np.divmod(np.flatnonzero(near), max(len(known), 1))
        found[(start + rows[_distance(some[rows], known[columns]) <= reach]) // VIEWS] = True
    return found


def reach_among(known: np.ndarray) -> float:
    """How many bits a copy may differ by: fewer where even different images are much alike."""
    if len(known) <= _NEIGHBOUR:
        return _MOST_DIFFERENT
    sample = known[:: len(known) // _SAMPLED + 1]
    nearest = [np.partition(_distance(one, known), _NEIGHBOUR)[_NEIGHBOUR] for one in sample]
    return min(_SHARE_OF_THE_GAP * float(np.median(nearest)), _MOST_DIFFERENT)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Sketches are saved as signed numbers, whose bits NumPy would count without the sign.
    differing = np.bitwise_count((a ^ b).view(np.uint64)).sum(axis=-1, dtype=np.int16)
    return np.minimum(differing, 64 * a.shape[-1] - differing)


def _blurred(square: np.ndarray, width: float) -> np.ndarray:
    return _blur(width) @ square @ _blur(width).T


@functools.cache
def _blur(width: float) -> np.ndarray:
    places = np.arange(SIDE)
    weights = np.exp(-(((places[:, None] - places) / width) ** 2) / 2)
    weights[weights < 1e-30] = 0  # subnormal numbers would make the products slow
    return weights / weights.sum(axis=1, keepdims=True)


@functools.cache
def _directions() -> np.ndarray:
    """Drawn from a hash, because NumPy's generators may change from one version to the next."""
    drawn = hashlib.shake_256(b"dubito sketch 1").digest(SIDE**2 // 2 * _BITS // 8)
    bits = np.unpackbits(np.frombuffer(drawn, np.uint8)).reshape(-1, _BITS)
    return 2 * bits.astype(np.float32) - 1
