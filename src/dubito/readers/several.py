"""The reader of cases with several parts: views, a volume's slices, or a clip's frames."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dubito.readers.images import as_input, compact
from dubito.readers.kept import kept, kept_size
from dubito.readers.parts import Gathered, Parts, Reader, View
from dubito.readers.regions import Region, region_of, unmarked
from dubito.readers.sources import NotACaseError
from dubito.readers.stacks import Stack, has_frames, stacks_of
from dubito.readers.volumes.frames import open_volumes
from dubito.readers.volumes.volume import Volume, evenly
from dubito.readers.volumes.windows import Window, scale_for
from dubito.support.errors import UnreadableImageError

MOST_PARTS = 512  # of a case, since all are held in memory

_SURVEYED_SIDE = 96  # of each part
_MOST_PICTURED = 9
MOST_SCROLLED = 400  # frames


class Run(NamedTuple):
    """The frames to read of one volume."""

    stack: Stack
    volume: int  # which of the stack's
    frames: Sequence[int]
    among: int  # how many there are to read: all, or those that its region marks
    files: Sequence[int]  # for each of the volume's frames, which of the stack's holds it
    region: Region | None

    def thinned(self, limit: int) -> "Run":
        return self._replace(frames=[self.frames[i] for i in evenly(len(self.frames), limit)])


class Frames(Parts):
    """They are read when first asked for, all at once, since a clip can only be read forwards."""

    def __init__(self, reader: "PartsReader", runs: Sequence[Run]) -> None:
        self._reader, self.runs = reader, runs
        self._read: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return sum(len(run.frames) for run in self.runs)

    @property
    def available(self) -> int:
        return sum(run.among for run in self.runs)

    def read(self, index: int, size: int) -> np.ndarray:
        return self.everything(size)[index]

    def everything(self, size: int) -> np.ndarray:
        if size not in self._read:
            parts = np.empty((len(self), size, size, 3), np.float32)
            inputs = (x for runs in self._by_stack() for x in self._inputs(runs, size))
            for index, pixels in enumerate(inputs):
                parts[index] = as_input(pixels, size)
            self._read = {size: parts}
        return self._read[size]

    def images(self) -> Iterator[np.ndarray]:
        """As `decode` gives them."""
        return (x for runs in self._by_stack() for _, x in self._numbered(runs, as_stored=False))

    def overview(self) -> np.ndarray:
        """Every frame that a model will read, so that a survey finds a damaged one."""
        small, size = list[np.ndarray](), kept_size()
        for runs in self._by_stack():
            own, inputs = {}, {}
            for index, pixels in self._numbered(runs, as_stored=True):
                own[index] = as_input(pixels, _SURVEYED_SIDE)
                if size:
                    inputs[index] = compact(self._reader.reduced(pixels, size), size)
            small += _in_order(own)
            if size:
                kept(runs[0].stack.sources, self._reading(runs), size, partial(_in_order, inputs))
        return _montage(small)

    def _by_stack(self) -> Iterator[list[Run]]:
        return (list(runs) for _, runs in groupby(self.runs, lambda run: id(run.stack)))

    def _inputs(self, runs: Sequence[Run], size: int) -> list[np.ndarray]:
        """The parts of one stack, for `as_input`."""
        reader, stack = self._reader, runs[0].stack
        if len(stack.sources) == 1 and not has_frames(stack.files[0]):
            with stack.naming_the_part():
                return reader.inputs(stack.sources[0], size)[:1]

        def read() -> list[np.ndarray]:
            frames = self._numbered(runs, as_stored=True)
            return _in_order({i: compact(reader.reduced(x, size), size) for i, x in frames})

        return kept(stack.sources, self._reading(runs), size, read)

    def _reading(self, runs: Sequence[Run]) -> Hashable:
        frames = ((run.volume, *run.frames) for run in runs)
        return self._reader.reading, self._reader.window, *frames

    def _numbered(self, runs: Sequence[Run], as_stored: bool) -> Iterator[tuple[int, np.ndarray]]:
        """One stack's parts with their indices. In the order of their files, none is held back."""
        reader, stack, start = self._reader, runs[0].stack, 0
        with stack.naming_the_part(), open_volumes(stack.files) as volumes:
            for run in runs:
                volume, region = volumes[run.volume], run.region
                volume.orientation = region.orientation if region else volume.orientation
                step = -1 if as_stored and volume.orientation.flipped[0] else 1
                scale = scale_for(volume, reader.scale, reader.window)
                indices = range(start, start := start + len(run.frames))[::step]
                frames = volume.frames(run.frames[::step], scale)
                for index, pixels in zip(indices, frames, strict=True):
                    if region and reader.margin is not None:
                        pixels = region.crop(pixels, reader.margin)
                    yield index, pixels

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """Frames and volumes count from 1, as viewers show them."""
        everything = [(run, frame) for run in self.runs for frame in run.frames]
        rows = [everything[index] for index in indices]
        places: dict[str, list[Any]] = {
            "path": [run.stack.names[run.files[i]] if run.stack.names else None for run, i in rows],
            "frame": [frame + 1 if len(run.files) > 1 else None for run, frame in rows],
        }
        if any(run.volume for run in self.runs):
            places["volume"] = [run.volume + 1 for run, _ in rows]
        return places


