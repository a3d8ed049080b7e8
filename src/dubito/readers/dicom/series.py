"""Which DICOM files belong together: the slices of a volume, and the levels of a slide."""

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from dubito.readers.dicom.header import frame_count, number, read_tags, text, values
from dubito.readers.formats import Refusal

_PARALLEL = 1e-3  # in direction cosines, which scanners round


class Slice(NamedTuple):
    series: str
    frames: int
    size: tuple[int, int]
    orientation: tuple[float, ...]
    position: tuple[float, ...]
    instance: tuple[float, str]  # its number, then its UID, so that no order depends on a name
    localizer: bool


def read_slice(file: BinaryIO) -> Slice:
    header = read_tags(
        file,
        *("SeriesInstanceUID", "SOPInstanceUID", "InstanceNumber", "NumberOfFrames", "ImageType"),
        *("Rows", "Columns", "ImageOrientationPatient", "ImagePositionPatient"),
    )
    return Slice(
        text(header, "SeriesInstanceUID"),
        frame_count(header),
        (header.get("Columns") or 0, header.get("Rows") or 0),
        tuple(map(float, values(header, "ImageOrientationPatient"))),
        tuple(map(float, values(header, "ImagePositionPatient"))),
        (number(header, "InstanceNumber") or 0, text(header, "SOPInstanceUID")),
        "LOCALIZER" in text(header, "ImageType"),
    )


def order(slices: Sequence[Slice]) -> list[int]:
    """The volume's slices, by their place along its axis or else by their instance number."""
    if (series := len({each.series for each in slices})) > 1:
        raise Refusal(f"files of {series} DICOM series, which are not one volume")
    if any(each.frames > 1 for each in slices):
        raise Refusal("a series with a multi-frame file, which is a volume or clip of its own")
    kept = _without_localizers(slices)
    if len(sizes := {"{} x {}".format(*slices[index].size) for index in kept}) > 1:
        raise Refusal(f"a series whose slices differ in size ({', '.join(sorted(sizes)[:3])})")
    depths = _depths([slices[index] for index in kept]) or [0.0] * len(kept)
    places = {
        index: (depth, slices[index].instance) for index, depth in zip(kept, depths, strict=True)
    }
    return sorted(kept, key=places.__getitem__)


def is_stack(slices: Sequence[Slice]) -> bool:
    """Parallel slices of one series, unlike the views of a mammogram or a set of photographs."""
    return _depths([slices[index] for index in order(slices)]) is not None


def slide_level(file: BinaryIO) -> tuple[str, int]:
    """The slide that a file is part of, and the width of its picture of the tissue, if any."""
    header = read_tags(file, "SeriesInstanceUID", "ImageType", "TotalPixelMatrixColumns")
    tissue = "VOLUME" in values(header, "ImageType")
    return text(header, "SeriesInstanceUID"), tissue * (header.get("TotalPixelMatrixColumns") or 1)


def _without_localizers(slices: Sequence[Slice]) -> list[int]:
    """A reformatted series may open with one picture, in another plane, of where its slices lie."""
    everything = range(len(slices))
    kept = [index for index in everything if not slices[index].localizer] or list(everything)
    first, *rest = sorted(kept, key=lambda index: slices[index].instance)
    others = [slices[index] for index in rest]
    if len(others) > 2 and _depths(others) and not _depths([slices[first], others[0]]):
        return rest
    return kept


def _depths(slices: Sequence[Slice]) -> list[float] | None:
    """Millimetres along the normal to the slices, if they are parallel and say where they are."""
    if any(len(each.orientation) != 6 or len(each.position) != 3 for each in slices):
        return None
    orientations = np.array([each.orientation for each in slices])
    if np.ptp(orientations, axis=0).max() > _PARALLEL:
        return None
    normal = np.cross(*np.median(orientations, axis=0).reshape(2, 3))
    return (np.array([each.position for each in slices]) @ normal).round(3).tolist()
