"""What a DICOM header says of each slice in its file: where it lies, and what it shows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset

from dubito.readers import formats
from dubito.readers.dicom import documents, mosaic
from dubito.readers.dicom.header import frame_count, functional_group, read_tags, text, values

_B_VALUES = (0x00189087, 0x0019100C, 0x00431039, 0x20011003)  # standard, Siemens, GE, Philips
_TAGS = (
    *("SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID", "InstanceNumber"),
    *("NumberOfFrames", "Rows", "Columns", "ImageOrientationPatient", "ImagePositionPatient"),
    *("PixelSpacing", "SpacingBetweenSlices", "SliceThickness", "EchoNumbers", "EchoTime"),
    *("TemporalPositionIdentifier", "AcquisitionNumber", "TriggerTime"),
    *("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"),
    *(*_B_VALUES, 0x00430010, 0x20010010, *mosaic.TAGS, *documents.TAGS),
)


class Slice(NamedTuple):
    file: int  # among those that are read together
    frame: int
    tile: int | None  # of a mosaic
    size: tuple[int, int]  # rows and columns
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    spacing: tuple[float, ...]  # between rows and between columns, if stated
    thickness: float  # 0 if not stated
    contrast: tuple  # what sets it apart from an echo or a b-value at the same position
    time: tuple[float, ...]
    instance: tuple[float, str]  # its number, then its UID, so that no order depends on a name
    reference: str

    @property
    def is_placed(self) -> bool:
        return len(self.orientation) == 6 and len(self.position) == 3 and bool(self.normal.any())

    @property
    def place(self) -> tuple:
        return self.size, *np.round([*self.orientation, *self.position], 1)

    @property
    def normal(self) -> np.ndarray:
        a, b, c, d, e, f = self.orientation  # np.cross takes longer than reading the header's value
        return np.array([b * f - c * e, c * d - a * f, a * e - b * d])


def read_header(file: BinaryIO) -> Dataset:
    """All that `slices_of` and `documents` need."""
    return read_tags(file, *_TAGS)


def slices_of(header: Dataset, file: int) -> list[Slice]:
    formats.check_frames(count := frame_count(header))
    if "PerFrameFunctionalGroupsSequence" in header:
        return [_slice(header, file, frame) for frame in range(count)]
    first = _slice(header, file, 0)
    if count > 1:  # any position is the first frame's alone
        return [first._replace(frame=frame, position=()) for frame in range(count)]
    return list(_tiles(header, first)) if mosaic.is_mosaic(header) else [first]


def _slice(header: Dataset, file: int, frame: int) -> Slice:
    def group(name: str) -> Dataset:
        return functional_group(header, f"{name}Sequence", frame)

    measures, kind, diffusion = map(group, ("PixelMeasures", "MRImageFrameType", "MRDiffusion"))
    spacing = _numbers(measures, "PixelSpacing")
    return Slice(
        file,
        frame,
        None,
        (header.get("Rows") or 0, header.get("Columns") or 0),
        _numbers(group("PlaneOrientation"), "ImageOrientationPatient"),
        _numbers(group("PlanePosition"), "ImagePositionPatient"),
        spacing if len(spacing) == 2 and min(spacing) > 0 else (),
        abs(_first(measures, "SpacingBetweenSlices", "SliceThickness")),
        (
            _first(header, "EchoNumbers"),
            _first(group("MREcho"), "EffectiveEchoTime", "EchoTime"),
            _first(diffusion, *_B_VALUES),
            text(kind, "FrameType") or text(header, "ImageType"),
            text(kind, "ComplexImageComponent"),
        ),
        (
            _first(group("FrameContent"), "TemporalPositionIndex", "TemporalPositionIdentifier"),
            _first(header, "AcquisitionNumber"),
            _first(
                group("CardiacSynchronization"), "NominalCardiacTriggerDelayTime", "TriggerTime"
            ),
        ),
        (_first(header, "InstanceNumber"), text(header, "SOPInstanceUID")),
        text(header, "FrameOfReferenceUID"),
    )


def _tiles(header: Dataset, whole: Slice) -> Iterator[Slice]:
    count, across, normal = mosaic.layout(header)
    size = whole.size[0] // across, whole.size[1] // across
    for index in range(count):
        position = whole.position
        if whole.is_placed:
            # The stated position is that of one large slice, with the same centre as the first.
            inset = np.subtract(whole.size, size) / 2 * (whole.spacing or 1)
            corner = position + inset[::-1] @ np.reshape(whole.orientation, (2, 3))
            step = (whole.normal if normal is None else normal) * (whole.thickness or 1)
            position = tuple(corner + index * step)
        spacing = whole.spacing if whole.thickness else ()
        yield whole._replace(tile=index, size=size, position=position, spacing=spacing)


def _numbers(header: Dataset, name: str | int) -> tuple[float, ...]:
    """An attribute's values, or none if any is not a finite number."""
    with suppress(ValueError, TypeError):
        if np.isfinite(numbers := tuple(map(float, values(header, name)))).all():
            return numbers
    return ()


def _first(header: Dataset, *names: str | int) -> float:
    return next((number for name in names for number in _numbers(header, name) if number), 0.0)
