"""The window with which a model reads volumes, whichever format they come in.

DICOM states a window and NIfTI has none, so one scan would otherwise give two sets of pixels.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource
from dubito.readers.volumes.frames import open_volumes
from dubito.readers.volumes.volume import PlainVolume, UsualWindow, Volume, evenly
from dubito.support.errors import UnreadableImageError

_EXAMINED = 16
_USUAL_SHARE = 0.75


def usual_window(files: Sequence[ImageSource]) -> UsualWindow:
    """How most of these training files are read, judged by a few. None if they differ."""
    found: Counter[UsualWindow] = Counter()
    for index in evenly(len(files), _EXAMINED):
        with suppress(UnreadableImageError), open_volumes(files[index]) as (volume, *_):
            found[volume.usual_window()] += 1
    return next((x for x, count in found.items() if count >= _USUAL_SHARE * found.total()), None)


def scale_for(volume: Volume, scale: Scale, usual: UsualWindow) -> Scale:
    """It leaves a model's own window, single images and clips without a position as they are."""
    if not usual or scale.window or volume.count == 1:
        return scale
    if usual == "range":
        volume.is_windowed = volume.grid is None
    elif isinstance(volume, PlainVolume):
        return scale.model_copy(update={"window": usual})
    return scale
