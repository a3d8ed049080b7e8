"""Opening a source as its volumes or clips, whatever its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image

from dubito.readers import formats
from dubito.readers.sources import ImageSource, blaming, opened, path_of
from dubito.readers.volumes.volume import ArrayVolume, Picture, Volume, has_frames
from dubito.support.errors import UnreadableImageError

VolumeSource = ImageSource | list[ImageSource] | tuple[ImageSource, ...]  # or a series' files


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
