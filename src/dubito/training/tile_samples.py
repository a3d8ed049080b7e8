"""The tiles that a model learns from: a sample of each slide's, kept on disk meanwhile."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.data.cases import Case, listing
from dubito.readers.images import pixel_digest
from dubito.readers.parts import Reader
from dubito.support.errors import UnreadableImageError
from dubito.support.files import cache_folder
from dubito.support.progress import progress
from dubito.support.text import printable

logger = logging.getLogger(__name__)


@contextmanager
def sampled_tiles(
    slides: Sequence[Case], reader: Reader, most: int, size: int, seed: int
) -> Iterator[tuple[list[Case], bool]]:
    """Each tile as a case with its slide's path, unit and role, and whether any was unreadable."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    # The system's own temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(prefix="tiles-", dir=cache_folder()) as scratch:
        tiles: list[Case] = []
        empty, skipped = [], False
        with progress("Cutting tiles", len(slides), "slide") as bar:
            for slide in slides:
                try:
                    own = _sample(slide, reader, most, size, seed, Path(scratch))
                except UnreadableImageError as error:
                    logger.warning(f"{printable(slide.path)} is left out: {error.cause}.")
                    skipped = True
                else:
                    tiles += own
                    empty += [] if own else [slide.path]
                bar.update()
        if empty:
            logger.warning(f"No tile of tissue was found on {printable(listing(empty, 4))}.")
        yield tiles, skipped


def _sample(
    slide: Case, reader: Reader, most: int, size: int, seed: int, folder: Path
) -> list[Case]:
    random = np.random.default_rng([seed, int(slide.digest or "0", 16)])
    cases = []
    with reader.open(slide.source) as tiles:
        read = ((i, tiles.read(i, size)) for i in random.permutation(len(tiles)).tolist())
        tissue = ((index, pixels) for index, pixels in read if pixels is not None)
        for index, pixels in islice(tissue, most):
            digest = pixel_digest(pixels)
            path = folder / f"{digest}.png"
            Image.fromarray(pixels).save(path, compress_level=1)
            label = tiles.label(index) or slide.label
            cases.append(replace(slide, source=path, label=label, digest=digest))
    return cases
