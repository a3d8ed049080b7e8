"""Which pixels of a mask are marked, whatever its labels, colours and background."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from dubito.readers import raster
from dubito.readers.images import decode
from dubito.readers.intensity import PER_FILE, as_float
from dubito.readers.sources import ImageSource, opened
from dubito.readers.volumes.arrays import Picture
from dubito.readers.volumes.geometry import AS_STORED
from dubito.readers.volumes.volume import PlainVolume, Volume

_FAINT = 1 / 8  # of full strength: JPEG's ringing, a blurred edge or a low probability
_LEAST_BLACK_EDGE = 0.1
_FEW_LABELS = 8


def marked_planes(mask: Volume) -> Iterator[np.ndarray]:
    """A boolean array for each plane, as it is stored."""
    everything = range(mask.shape[0])
    if isinstance(mask, PlainVolume):
        return ((np.atleast_3d(plane) > _FAINT).max(-1) for plane in mask.planes(everything))
    if isinstance(mask, Picture):
        opacity = _opacity(mask.source)
        colours = _colours(decode(mask.source) if opacity is None else opacity)
        return iter([_drawn(np.abs(colours - _background(colours)))])
    mask.orientation = AS_STORED
    return (_drawn(_colours(frame)) for frame in mask.frames(everything, PER_FILE))


def _colours(pixels: np.ndarray) -> np.ndarray:
    return np.atleast_3d(as_float(pixels))


def _opacity(source: ImageSource) -> np.ndarray | None:
    """The alpha channel, if any of the picture is wholly transparent."""
    if isinstance(source, np.ndarray | Image.Image):
        return None
    with opened(source) as (file, _):
        opacity = raster.read_opacity(file)
    return opacity if opacity is not None and not opacity.min() else None


def _drawn(differences: np.ndarray) -> np.ndarray:
    """All that differs from the background. A faint pixel counts if it is a label, not noise."""
    strength = differences.max(-1)
    strong = strength > strength.max() * _FAINT
    faint = (strength > 0) & ~strong
    return strong | faint if faint.any() and _are_labels(strength, faint) else strong


def _background(colours: np.ndarray) -> np.ndarray | int:
    """The usual colour of the edge. A lesion can fill most of it, so black needs only a share."""
    edge = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    corners = colours[[0, 0, -1, -1], [0, -1, 0, -1]]
    black = colours.max() * _FAINT
    if not np.ptp(colours):  # one grey: all of the image, or none if it is black
        return 0
    if (corners.max(-1) <= black).any() or (edge.max(-1) <= black).mean() >= _LEAST_BLACK_EDGE:
        edge = edge[edge.max(-1) <= black]
        if not edge.max(-1).all():
            return 0
    kinds, counts = np.unique(edge, axis=0, return_counts=True)
    return kinds[counts.argmax()]


def _are_labels(strength: np.ndarray, faint: np.ndarray) -> bool:
    """Labels fill flat patches, or are few. Noise and blur come near full strength too."""
    levels = np.unique(strength)
    if len(levels) <= _FEW_LABELS and levels[-2] < (1 - _FAINT) * levels[-1]:
        return True
    padded = np.pad(strength, 1)
    across = (strength == padded[1:-1, :-2]) | (strength == padded[1:-1, 2:])
    down = (strength == padded[:-2, 1:-1]) | (strength == padded[2:, 1:-1])
    return bool((across & down)[faint].mean() >= 0.9)
