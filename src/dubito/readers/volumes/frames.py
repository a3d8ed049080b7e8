"""The one reader of volumes and clips."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from dubito.readers import formats
from dubito.readers.images import as_input, decode
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.sources import ImageSource, blaming, opened
from dubito.readers.volumes.arrays import ArrayVolume, has_frames
from dubito.readers.volumes.volume import Volume, evenly
from dubito.support.errors import DubitoError, UnreadableImageError

VolumeSource = ImageSource | list[ImageSource] | tuple[ImageSource, ...]  # or a series' files


class Frames(NamedTuple):
    count: int  # type: ignore[assignment]  # in the whole volume
    indices: list[int]
    pixels: list[np.ndarray]


def read_frames(
    source: VolumeSource,
    limit: int = 32,
    *,
    size: int | None = None,
    scale: Scale = PER_FILE,
    only: Iterable[int] | None = None,
) -> Frames:
    """Up to `limit` evenly spaced frames, or `only` those named, all on one intensity scale.

    Each is as `decode` gives an image or, with a `size`, as `load_pixels` does.
    """
    with open_volume(source) as volume:
        indices = evenly(volume.count, limit) if only is None else sorted(set(only))
        if not indices or indices[0] < 0 or indices[-1] >= volume.count:
            raise DubitoError(f"Ask for at least one frame, from 0 to {volume.count - 1}.")
        frames = volume.frames(indices, scale)
        pixels = [as_input(frame, size) if size else frame for frame in frames]
    return Frames(volume.count, indices, pixels)


def is_volume(source: ImageSource) -> bool:
    """Whether this is a volume or a clip, by its header. A file that cannot be opened is not."""
    if isinstance(source, np.ndarray):
        return has_frames(source)
    with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
        if kind == "dicom":
            from dubito.readers.dicom.file import DicomFile

            return DicomFile(file).count > 1
        return kind == "nifti" or kind in formats.CLIPS
    return False


def is_series(sources: Sequence[ImageSource]) -> bool:
    """Whether these files are parallel slices of one DICOM series, by their headers."""
    with suppress(UnreadableImageError), blaming(None):
        with opened(sources[0]) as (_, kind):
            if len(sources) < 2 or kind != "dicom":
                return False
        from dubito.readers.dicom.series import is_stack
        from dubito.readers.volumes.dicom import read_slices

        return is_stack(read_slices(sources))
    return False


def in_order(sources: Sequence[ImageSource]) -> list[ImageSource]:
    """A series' files, one for each frame."""
    with blaming(sources[0]):
        from dubito.readers.volumes.dicom import Series

        return Series(sources).files


@contextmanager
def open_volume(source: VolumeSource) -> Iterator[Volume]:
    named = source[0] if isinstance(source, list | tuple) and source else source
    with blaming(named), _reader(source) as volume:
        formats.check_frames(volume.count)
        yield volume


@contextmanager
def _reader(source: VolumeSource) -> Iterator[Volume]:
    if isinstance(source, list | tuple):
        if len(source) != 1:
            from dubito.readers.volumes.dicom import Series

            yield Series(source)
            return
        source = source[0]
    if isinstance(source, np.ndarray | Image.Image):
        has_many = isinstance(source, np.ndarray) and has_frames(source)
        yield ArrayVolume(np.asarray(source)) if has_many else _Picture(source)
        return
    with opened(source) as (file, kind):
        if kind == "dicom":
            from dubito.readers.volumes.dicom import MultiFrame

            yield MultiFrame(file)
        elif kind == "nifti":
            from dubito.readers.volumes.nifti import Nifti

            yield Nifti(file)
        elif kind in formats.CLIPS:
            from dubito.readers.volumes.clips import Clip

            yield Clip(file, kind)
        else:
            yield _Picture(source)


class _Picture(Volume):
    count = 1

    def __init__(self, source: ImageSource) -> None:
        self._source = source

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        yield decode(self._source, scale)
