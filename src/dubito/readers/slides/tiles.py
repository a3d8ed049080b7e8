"""A slide's tiles, read one at a time, whether they are cut here or came as files."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from dubito.readers.images import decode
from dubito.readers.parts import Gathered, Parts
from dubito.readers.slides.flat import as_image
from dubito.readers.slides.slide import Slide
from dubito.readers.slides.tissue import likely_tissue, tissue_share
from dubito.readers.sources import ImageSource
from dubito.support.errors import UnreadableImageError


@dataclass(frozen=True)
class Patches(Gathered):
    """A slide that was cut beforehand."""

    def image(self, index: int) -> Image.Image:
        try:
            return as_image(decode(self.sources[index]))
        except UnreadableImageError as error:
            name = self.names[index]
            raise UnreadableImageError(name, f"its patch {name}: {error.cause}") from error


SlideSource = ImageSource | Patches


class Tiles(Parts):
    least_tissue: float

    @abstractmethod
    def image(self, index: int) -> Image.Image: ...

    def read(self, index: int, size: int) -> np.ndarray | None:
        """A tile as uint8 (size, size, 3), or None if it proves to be glass."""
        image = self.image(index)
        if tissue_share(image) < self.least_tissue:
            return None
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


class GridTiles(Tiles):
    """Squares of `side` of the slide's own pixels, brought to `tile` pixels."""

    def __init__(self, slide: Slide, side: int, tile: int, least_tissue: float) -> None:
        self.slide, self.side, self.tile, self.least_tissue = slide, side, tile, least_tissue
        self.corners = likely_tissue(slide, side, least_tissue)
        if max(slide.size) < 2 * side:
            self.hint = "; if this is a patch, group it with `predict --patches` or `--slides`"

    def __len__(self) -> int:
        return len(self.corners)

    def image(self, index: int) -> Image.Image:
        x, y = self.corners[index].tolist()
        return self.slide.region((x, y, x + self.side, y + self.side), (self.tile, self.tile))

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        (x, y), sides = self.corners[list(indices)].T.tolist(), [self.side] * len(indices)
        return {"x": x, "y": y, "width": sides, "height": sides}


class PatchTiles(Tiles):
    def __init__(self, patches: Patches, least_tissue: float) -> None:
        self.patches, self.least_tissue = patches, least_tissue

    def __len__(self) -> int:
        return len(self.patches.names)

    def image(self, index: int) -> Image.Image:
        return self.patches.image(index)

    def places(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        return {"path": [self.patches.names[index] for index in indices]}

    def label(self, index: int) -> str | None:
        return self.patches.rows[index].label if self.patches.rows else None
