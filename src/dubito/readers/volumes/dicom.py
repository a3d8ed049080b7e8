"""A multi-frame DICOM file, or a series of files, as a volume."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from dubito.readers import formats
from dubito.readers.dicom import series
from dubito.readers.dicom.file import DicomFile, Frame
from dubito.readers.dicom.greyscale import Contrast, choose_contrast, is_grey
from dubito.readers.dicom.rendering import render
from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource, blaming, opened
from dubito.readers.volumes.volume import Volume

if TYPE_CHECKING:  # `dubito.readers.dicom` must be the first to import it
    from pydicom import Dataset


class _DicomVolume(Volume):
    @abstractmethod
    def _header(self, index: int) -> tuple["Dataset", int]:
        """The header that describes a frame, and the frame's number in it."""

    @abstractmethod
    def _stored(self, indices: Sequence[int]) -> Iterator[Frame]: ...

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        @cache
        def contrast() -> Contrast:
            probed = filter(is_grey, self._stored(self.probe()))
            return choose_contrast([self._header(index) for index in self.probe()], probed, scale)

        # A clip may open with a title, so it takes every frame to refuse the whole as text.
        refusals = []
        for frame in self._stored(indices):
            try:
                yield render(frame, contrast, cases_only=True)
            except formats.NotACaseRefusal as refusal:
                refusals.append(refusal)
                yield render(frame, contrast, cases_only=False)
        if len(refusals) == len(indices):
            raise refusals[0]


class MultiFrame(_DicomVolume):
    def __init__(self, file: BinaryIO) -> None:
        self._dicom = DicomFile(file)
        self.count = self._dicom.count

    def _header(self, index: int) -> tuple["Dataset", int]:
        return self._dicom.header, index

    def _stored(self, indices: Sequence[int]) -> Iterator[Frame]:
        return self._dicom.frames(indices)


class Series(_DicomVolume):
    def __init__(self, files: Sequence[ImageSource]) -> None:
        self.files = [files[index] for index in series.order(read_slices(files))]
        self.count = len(self.files)

    def _header(self, index: int) -> tuple["Dataset", int]:
        with blaming(self.files[index]), opened(self.files[index]) as (file, _):
            return DicomFile(file).header, 0

    def _stored(self, indices: Sequence[int]) -> Iterator[Frame]:
        for index in indices:
            with blaming(self.files[index]), opened(self.files[index]) as (file, _):
                (frame,) = DicomFile(file).frames([0])
            yield frame


def read_slices(files: Sequence[ImageSource]) -> list[series.Slice]:
    formats.check_frames(len(files))
    slices = []
    for source in files:
        with blaming(source), opened(source) as (file, kind):
            if kind != "dicom":
                raise formats.Refusal("not DICOM, so it cannot be a slice of a series")
            slices.append(series.read_slice(file))
    return slices