@dataclass(frozen=True)
class PartsReader(Reader):
    noun: ClassVar[str] = "case"
    has_parts: ClassVar[bool] = True

    limit: int = 32  # frames of each volume or clip, unless its region marks some
    window: Window = "stated"

    def open(self, source: Any) -> AbstractContextManager[Frames]:
        """Where there would be too many parts, the longest volumes give up frames first."""
        runs = self._runs(stacks_of(source))
        if len(runs) > MOST_PARTS:
            cause = f"it has {len(runs):,} images or volumes, and a case may have {MOST_PARTS}"
            raise UnreadableImageError("case", cause)
        wanted = [run.among if run.region and run.region.frames else self.limit for run in runs]
        counts = np.minimum(wanted, [run.among for run in runs])
        most = next(n for n in range(MOST_PARTS, 0, -1) if counts.clip(0, n).sum() <= MOST_PARTS)
        return nullcontext(
            Frames(self, list(map(Run.thinned, runs, counts.clip(0, most).tolist())))
        )

    def picture(self, source: Any, longest: int) -> np.ndarray:
        """Some of the parts, side by side."""
        with self.open(source) as frames:
            if len(frames) == 1:
                return next(frames.images())
            shown = evenly(len(frames), _MOST_PICTURED)
            side = min(longest // math.ceil(math.sqrt(len(shown))), 512)
            return _montage([frames.read(index, side) for index in shown])

    def located(self, source: Any) -> tuple[np.ndarray, Region]:
        """The middle one of the first volume's marked frames."""
        run = self._runs(stacks_of(source))[0].thinned(1)
        assert run.region
        return next(Frames(replace(self, margin=None), [run]).images()), run.region

    def views(self, source: Any, longest: int) -> list[View]:
        """Each image, volume or clip, even one that cannot be read, and their regions."""
        stacks, views = stacks_of(source), []
        whole = replace(self, margin=None)
        for stack in stacks:
            try:
                for run in whole._runs([stack]):
                    if len(frames := Frames(whole, [run.thinned(MOST_SCROLLED)])) == 1:
                        next(frames.images())
                    views.append(View(len(frames), frames.images, stack.files[0]))
            except UnreadableImageError as error:
                if len(stacks) == 1:
                    raise
                if not isinstance(error, NotACaseError):
                    views.append(View(0, list, stack.files[0]))
        if not any(view.frames for view in views):
            raise UnreadableImageError("case", "none of its parts can be read")
        if self.margin is not None:
            with suppress(UnreadableImageError):
                for run in self._runs(stacks):
                    region = Frames(self, [run.thinned(MOST_SCROLLED)])
                    next(region.images())
                    views.append(View(len(region), region.images, run.stack.files[0], True))
        return views

    def joined(self, names: Sequence[str], sources: Sequence[Any]) -> Gathered:
        return Gathered(tuple(names), tuple(sources))

    def _runs(self, stacks: Sequence[Stack]) -> list[Run]:
        """Each with all of its frames. A page of text among the stacks is passed over."""
        runs: list[Run] = []
        for stack in stacks:
            try:
                with stack.naming_the_part(), open_volumes(stack.files) as volumes:
                    if len(stacks) > 1 and volumes[0].may_be_text:
                        list(volumes[0].frames(evenly(volumes[0].count, 3), self.scale))
                    runs += self._runs_of(stack, volumes)
            except NotACaseError:
                if not runs and stack is stacks[-1]:
                    raise
        return runs

    def _runs_of(self, stack: Stack, volumes: Sequence[Volume]) -> Iterator[Run]:
        regions: dict[object, Region] = {}
        for number, volume in enumerate(volumes):
            region = None
            if self.margin is not None:  # echoes and phases share what is drawn on any of them
                if (place := _place(volume)) not in regions:
                    alike = [each for each in volumes if _place(each) == place]
                    regions[place] = region_of(volume, _by_plane(stack, alike))
                region = regions[place]
                volume.orientation = region.orientation
            everything = range(volume.count)
            files = [volume.files[0] if volume.files else 0] * volume.count
            if volume.files and not volume.orientation.axes[0]:
                files = [
                    volume.files[i] for i in volume.orientation.stored(everything, volume.shape)
                ]
            frames = region.frames if region and region.frames else everything
            yield Run(stack, number, frames, len(frames), files, region)


def is_several(source: Any) -> bool:
    """Whether a source is more than a single picture."""
    return isinstance(source, Gathered) or has_frames(unmarked(source))


def _in_order(images: Mapping[int, np.ndarray]) -> list[np.ndarray]:
    return [images[index] for index in sorted(images)]


def _place(volume: Volume) -> object:
    grid = volume.grid
    return volume.shape, grid and tuple(np.r_[grid.origins[[0, -1]], grid.steps].round(1).flat)


def _by_plane(stack: Stack, volumes: Sequence[Volume]) -> list[tuple[int | None, Any]]:
    if len(stack.sources) == 1:
        return [(None, stack.sources[0])]
    return [(i, stack.sources[file]) for volume in volumes for i, file in enumerate(volume.files)]


def _montage(images: Sequence[np.ndarray]) -> np.ndarray:
    """A square of them, as uint8, with the rows that they fill in its middle."""
    across, side = math.ceil(math.sqrt(len(images))), len(images[0])
    sheet = np.zeros((across * side, across * side, 3), np.uint8)
    margin = (across - math.ceil(len(images) / across)) * side // 2
    for index, image in enumerate(images):
        top, left = margin + index // across * side, index % across * side
        sheet[top : top + side, left : left + side] = np.rint(image.clip(0, 1) * 255)
    return sheet
