"""The window with which a model reads volumes, whichever format they come in.

DICOM states a window and NIfTI has none, so one scan would otherwise give two sets of pixels.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from pydantic import FiniteFloat

from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource
from dubito.readers.volumes.frames import open_volumes
from dubito.readers.volumes.volume import Volume, evenly
from dubito.support.errors import UnreadableImageError
from dubito.support.frozen import PositiveFinite

# A centre and width for CT, or each volume's range, or whatever window each file states.
Window = tuple[FiniteFloat, PositiveFinite] | Literal["range", "stated"]

_EXAMINED = 16
_MOST = 0.75


def shared_window(files: Sequence[ImageSource]) -> Window:
    """The window that spans those of most training files, if most are CT. A few are examined.

    Only CT's values mean the same in every scan, so only its window holds for another.
    """
    found = []
    for index in evenly(len(files), _EXAMINED):
        with suppress(UnreadableImageError), open_volumes(files[index]) as (volume, *_):
            if volume.grid or volume.count > 1:
                found.append(volume.ct_window())
    windows = [window for window in found if window]
    if not windows or len(windows) < _MOST * len(found):
        return "range"
    centres, widths = np.transpose(windows)
    low = np.quantile(centres - widths / 2, 1 - _MOST, method="lower")
    high = np.quantile(centres + widths / 2, _MOST, method="higher")
    return float(low + high) / 2, float(high - low)


def scale_for(volume: Volume, scale: Scale, window: Window) -> Scale:
    """A user's own window comes first. Single images and clips without a position keep theirs."""
    is_picture = volume.count == 1 or (volume.files and not volume.grid)
    if window == "stated" or scale.window or is_picture:
        return scale
    volume.is_windowed = False
    if window == "range" or not volume.may_be_ct():
        return scale
    return scale.model_copy(update={"window": window})
