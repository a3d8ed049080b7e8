"""Finding copies of one picture that were compressed, resized, flipped or turned on the way.

Two X-rays of different chests share their layout, and two blank tiles share everything but their
noise. So a copy must agree in layout, and also in the signs of its fine detail.
"""

import math
from collections.abc import Iterator

import numpy as np

from dubito.data import sketches
from dubito.readers.images import grey_thumbnail

_SIDE = sketches.SIDE
_LAYOUT_SIDE = 12
_INDEX_SIDE = 4
FINGERPRINT = np.dtype(
    [
        ("index", np.float32, _INDEX_SIDE**2),
        ("colour", np.float32, 3),
        ("layout", np.uint8, _LAYOUT_SIDE**2),
        ("brighter", np.uint64, _SIDE**2 // 64),
        ("darker", np.uint64, _SIDE**2 // 64),
        ("sketch", "<u8", (sketches.VIEWS, sketches.WORDS)),
    ]
)

# In grey levels out of 255.
_FAINTEST_DETAIL = 0.5
_INDEX_RADIUS = 10
_COLOUR_TOLERANCE = 4
_LAYOUT_TOLERANCE = 8

_ORIENTATIONS = 8
_NEIGHBOURS = 5
_FEWEST_DETAILS = 150
_AGREEMENT = 0.9
_PAIRS_AT_ONCE = 8192


def fingerprint(pixels: np.ndarray) -> np.ndarray:
    """A kilobyte that stands for grey or colour pixels, as uint8 or on the scale 0..1."""
    thumbnail, to_levels = grey_thumbnail(pixels), 1 if pixels.dtype == np.uint8 else 255
    detail, layout = detail_of(thumbnail), _block_means(thumbnail[1:-1, 1:-1], _LAYOUT_SIDE)
    record = np.zeros((), FINGERPRINT)
    record["index"] = _block_means(layout, _INDEX_SIDE).ravel()
    record["colour"] = pixels.mean(axis=0, dtype=np.float32).mean(axis=0) * to_levels
    record["layout"] = layout.clip(0, 255).round().ravel()
    record["brighter"] = np.packbits(detail > _FAINTEST_DETAIL).view(np.uint64)
    record["darker"] = np.packbits(detail < -_FAINTEST_DETAIL).view(np.uint64)
    record["sketch"] = sketches.sketch(detail)
    return record


def detail_of(thumbnail: np.ndarray) -> np.ndarray:
    """How far each pixel of a `grey_thumbnail` is from the mean of its four neighbours."""
    around = thumbnail[:-2, 1:-1] + thumbnail[2:, 1:-1] + thumbnail[1:-1, :-2] + thumbnail[1:-1, 2:]
    return thumbnail[1:-1, 1:-1] - around / 4


def find_copies(prints: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of positions in `prints` that show the same picture. Each meets only its neighbours."""
    from scipy.spatial import KDTree

    detailed = np.flatnonzero(_count(prints["brighter"] | prints["darker"]) >= _FEWEST_DETAILS)
    if len(detailed) < 2:
        return
    tree = KDTree(prints["index"][detailed])
    for orientation in range(_ORIENTATIONS):
        points = _oriented(prints["index"][detailed], orientation)
        # An approximate search stays near-linear, and a copy is far nearer than anything else.
        _, nearest = tree.query(
            points, k=_NEIGHBOURS + 1, eps=10, distance_upper_bound=4 * _INDEX_RADIUS
        )
        rows, ranks = np.nonzero(nearest < len(points))
        pairs = detailed[np.stack([rows, nearest[rows, ranks]], axis=1)]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[start : start + _PAIRS_AT_ONCE]
            layouts = _oriented(prints["layout"][some[:, 0]], orientation)
            some = some[_same_layout(layouts, prints["layout"][some[:, 1]])]
            same = _same_detail(prints[some[:, 0]], prints[some[:, 1]], orientation)
            yield from map(tuple, some[same].tolist())


def _same_layout(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a.astype(np.int16) - b).max(axis=-1) <= _LAYOUT_TOLERANCE


def _same_detail(a: np.ndarray, b: np.ndarray, orientation: int) -> np.ndarray:
    brighter, darker = (_oriented_bits(a[name], orientation) for name in ("brighter", "darker"))
    alike = _count(brighter & b["brighter"]) + _count(darker & b["darker"])
    opposed = _count(brighter & b["darker"]) + _count(darker & b["brighter"])
    return (
        (alike >= _FEWEST_DETAILS)
        & (alike >= _AGREEMENT * (alike + opposed))
        & (np.abs(a["colour"] - b["colour"]).max(axis=-1) <= _COLOUR_TOLERANCE)
    )


def _oriented(rows: np.ndarray, orientation: int) -> np.ndarray:
    """Each row is a flattened square. It is turned by right angles, and from 4 up mirrored."""
    side = math.isqrt(rows.shape[-1])
    order = np.rot90(np.arange(side**2).reshape(side, side), orientation)
    return np.take(rows, (order.T if orientation >= 4 else order).ravel(), axis=-1)


def _oriented_bits(words: np.ndarray, orientation: int) -> np.ndarray:
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1)
    return np.packbits(_oriented(bits, orientation), axis=-1).view(np.uint64)


def _block_means(square: np.ndarray, side: int) -> np.ndarray:
    block = len(square) // side
    return square.reshape(side, block, side, block).sum(axis=1).sum(axis=-1) / block**2


def _count(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int32)
