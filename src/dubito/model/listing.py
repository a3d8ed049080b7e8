"""From whatever a caller has, to named cases."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dubito.data.cases import Case
from dubito.data.headers import with_header_covariates
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.model.metadata import describe_inputs
from dubito.readers.files import find_inputs
from dubito.readers.parts import Reader
from dubito.readers.sources import ImageSource
from dubito.support.errors import DubitoError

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
    if metadata is not None:
        raise DubitoError("Metadata describes files. Give a list of them, not a mapping.")
    cases = [Case(str(name), reader.joined(*list_inputs(x)), "") for name, x in inputs.items()]
    remedy = "Give a list of files, not a mapping, and a table as `metadata`."
    return with_header_covariates(cases, options.covariates, remedy)


def list_inputs(inputs: Inputs) -> tuple[list[str], list[Any]]:
    """Names and sources in input order, with folders expanded. An array is named by its place."""
    if (torch := sys.modules.get("torch")) and isinstance(inputs, torch.Tensor):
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
