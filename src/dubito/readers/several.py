"""The reader of cases with several parts: views, a volume's slices, or a clip's frames."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dubito.readers.images import as_input, dicom_tag
from dubito.readers.parts import Gathered, Parts, Reader, View
from dubito.readers.regions import NoRegionError, region_of, unmarked
from dubito.readers.sources import path_of
from dubito.readers.volumes.frames import in_order, is_series, is_volume, open_volume
from dubito.readers.volumes.volume import evenly
from dubito.support.errors import UnreadableImageError

MOST_PARTS = 512  # of a case, since all are held in memory

_SURVEYED_SIDE = 96  # of each part
_MOST_PICTURED = 9
_MOST_SCROLLED = 400  # frames
_NEVER_VOLUMES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class Stack:
    """One image, volume or clip, or the files of one DICOM series in their order."""

    names: tuple[str, ...]  # empty where it is the whole case
    sources: tuple[Any, ...]

    @property
    def files(self) -> list[Any]:
        return list(map(unmarked, self.sources))

    @contextmanager
    def naming_the_part(self) -> Iterator[None]:
        try:
            yield
        except UnreadableImageError as error:
            if not self.names:
                raise
            named = dict(zip(map(str, map(path_of, self.files)), self.names, strict=True))
            name = named.get(error.name, self.names[0])
            raise type(error)(name, f"its part {name}: {error.cause}") from None


def stacks_of(source: Any) -> list[Stack]:
    if not isinstance(source, Gathered):
        return [Stack((), (source,))]
    files = list(map(unmarked, source.sources))
    return [
        Stack(*(tuple(x[i] for i in members) for x in (source.names, source.sources)))
        for members in by_series(files)
    ]


def by_series(files: Sequence[Any]) -> list[list[int]]:
    """The places of each DICOM volume's slices, by position, and of each other file alone."""
    series: dict[object, list[int]] = defaultdict(list)
    for index, file in enumerate(files):
        uid = dicom_tag(file, "SeriesInstanceUID") if _may_have_frames(file) else None
        series[uid or index].append(index)
    found = []
    for members in series.values():
        slices = [files[index] for index in members]
        if len(members) > 1 and is_series(slices):
            places = {id(files[index]): index for index in members}
            found.append([places[id(file)] for file in in_order(slices)])
        else:
            found += [[index] for index in members]
    return found


def has_frames(source: Any) -> bool:
    return _may_have_frames(source) and is_volume(source)


def _may_have_frames(source: Any) -> bool:
    """Which spares most sets a look into every file."""
    return (path := path_of(source)) is None or path.suffix.lower() not in _NEVER_VOLUMES


class Frames(Parts):
    """They are read when first asked for, all at once, since a clip can only be read forwards."""

    def __init__(self, reader: "PartsReader", stacks: Sequence[Stack]) -> None:
        self._reader, self._stacks = reader, stacks
        self._read: dict[int, list[np.ndarray]] = {}
        self._chosen = [self._choose(stack) for stack in stacks]
        if len(self) > MOST_PARTS:
            cause = f"it has {len(self):,} parts, and a case may have {MOST_PARTS}"
            raise UnreadableImageError("case", f"{cause}; lower parts.limit")

    def __len__(self) -> int:
        return sum(len(indices) for indices, _ in self._chosen)

    def read(self, index: int, size: int) -> np.ndarray:
        if size not in self._read:
            self._read = {size: [as_input(pixels, size) for pixels in self.images()]}
        return self._read[size][index]

    def images(self) -> Iterator[np.ndarray]:
        """As `decode` gives them."""
        margin = self._reader.margin
        for stack, (indices, _) in zip(self._stacks, self._chosen, strict=True):
            with stack.naming_the_part(), open_volume(stack.files) as volume:
                region = None if margin is None else region_of(*stack.sources)
                for pixels in volume.frames(indices, self._reader.scale):
                    yield region.crop(pixels, margin or 0) if region else pixels

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """Frames count from 1, as viewers show them."""
        rows = [
            (stack.names[min(frame, len(stack.names) - 1)] if stack.names else None, frame, count)
            for stack, (frames, count) in zip(self._stacks, self._chosen, strict=True)
            for frame in frames
        ]
        return {
            "path": [rows[index][0] for index in indices],
            "frame": [rows[index][1] + 1 if rows[index][2] > 1 else None for index in indices],
        }

    def _choose(self, stack: Stack) -> tuple[list[int], int]:
        """The frames to read, and how many there are. A mask of frames picks among its own."""
        with stack.naming_the_part():
            with open_volume(stack.files) as volume:
                count = volume.count
            among: Sequence[int] = range(count)
            if self._reader.margin is not None:
                region = region_of(*stack.sources)
                if region.depth not in (1, count):
                    cause = f"its mask has {region.depth} frames, and it has {count}"
                    raise NoRegionError("image", cause)
                among = region.frames or among
        return [among[index] for index in evenly(len(among), self._reader.limit)], count


@dataclass(frozen=True)
class PartsReader(Reader):
    noun: ClassVar[str] = "case"
    has_parts: ClassVar[bool] = True

    limit: int = 32  # frames of each volume or clip

    def open(self, source: Any) -> AbstractContextManager[Frames]:
        return nullcontext(Frames(self, stacks_of(source)))

    def picture(self, source: Any, longest: int) -> np.ndarray:
        """Some of the parts, side by side."""
        with self.open(source) as frames:
            if len(frames) == 1:
                return next(frames.images())
            shown = evenly(len(frames), _MOST_PICTURED)
            side = min(longest // math.ceil(math.sqrt(len(shown))), 512)
            return _montage([frames.read(index, side) for index in shown])

    def views(self, source: Any, longest: int) -> list[View]:
        """One for each image, volume or clip that can be read, since the rest may be enough."""
        stacks, views = stacks_of(source), []
        shown = replace(self, limit=_MOST_SCROLLED, margin=None)
        for stack in stacks:
            with suppress(*[UnreadableImageError] * (len(stacks) > 1)):
                if len(frames := Frames(shown, [stack])) == 1:
                    next(frames.images())
                views.append(View(len(frames), frames.images))
        if not views:
            raise UnreadableImageError("case", "none of its parts can be read")
        return views

    def sample(self, source: Any, training: bool) -> np.ndarray:
        """It reads every frame that the model will, so that a damaged one is found now."""
        if isinstance(source, Gathered) or has_frames(unmarked(source)):
            return _montage(list(self.load(source, _SURVEYED_SIDE)))
        return super().sample(source, training)

    def joined(self, names: Sequence[str], sources: Sequence[Any]) -> Gathered:
        return Gathered(tuple(names), tuple(sources))


def _montage(images: Sequence[np.ndarray]) -> np.ndarray:
    """A square of them, as uint8, with the rows that they fill in its middle."""
    across, side = math.ceil(math.sqrt(len(images))), len(images[0])
    sheet = np.zeros((across * side, across * side, 3), np.uint8)
    margin = (across - math.ceil(len(images) / across)) * side // 2
    for index, image in enumerate(images):
        top, left = margin + index // across * side, index % across * side
        sheet[top : top + side, left : left + side] = np.rint(image.clip(0, 1) * 255)
    return sheet
