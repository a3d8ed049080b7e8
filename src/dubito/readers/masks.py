"""Which pixels of a mask are marked, whatever its labels, colours and background."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from dubito.readers import raster
from dubito.readers.images import decode
from dubito.readers.intensity import PER_FILE, as_float
from dubito.readers.sources import ImageSource, opened
from dubito.readers.volumes.geometry import AS_STORED
from dubito.readers.volumes.volume import Picture, PlainVolume, Volume

_FAINT = 1 / 8  # of full strength: JPEG's ringing, a blurred edge or a low probability
_LEAST_BLACK_EDGE = 0.1
_FEW_LABELS = 8


def foreground(masks: Sequence[Volume]) -> Sequence[Volume]:
    """Without the first of one-hot channels, where that marks whatever the others do not."""
    if len(masks) == 1:
        return masks
    first, *others = (next(marked_planes(mask)) for mask in masks)
    is_background = first.any() and np.array_equal(first, ~np.any(others, axis=0))
    return masks[1:] if is_background else masks


def marked_planes(mask: Volume) -> Iterator[np.ndarray]:
    """A boolean array for each plane, as it is stored."""
    everything = range(mask.shape[0])
    if isinstance(mask, PlainVolume):
        return ((np.atleast_3d(plane) > _FAINT).max(-1) for plane in mask.planes(everything))
    if isinstance(mask, Picture):
        return iter([_of_picture(mask.source)])
    mask.orientation = AS_STORED
    is_video = not mask.files
    return (_drawn(_colours(frame), is_video) for frame in mask.frames(everything, PER_FILE))


def _of_picture(source: ImageSource) -> np.ndarray:
    """If any of it is wholly transparent, its opacity is the mask."""
    is_jpeg, opacity = False, None
    if not isinstance(source, np.ndarray | Image.Image):
        with opened(source) as (file, _):
            is_jpeg, opacity = file.read(2) == b"\xff\xd8", raster.read_opacity(file)
    colours = _colours(decode(source) if opacity is None or opacity.min() else opacity)
    return _drawn(np.abs(colours - _background(colours)), is_jpeg)


def _colours(pixels: np.ndarray) -> np.ndarray:
    return np.atleast_3d(as_float(pixels))


def _drawn(differences: np.ndarray, is_lossy: bool) -> np.ndarray:
    """All that differs from the background. A faint pixel counts if it is a label, not noise."""
    strength = differences.max(-1)
    strong = strength > strength.max() * _FAINT
    faint = (strength > 0) & ~strong
    if is_lossy or not faint.any() or not _are_labels(strength, faint):
        return strong
    return strong | faint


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
