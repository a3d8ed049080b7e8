"""What every kind of case offers: its parts, and a picture of the whole."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dubito.readers.images import ImageSource, decode, load_pixels
from dubito.readers.intensity import PER_FILE, Scale
from dubito.support.errors import DubitoError


class Parts(ABC):
    """The images of one open case, such as a slide's tiles. Threads may read them at once."""

    hint = ""  # what to try if they prove too few

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, size: int) -> np.ndarray | None:
        """A part's pixels (size, size, 3), or None if it proves to be empty."""

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """Where these parts lie in their case, as the columns of a table."""
        return {}

    def label(self, index: int) -> str | None:
        """A part's own label, where that is not simply its case's."""
        return None


@dataclass(frozen=True)
class OneImage(Parts):
    source: ImageSource
    scale: Scale

    def __len__(self) -> int:
        return 1

    def read(self, index: int, size: int) -> np.ndarray:
        return load_pixels(self.source, size, self.scale)


@dataclass(frozen=True)
class Reader:
    """Opens a model's cases. This one takes each for a single image."""

    noun: ClassVar[str] = "image"

    scale: Scale = field(default=PER_FILE, kw_only=True)

    def open(self, source: Any) -> AbstractContextManager[Parts]:
        return nullcontext(OneImage(source, self.scale))

    def picture(self, source: Any, longest: int) -> np.ndarray:
        """The whole case, as `decode` gives pixels. One too large to hold is cut to `longest`."""
        return decode(source, self.scale)

    def sample(self, source: Any, training: bool) -> np.ndarray:
        """The pixels by which a survey knows a case, and finds its copies."""
        return decode(source, self.scale)

    def at_resolution(self, mpp: float | None) -> Self:
        """This reader, taking every case to have `mpp` microns per pixel."""
        if mpp is not None:
            raise DubitoError("--mpp is for slides, and this model scores single images. Drop it.")
        return self

    def joined(self, names: Sequence[str], sources: Sequence[ImageSource]) -> Any:
        """The source of a case whose parts are separate files."""
        raise DubitoError("A mapping is for slides' patches. Give this model a list of images.")

    def holds_parts(self, sources: Sequence[Any]) -> bool:
        """Whether a data set's files are parts of cases, and not cases."""
        return False

    def is_self_contained(self, file: Path) -> bool:
        """Whether opening a file is sure to open no other."""
        return True
