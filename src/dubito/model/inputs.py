"""From the sources of cases to batches of pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.readers.images import ImageSource, load_pixels
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.parts import Reader
from dubito.support.errors import DubitoError, UnreadableImageError


def load_batch(
    sources: Sequence[ImageSource], size: int, scale: Scale = PER_FILE
) -> tuple[Tensor, list[str | None]]:
    """Pixels (N, 3, size, size), and the cause for each that is unreadable and left black."""
    pixels = torch.zeros(len(sources), 3, size, size)
    causes: list[str | None] = [None] * len(sources)
    for row, source in enumerate(sources):
        try:
            pixels[row] = torch.from_numpy(load_pixels(source, size, scale)).permute(2, 0, 1)
        except UnreadableImageError as error:
            causes[row] = error.cause
    return pixels, causes


def load_case(source: Any, size: int, reader: Reader) -> Tensor:
    """The pixels of its parts (parts, 3, size, size)."""
    return as_tensor(reader.load(source, size))


def as_tensor(parts: np.ndarray) -> Tensor:
    return torch.from_numpy(parts).permute(0, 3, 1, 2).contiguous()


def load_checked(case: Case, size: int, reader: Reader) -> Tensor:
    """`load_case`, for one that was readable a moment ago, and that training depends on."""
    try:
        return load_case(case.source, size, reader)
    except UnreadableImageError as error:
        message = f"{case.path} changed during training: {error.cause}. Run it again."
        raise DubitoError(message) from None
