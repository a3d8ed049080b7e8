"""Which DICOM files belong together: the slices of a volume, and the levels of a slide."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import BinaryIO

import numpy as np

from dubito.readers.dicom.header import read_tags, text, values
from dubito.readers.dicom.slices import Slice
from dubito.readers.volumes.geometry import Grid

_PARALLEL = 0.01  # in direction cosines, which scanners round
_SAME_PLACE = 0.01  # millimetres
_FEWEST_SLICES = 3  # of a stack that is no stray

LeftOut = dict[Slice, str]  # and what each is


def arrange(slices: Sequence[Slice]) -> tuple[list[list[Slice]], LeftOut]:
    """A series' volumes, each in order along its axis. A file that is in no stack stays alone."""
    slices, left_out = _once(sorted(slices, key=_as_acquired))
    stacks, loose = _stacks(slices), [each for each in slices if not each.is_placed]
    strays = loose + [each for stack in stacks if len(stack) < _FEWEST_SLICES for each in stack]
    if 3 * len(strays) < len(slices):
        left_out |= dict.fromkeys(
            strays, "a stray picture, in another plane or size than its series"
        )
        stacks = [stack for stack in stacks if len(stack) >= _FEWEST_SLICES]
    elif loose or len(stacks) > 1:
        return _grouped(slices, lambda each: each.file), left_out
    volumes = []
    for stack in stacks:
        for members in _by_contrast(stack):
            phases, repeated = _phases(members)
            volumes += phases
            left_out |= dict.fromkeys(repeated, "a second slice at one position")
    return volumes, left_out


def without_unmarked(
    volumes: Sequence[list[Slice]], marked: Collection[int]
) -> tuple[list[list[Slice]], LeftOut]:
    """`marked` are the files that have a region. It holds for other echoes at their positions."""
    places = {x.place for volume in volumes for x in volume if x.file in marked}
    kept, left_out = [], LeftOut()
    for volume in volumes:
        if len(volume) == 1 or any(each.place in places for each in volume):
            kept.append(volume)
        else:
            left_out |= dict.fromkeys(volume, "a slice of a series that has no region")
    return kept, left_out


def grid_of_slices(slices: Sequence[Slice]) -> Grid | None:
    """None unless they are parallel and say where they are."""
    first, stacks = slices[0], _stacks(slices)
    if not stacks or len(stacks[0]) < len(slices):
        return None
    origins = np.array([each.position for each in slices])
    along, down = np.reshape(first.orientation, (2, 3))
    steps = np.array([first.normal, down, along]) * np.c_[[1, *(first.spacing or (1, 1))]]
    gaps = np.diff([place[0].position @ first.normal for place in _by_position(slices)])
    if len(gaps) and len(gaps) == len(slices) - 1:
        steps[0] = (origins[-1] - origins[0]) / len(gaps)  # aslant, under a tilted gantry
        if steps[0].any() and (grid := Grid(origins, steps, first.reference)).is_regular:
            return grid
    backwards = (origins[-1] - origins[0]) @ first.normal < -_SAME_PLACE
    thickness = np.median(gaps) if len(gaps) else first.thickness or 1
    steps[0] = first.normal * (-thickness if backwards else thickness)
    return Grid(origins, steps, first.reference)


def slide_level(file: BinaryIO) -> tuple[str, int]:
    """The slide that a file is part of, and the width of its picture of the tissue, if any."""
    header = read_tags(file, "SeriesInstanceUID", "ImageType", "TotalPixelMatrixColumns")
    tissue = "VOLUME" in values(header, "ImageType")
    return text(header, "SeriesInstanceUID"), tissue * (header.get("TotalPixelMatrixColumns") or 1)


def _as_acquired(each: Slice) -> tuple:
    return each.instance, each.file, each.frame, each.tile or 0


def _once(slices: Sequence[Slice]) -> tuple[list[Slice], LeftOut]:
    """A UID is not enough to tell a copy, since some anonymisers give every file the same one."""
    copies = _grouped(slices, lambda x: x._replace(file=0) if x.is_placed and x.instance[1] else x)
    repeated = (each for same in copies for each in same[1:])
    return [same[0] for same in copies], dict.fromkeys(repeated, "a slice that was sent twice")


def _stacks(slices: Sequence[Slice]) -> list[list[Slice]]:
    """The placed slices, by their plane and size."""
    stacks: list[list[Slice]] = []
    for alike in _grouped(slices, lambda each: (each.is_placed, each.size, each.orientation)):
        if not (first := alike[0]).is_placed:
            continue
        for stack in stacks:
            if stack[0].size == first.size and _are_parallel(stack[0], first):
                stack += alike
                break
        else:
            stacks.append(alike)
    return stacks


def _are_parallel(one: Slice, other: Slice) -> bool:
    return all(
        abs(a - b) < _PARALLEL for a, b in zip(one.orientation, other.orientation, strict=True)
    )


def _by_position(stack: Sequence[Slice]) -> list[list[Slice]]:
    """The slices at each place along the normal."""
    depths = np.array([each.position for each in stack]) @ stack[0].normal
    order = depths.argsort()
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1)
    return [[stack[index] for index in place] for place in places]


def _by_contrast(stack: list[Slice]) -> list[list[Slice]]:
    """Echoes and b-values share positions. A value that just varies along the scan is neither."""
    contrasts = _grouped(sorted(stack, key=lambda each: each.contrast), lambda each: each.contrast)
    return contrasts if len(contrasts) <= max(map(len, _by_position(stack))) else [stack]


def _phases(stack: list[Slice]) -> tuple[list[list[Slice]], list[Slice]]:
    """The first slice at each position, then the second and so on, and any that only repeat one."""
    places = _by_position(stack)
    if len(places) == 1:  # a clip
        return [sorted(stack, key=_as_acquired)], []
    places = [sorted(place, key=lambda x: (x.time, _as_acquired(x))) for place in places]
    repeated = [each for first, *rest in places for each in rest if each.time == first.time]
    if 2 * len(repeated) > len(places):
        repeated = []
    places = [[each for each in place if each not in repeated] for place in places]
    turns = range(max(map(len, places)))
    return [[place[turn] for place in places if turn < len(place)] for turn in turns], repeated


def _grouped(slices: Sequence[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for each in slices:
        groups[key(each)].append(each)
    return list(groups.values())
