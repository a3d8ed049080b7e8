"""From whatever a caller has, to named sources, to batches of pixels."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.model.metadata import describe_inputs
from dubito.readers.files import find_inputs
from dubito.readers.images import ImageSource, load_pixels
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.parts import Reader
from dubito.support.errors import DubitoError, UnreadableImageError

Inputs = ImageSource | Iterable[ImageSource]
Cases = Inputs | Mapping[str, Inputs]  # a mapping gives the parts of each named case


def list_cases(
    inputs: Cases, reader: Reader, options: TableOptions, metadata: "LabelTable | None" = None
) -> list[Case]:
    """The cases to predict, which have no labels."""
    if not isinstance(inputs, Mapping):
        return describe_inputs(*list_inputs(inputs), metadata, options)
    if not inputs:
        raise DubitoError("There are no patches among the inputs. Give their files or folders.")
    if metadata is not None or options.covariates:
        raise DubitoError("Metadata describes files. Give a list of them, not a mapping.")
    return [Case(str(name), reader.joined(*list_inputs(x)), "") for name, x in inputs.items()]


def list_inputs(inputs: Inputs) -> tuple[list[str], list[Any]]:
    """Names and sources in input order, with folders expanded. An array is named by its place."""
    if isinstance(inputs, Tensor):
        raise DubitoError("Give a NumPy array (height, width, 3), or several, not a tensor.")
    is_one_array = isinstance(inputs, np.ndarray) and inputs.ndim < 4
    is_one = is_one_array or isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
    names: list[str] = []
    sources: list[Any] = []
    for item in [inputs] if is_one else inputs:  # type: ignore[union-attr]
        if isinstance(item, str | os.PathLike):
            paths = [str(path) for path in find_inputs([item])]
            names += paths
            sources += paths
        else:
            names.append(f"image {len(names)}")
            sources.append(item)
    if not sources:
        raise DubitoError("There are no images among the inputs. Give image files or their folder.")
    return names, sources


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
    return torch.from_numpy(reader.load(source, size)).permute(0, 3, 1, 2).contiguous()


def load_checked(case: Case, size: int, reader: Reader) -> Tensor:
    """`load_case`, for one that was readable a moment ago, and that training depends on."""
    try:
        return load_case(case.source, size, reader)
    except UnreadableImageError as error:
        message = f"{case.path} changed during training: {error.cause}. Run it again."
        raise DubitoError(message) from None


def in_groups(cases: Iterable[Tensor], least: int) -> Iterator[list[Tensor]]:
    """Whole cases, as few at a time as have `least` parts, so that memory stays flat."""
    group: list[Tensor] = []
    for parts in cases:
        group.append(parts)
        if sum(map(len, group)) >= least:
            yield group
            group = []
    if group:
        yield group
