"""Resampling a mask onto its scan by their positions, a plane of the mask at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from dubito.readers.volumes.geometry import Grid, simple_itk

Shadows = list[np.ndarray]  # for each stored axis, whether anything is marked at each index

# In voxels. A centre on the border of two of the mask's then falls in the same one in any format.
_NUDGE = np.array([0.011, 0.007, 0.013])


class MisplacedError(Exception):
    """Why a mask cannot be put on its scan."""


def place(planes: Iterable[np.ndarray], mask: Grid, scan: Grid, shape: Sequence[int]) -> Shadows:
    """The scan's voxels whose centres are marked or, if there are none, those that are touched."""
    if mask.reference and scan.reference and mask.reference != scan.reference:
        raise MisplacedError("its mask was drawn on another scan: their frames of reference differ")
    inside, touched = ([np.zeros(length, bool) for length in shape] for _ in range(2))
    to_scan = np.linalg.inv(scan.steps)
    steps = mask.steps @ to_scan
    nudge = _NUDGE * np.linalg.norm(scan.steps, axis=1).min() @ to_scan
    in_time = scan.is_clip and len(mask.origins) == shape[0]  # frame goes with frame
    centres = []
    for index, plane in enumerate(planes):
        if not plane.any():
            continue
        marked, corner = _trimmed(plane)
        origin = mask.origins[0 if in_time else index] + corner @ mask.steps
        centres.append(origin + (np.array(marked.shape) - 1) / 2 @ mask.steps)
        outer = np.array(list(product(*((-0.5, length - 0.5) for length in marked.shape)))) @ steps
        for first, size in _even_runs(scan, shape, index if in_time else None):
            start = (origin - scan.origins[first]) @ to_scan - nudge
            low = np.maximum(np.ceil(start + outer.min(0)), 0).astype(int)
            high = np.minimum(np.floor(start + outer.max(0)) + 1, size).astype(int)
            if (low < high).all():
                voxels = _resampled(marked, steps, start - low, high - low)
                _mark(inside, np.add(low, (first, 0, 0)), voxels)
            if not inside[0].any():
                nearest = np.rint(start + np.argwhere(marked) @ steps).astype(int)
                nearest = nearest[((nearest >= 0) & (nearest < size)).all(1)] + (first, 0, 0)
                for axis, shadow in enumerate(touched):
                    shadow[nearest[:, axis]] = True
    if centres and not (inside[0].any() or touched[0].any()):
        middle = scan.origins.mean(0) + (np.array(shape[1:]) - 1) / 2 @ scan.steps[1:]
        distance = np.linalg.norm(np.mean(centres, axis=0) - middle)
        raise MisplacedError(
            f"its mask does not overlap it: what the mask marks lies {distance:,.0f} mm from the "
            "scan's centre. Check that they belong together, and that both kept their position"
        )
    return inside if inside[0].any() else touched


def _trimmed(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The marked part as a volume of one plane, and the index of its first voxel."""
    rows, columns = np.flatnonzero(plane.any(1)), np.flatnonzero(plane.any(0))
    marked = plane[None, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return marked, np.array([0, rows[0], columns[0]])


def _even_runs(scan: Grid, shape: Sequence[int], only: int | None) -> Iterator[tuple[int, tuple]]:
    """The first plane and the shape of each stretch that one affine describes."""
    if scan.is_regular:
        yield 0, tuple(shape)
    else:
        yield from ((plane, (1, *shape[1:])) for plane in range(shape[0]) if only in (None, plane))


def _resampled(
    marked: np.ndarray, steps: np.ndarray, origin: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """On a grid of unit voxels at 0, in which `steps` and `origin` are given."""
    sitk, inverse = simple_itk(), np.linalg.inv(steps)
    # SimpleITK counts its axes the other way round.
    matrix, shift = inverse.T[::-1, ::-1].ravel().tolist(), (-origin @ inverse)[::-1].tolist()
    resampler = sitk.ResampleImageFilter()
    resampler.SetNumberOfThreads(1)  # callers read a case to a core
    resampler.SetSize(shape[::-1].tolist())
    resampler.SetTransform(sitk.AffineTransform(matrix, shift))
    resampler.SetInterpolator(sitk.sitkNearestNeighbor)
    image = sitk.GetImageFromArray(marked.astype(np.uint8))
    return sitk.GetArrayFromImage(resampler.Execute(image))


def _mark(shadows: Shadows, corner: np.ndarray, voxels: np.ndarray) -> None:
    for axis, shadow in enumerate(shadows):
        others = tuple({0, 1, 2} - {axis})
        shadow[corner[axis] : corner[axis] + voxels.shape[axis]] |= voxels.any(others)
