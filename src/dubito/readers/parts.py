"""What every kind of case offers: its parts, and a picture of the whole."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dubito.readers.images import (
    as_input,
    compact,
    decode,
    decode_reduced,
    grey_thumbnail,
    may_skip_detail,
    reduced,
)
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.kept import kept, kept_size
from dubito.readers.regions import Marked, Region, region_of, unmarked
from dubito.readers.sources import ImageSource
from dubito.readers.volumes.frames import open_volumes
from dubito.support.errors import DubitoError, UnreadableImageError


@dataclass(frozen=True)
class Gathered:
    """The source of a case whose parts are separate files."""

    names: tuple[str, ...]
    sources: tuple[Any, ...]
    rows: tuple[Any, ...] = field(
        default=(), repr=False
    )  # a `Case` each, if they keep their labels


def files_of(source: Any) -> list[Any]:
    """The files or arrays behind a case's source."""
    return list(map(unmarked, source.sources if isinstance(source, Gathered) else [source]))


@dataclass(frozen=True)
class View:
    """One pane of a viewer: an image, or the frames to scroll through, as `decode` gives them."""

    frames: int  # 0 for a part that cannot be read
    read: Callable[[], Iterable[np.ndarray]]
    file: Any = None  # the first of this part's, where a case has several
    is_region: bool = False


class Parts(ABC):
    """The images of one open case, such as a slide's tiles. Threads may read them at once."""

    hint = ""  # what to try if they prove too few

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, size: int) -> np.ndarray | None:
        """A part's pixels (size, size, 3), or None if it proves to be empty."""

    def everything(self, size: int) -> np.ndarray:
        """Every part that is not empty, as (parts, size, size, 3)."""
        read = (self.read(index, size) for index in range(len(self)))
        return np.stack([pixels for pixels in read if pixels is not None])

    @property
    def available(self) -> int:
        """How many there would be, if no frame were skipped."""
        return len(self)

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """Where these parts lie in their case, as the columns of a table."""
        return {}

    def label(self, index: int) -> str | None:
        """A part's own label, where that is not simply its case's."""
        return None

    def uncropped(self, size: int) -> np.ndarray | None:
        """The whole image's `grey_thumbnail`, if the only part is a region, read at `size`."""
        return None


@dataclass(frozen=True)
class OneImage(Parts):
    inputs: Callable[[int], list[np.ndarray]]  # `Reader.inputs`, by size

    def __len__(self) -> int:
        return 1

    def read(self, index: int, size: int) -> np.ndarray:
        return as_input(self.inputs(size)[0], size)

    def uncropped(self, size: int) -> np.ndarray | None:
        return next(iter(self.inputs(size)[1:]), None)


@dataclass(frozen=True)
class Reader:
    """Opens a model's cases. This one takes each for a single image."""

    noun: ClassVar[str] = "image"
    has_parts: ClassVar[bool] = False  # whether a case may be several images

    scale: Scale = field(default=PER_FILE, kw_only=True)
    margin: float | None = field(default=None, kw_only=True)  # of a region; None reads the whole
    reduces: bool = field(default=False, kw_only=True)  # whether it skips detail that is not read

    def open(self, source: Any) -> AbstractContextManager[Parts]:
        return nullcontext(OneImage(cache(partial(self.inputs, source))))

    def inputs(self, source: Any, size: int, whole: np.ndarray | None = None) -> list[np.ndarray]:
        """One image or its region, for `as_input`. After a region comes what `uncropped` gives.

        `whole` is that image, if it is decoded already.
        """

        def read() -> list[np.ndarray]:
            if whole is None and self.margin is None:
                return [compact(self._image(source, size), size)]
            pixels = decode(unmarked(source), self.scale) if whole is None else whole
            if self.margin is None:
                return [compact(self.reduced(pixels, size), size)]
            return [compact(self._cropped(pixels, source), size), grey_thumbnail(pixels)]

        return kept([source], self.reading, size, read)

    @property
    def reading(self) -> Hashable:
        """All that decides the pixels of one image, besides its file and their size."""
        return self.scale.window, self.scale.white, self.margin, self.reduces

    def reduced(self, pixels: np.ndarray, size: int) -> np.ndarray:
        """A region keeps its full detail."""
        return reduced(pixels, size) if self.reduces and self.margin is None else pixels

    def load(self, source: Any, size: int) -> np.ndarray:
        with self.open(source) as parts:
            return parts.everything(size)

    def picture(self, source: Any, longest: int) -> np.ndarray:
        """The whole case, as `decode` gives pixels. It may lack detail beyond `longest`."""
        return self._image(source, longest)

    def located(self, source: Any) -> tuple[np.ndarray, Region]:
        """A whole image of the case, as `decode` gives it, and the region on it."""
        return decode(unmarked(source), self.scale), _region(source)

    def views(self, source: Any, longest: int) -> list[View]:
        """What a person needs to judge the case: all of it, and then its region if it has one."""
        whole = replace(self, margin=None)
        views = [View(1, lambda: [whole.picture(source, longest)])]
        if isinstance(source, Marked):
            with suppress(UnreadableImageError):
                region = self._image(source, longest)
                views.append(View(1, lambda: [region], is_region=True))
        return views

    def sample(self, source: Any, training: bool) -> np.ndarray:
        """The pixels by which a survey knows a case, and finds its copies."""
        whole = decode(unmarked(source), self.scale)
        self._cropped(whole, source)  # a case that lacks its region is set aside now
        if size := kept_size():
            reduces = self.reduces and self.margin is None
            if not (reduces and may_skip_detail(unmarked(source), whole, size)):
                self.inputs(source, size, whole)
        return whole

    def at_resolution(self, mpp: float | None) -> Self:
        """This reader, taking every case to have `mpp` microns per pixel."""
        if mpp is not None:
            raise DubitoError("--mpp is for slides, and this model scores single images. Drop it.")
        return self

    def joined(self, names: Sequence[str], sources: Sequence[ImageSource]) -> Any:
        """The source of a case whose parts are separate files."""
        raise DubitoError(
            "This model was trained on single images, so it cannot make one case of several. "
            "Give it a list of images, or train with --case-column."
        )

    def holds_parts(self, sources: Sequence[Any]) -> bool:
        """Whether a data set's files are parts of cases, and not cases."""
        return False

    def is_self_contained(self, file: Path) -> bool:
        """Whether opening a file is sure to open no other."""
        return True

    def _image(self, source: ImageSource | Marked, size: int) -> np.ndarray:
        if self.reduces and self.margin is None:
            return decode_reduced(unmarked(source), self.scale, size)
        return self._cropped(decode(unmarked(source), self.scale), source)

    def _cropped(self, pixels: np.ndarray, source: ImageSource | Marked) -> np.ndarray:
        return pixels if self.margin is None else _region(source).crop(pixels, self.margin)


def _region(source: ImageSource | Marked) -> Region:
    with open_volumes(unmarked(source)) as (picture, *_):
        return region_of(picture, [(None, source)])
