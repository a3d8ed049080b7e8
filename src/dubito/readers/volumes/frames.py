"""The one reader of volumes and clips."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from dubito.readers import formats
from dubito.readers.images import as_input
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.sources import ImageSource, blaming, opened, path_of
from dubito.readers.volumes.arrays import ArrayVolume, Picture, has_frames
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
    """Up to `limit` evenly spaced frames of the first volume, or `only` those named.

    Each is as `decode` gives an image or, with a `size`, as `load_pixels` does.
    """
    with open_volumes(source) as (volume, *_):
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

            return DicomFile(file).has_frames
        return kind in formats.VOLUMES or kind in formats.CLIPS
    return False


@contextmanager
def open_volumes(source: VolumeSource) -> Iterator[Sequence[Volume]]:
    """One for each of a source's echoes, phases or b-values. Most sources have one in all."""
    files = source if isinstance(source, list | tuple) else [source]
    with blaming(files[0] if files else None), _volumes(files) as volumes:
        for volume in volumes:
            formats.check_frames(volume.count)
        yield volumes


@contextmanager
def _volumes(files: Sequence[ImageSource]) -> Iterator[Sequence[Volume]]:
    if len(files) != 1:
        from dubito.readers.volumes.dicom import series_volumes

        yield series_volumes(files)
        return
    (source,) = files
    if isinstance(source, np.ndarray | Image.Image):
        has_many = isinstance(source, np.ndarray) and has_frames(source)
        yield [ArrayVolume(np.asarray(source)) if has_many else Picture(source)]
        return
    with opened(source) as (file, kind):
        if kind == "dicom":
            from dubito.readers.volumes.dicom import file_volumes

            yield file_volumes(file)
        elif kind == "nifti":
            from dubito.readers.volumes.nifti import nifti_volumes

            yield nifti_volumes(file, path_of(source))
        elif kind in formats.VOLUMES:
            from dubito.readers.volumes.itk import itk_volumes

            with itk_volumes(file, path_of(source), kind) as volumes:
                yield volumes
        elif kind in formats.CLIPS:
            from dubito.readers.volumes.clips import Clip

            yield [Clip(file, kind)]
        else:
            yield [Picture(source)]
