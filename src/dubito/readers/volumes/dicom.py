"""The volumes in a DICOM series, a multi-frame file or a mosaic, and a segmentation's frames."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import BinaryIO

import numpy as np

from dubito.readers import formats
from dubito.readers.dicom import documents, mosaic
from dubito.readers.dicom.file import DicomFile, Frame
from dubito.readers.dicom.greyscale import (
    Contrast,
    choose_contrast,
    is_grey,
    modality_values,
    stated_window,
    visible_values,
)
from dubito.readers.dicom.rendering import render
from dubito.readers.dicom.series import arrange, grid_of_slices
from dubito.readers.dicom.slices import Slice, read_header, slices_of
from dubito.readers.intensity import Scale
from dubito.readers.sources import ImageSource, blaming, opened
from dubito.readers.volumes.geometry import forwards, standard_orientation
from dubito.readers.volumes.volume import Segmentation, Volume, evenly

Opener = Callable[[int], AbstractContextManager[DicomFile]]


def file_volumes(file: BinaryIO) -> list[Volume]:
    dicom = DicomFile(file)
    if dicom.is_video:
        from dubito.readers.volumes.clips import Clip

        return [Clip(*dicom.video())]
    slices = slices_of(dicom.header, 0)
    if documents.is_segmentation(dicom.header):
        return [_Segmentation(dicom, slices)]
    # In the file's own direction, in which a mask with no geometry lists its planes too.
    volumes = [x[::-1] if x[0].frame > x[-1].frame else x for x in arrange(slices)[0]]
    may_be_text = documents.may_be_text(dicom.header)
    return [_Slices(each, lambda _: nullcontext(dicom), may_be_text) for each in volumes]


def series_volumes(files: Sequence[ImageSource]) -> list[Volume]:
    formats.check_frames(len(files))
    slices, series, may_be_text = [], set(), True
    for index, source in enumerate(files):
        with blaming(source), opened(source) as (file, kind):
            if kind != "dicom":
                raise formats.Refusal("not DICOM, so it cannot be a slice of a series")
            slices += slices_of(header := read_header(file), index)
            series.add(header.get("SeriesInstanceUID"))
            may_be_text = may_be_text and documents.may_be_text(header)
    if len(series) > 1:
        raise formats.Refusal(f"files of {len(series)} DICOM series, which are not one volume")

    @contextmanager
    def open_file(index: int) -> Iterator[DicomFile]:
        with blaming(files[index]), opened(files[index]) as (file, _):
            yield DicomFile(file)

    return [_Slices(each, open_file, may_be_text) for each in arrange(slices)[0]]


class _Slices(Volume):
    def __init__(self, slices: Sequence[Slice], open_file: Opener, may_be_text: bool) -> None:
        self._slices, self._open, self.may_be_text = slices, open_file, may_be_text
        self.shape, self.grid = (len(slices), *slices[0].size), grid_of_slices(slices)
        self.files = [each.file for each in slices]
        if len(slices) > 1:  # one slice is a picture, which `decode` too shows as it is stored
            self.orientation = standard_orientation(self.grid, self.shape, bool(slices[0].spacing))

    def frames(self, indices: Sequence[int], scale: Scale) -> Iterator[np.ndarray]:
        contrast = cache(partial(self._contrast, scale))
        refusals: list[formats.Refusal | None] = []

        def shown(frame: Frame) -> np.ndarray:
            try:
                pixels, refusal = render(frame, contrast, cases_only=True), None
            except formats.NotACaseRefusal as error:
                pixels, refusal = render(frame, contrast, cases_only=False), error
            refusals.append(refusal and refusal.with_traceback(None))
            return pixels

        yield from self._frames(shown, indices)
        # A clip may open with a title, so it takes every frame to refuse the whole as text.
        if refusals[0] and all(refusals):
            raise refusals[0]

    def may_be_ct(self) -> bool:
        with self._open(self._slices[0].file) as dicom:
            return dicom.header.get("Modality") in ("CT", "", None)

    def ct_window(self) -> tuple[float, float] | None:
        with self._open(self._slices[0].file) as dicom:
            is_ct = dicom.header.get("Modality") == "CT"
            return stated_window(dicom.header, self._slices[0].frame) if is_ct else None

    def _contrast(self, scale: Scale) -> Contrast:
        planes = self.orientation.stored(sorted(self.probe()), self.shape)
        if self.orientation.axes[0]:
            planes = evenly(self.shape[0], len(planes))
        headers = []
        for each in (self._slices[plane] for plane in planes):
            with self._open(each.file) as dicom:
                headers.append((dicom.header, each.frame))

        def visible(frame: Frame) -> np.ndarray:
            if not is_grey(frame):
                return np.full(self.shape[1:], np.nan)
            # Other formats cannot mark padding, so a range that they share includes it.
            return visible_values(frame) if self.is_windowed else modality_values(frame)

        return choose_contrast(
            headers, self._frames(visible, self.probe()), scale, self.is_windowed
        )

    def _frames(
        self, convert: Callable[[Frame], np.ndarray], indices: Sequence[int]
    ) -> Iterator[np.ndarray]:
        def planes(places: Sequence[int]) -> Iterator[np.ndarray]:
            for file, group in groupby((self._slices[i] for i in places), lambda each: each.file):
                slices = list(group)
                with self._open(file) as dicom:
                    if slices[0].tile is not None:
                        (pixels,) = map(convert, dicom.frames([0]))
                        yield from (mosaic.tile(pixels, x.tile or 0, x.size) for x in slices)
                    else:
                        numbers, area = [x.frame for x in slices], self.shape[1] * self.shape[2]
                        yield from map(convert, forwards(dicom.frames, numbers, area))

        return self.orientation.frames(planes, self.shape, indices)


class _Segmentation(Segmentation):
    def __init__(self, dicom: DicomFile, slices: Sequence[Slice]) -> None:
        self._dicom, self.shape = dicom, (len(slices), *slices[0].size)
        self.grid = grid = grid_of_slices(slices)
        if grid:  # empty frames are left out, so the gaps may be wider than the slices
            gap = abs(grid.steps[0] @ slices[0].normal)
            step = slices[0].normal * min(slices[0].thickness or gap, gap)
            self.grid = replace(grid, steps=np.array([step, *grid.steps[1:]]))

    def planes(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        certain = self._dicom.header.get("MaximumFractionalValue") or 1
        return (frame.stored / np.float32(certain) for frame in self._dicom.frames(indices))
