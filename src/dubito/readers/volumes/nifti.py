"""NIfTI volumes, sliced and turned as a radiologist's viewer shows the same scan in DICOM."""

import gzip
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from dubito.readers import formats
from dubito.readers.volumes.volume import PlainVolume

with formats.importing("nibabel", "pip install '.[volumes]'"):
    import nibabel
    from nibabel.orientations import aff2axcodes

MAX_VOXELS = 2_000_000_000
_THICKER = 1.5  # how much further apart slices are than pixels, where the scan had a plane
# Towards which side of the patient the frames, rows and columns run, in each plane.
_VIEWS = {"axial": "SPL", "coronal": "PIL", "sagittal": "RIP"}
_OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))


class Nifti(PlainVolume):
    def __init__(self, file: BinaryIO) -> None:
        packed = file.read(2) == formats.GZIP
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file) if packed else file
        version = nibabel.Nifti2Image if stream.read(7)[4:] == b"n+2" else nibabel.Nifti1Image
        stream.seek(0)
        image = version.from_stream(stream)  # type: ignore[arg-type]
        self._shape = _three_axes(image.shape)
        self._data = image.dataobj.reshape(self._shape)  # type: ignore[attr-defined]
        self._axes, self._reversed = _view(image, self._shape)
        self.count, rows, columns = (self._shape[axis] for axis in self._axes)
        formats.check_size(columns, rows)
        if self.count * rows * columns > MAX_VOXELS:
            raise formats.Refusal(f"too large: over the limit of {MAX_VOXELS:,} voxels; crop it")

    def values(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        across, down, along = self._axes
        places = [self.count - 1 - i for i in indices] if self._reversed[0] else list(indices)
        # The file is read once and forwards, since gzip can go back only by starting again.
        if across == 2:
            planes = {place: self._plane(place) for place in sorted(places)}
            self._plane(self.count - 1)  # which a truncated file lacks
            slices = [planes[place] for place in places]
        else:
            lines = [self._plane(k).take(places, across) for k in range(self._shape[2])]
            slices = list(np.moveaxis(np.stack(lines, axis=2), across, 0))
        for values in slices:
            turned = values if down < along else values.swapaxes(0, 1)
            yield np.flip(turned, tuple(np.flatnonzero(self._reversed[1:])))

    def _plane(self, index: int) -> np.ndarray:
        plane = self._data[:, :, index]
        if plane.dtype.kind == "c":
            raise formats.Refusal("a volume of complex numbers; save its magnitude")
        return structured_to_unstructured(plane)[..., :3] if plane.dtype.names else plane


def _three_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A single slice that changes over time is a clip."""
    further = [length for length in shape[2:] if length != 1]
    if len(further) > 1:
        size = " x ".join(map(str, shape))
        raise formats.Refusal(f"several volumes in one file ({size}); save the one to classify")
    return (*shape[:2], *(further or [1]))


def _view(image: "nibabel.Nifti1Image", shape: tuple[int, ...]) -> tuple[list[int], list[bool]]:
    """Which stored axes the frames, rows and columns run along, and which of them backwards."""
    codes = aff2axcodes(image.affine)
    placed = image.header["sform_code"] or image.header["qform_code"]
    if not placed or None in codes or image.shape[:3] != shape:
        return [2, 1, 0], [False] * 3
    spacing = np.where(np.array(shape) == 1, np.inf, np.linalg.norm(image.affine[:3, :3], axis=0))
    view = _VIEWS["axial"]
    if spacing.max() > _THICKER * np.median(spacing):
        thick = codes[spacing.argmax()]
        view = next(each for each in _VIEWS.values() if each[0] in (thick, _OPPOSITE[thick]))
    axes = [codes.index(side if side in codes else _OPPOSITE[side]) for side in view]
    return axes, [side not in codes for side in view]
