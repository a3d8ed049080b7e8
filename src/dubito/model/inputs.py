"""From the sources of cases to batches of pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.readers.images import load_pixels
from dubito.readers.parts import Reader
from dubito.readers.sources import ImageSource
from dubito.support.errors import DubitoError, UnreadableImageError


def load_batch(sources: Sequence[ImageSource], size: int) -> Tensor:
    """The pixels of single images (N, 3, size, size)."""
    return as_tensor(np.stack([load_pixels(source, size) for source in sources]))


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
