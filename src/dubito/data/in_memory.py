"""A data set from images that a program holds: arrays, Pillow images or paths."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dubito.data.cases import Case, Dataset, classes_of, composed
from dubito.data.classes import class_problems
from dubito.data.regions import check_box_form
from dubito.data.tables.labels import cases_from_table
from dubito.data.tables.options import TableOptions
from dubito.readers.images import decode
from dubito.readers.sources import ImageSource, path_of
from dubito.readers.volumes.frames import is_volume
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.outputs import as_inputs

Images = Iterable[ImageSource]  # a stack of arrays too
Values = Iterable[Any]  # one for each image

_ROOT = Path("the given data")  # as messages name it
_CHANNELS = (1, 3, 4)
_PLACE = "place among the images"
_STACK = "(images, height, width) or (images, height, width, channels)"


@dataclass(frozen=True)
class Grouped:
    """Images with each one's patient, which travel as one argument."""

    images: Images
    groups: Values | None


def with_groups(data: Any, groups: Values | None) -> Any:
    if groups is not None and isinstance(data, str | os.PathLike):
        raise DubitoError(
            "`groups` goes with a list or an array of images. For a folder, put the patients in a "
            "column of the label table."
        )
    return data if groups is None else Grouped(data, groups)


def dataset_of(data: Images | Grouped, labels: Any, table: TableOptions) -> Dataset:
    """`labels` holds a label for each image, or is a DataFrame with a row for each, in order."""
    images, groups = (data.images, data.groups) if isinstance(data, Grouped) else (data, None)
    names, sources = named_images(images)
    if labels is None or isinstance(labels, str | os.PathLike | Mapping):
        raise DubitoError(
            "With a list or an array of images, `labels` must hold a label for each image, or be "
            "a DataFrame with a row for each, in the same order."
        )
    patients = [None] * len(names) if groups is None else _texts(groups, len(names), "groups")
    if hasattr(labels, "columns"):
        found = _from_frame(names, sources, labels, patients, table)
    elif table != TableOptions():
        raise DubitoError("These settings read a table's columns. Give `labels` as a DataFrame.")
    else:
        cases = map(Case, names, sources, label_names(labels, len(names)), patients)
        found = Dataset(_ROOT, tuple(cases), ())
    return replace(completed(found, table), inputs=as_inputs(*sources))


def completed(found: Dataset, table: TableOptions) -> Dataset:
    """With its classes, and checked as a whole."""
    if table.region_column:
        check_box_form(found.cases, table.region_column, labelled=True)
    classes = classes_of(found.cases)
    problems = (*found.problems, *class_problems(() if found.finding_columns else classes))
    return replace(found, classes=classes, problems=problems)


def named_images(images: Images) -> tuple[list[str], list[ImageSource]]:
    """A name of its own for each. A wrong array is a fault in the caller's code, so it raises."""
    names, sources, uses = [], [], Counter[str]()
    for place, image in enumerate(_listed(images)):
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {place}"
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
        sources.append(path_of(image) or _checked(image, name))
    if not sources:
        raise DubitoError("There are no images. Give arrays, Pillow images or paths.")
    return names, sources


def label_names(labels: Values, count: int) -> list[str]:
    values = _one_each(labels, count, "labels")
    if odd := [x for x in values if isinstance(x, float) and np.isfinite(x) and x % 1]:
        raise DubitoError(  # scikit-learn's estimator checks look for the first words
            f"Unknown label type: the labels are continuous numbers, such as {odd[0]:g}. "
            "Give each image a class."
        )
    names = _texts(values, count, "labels")
    if None in names:
        raise DubitoError(
            f"{names.count(None):,} images have no label, such as image {names.index(None)}. "
            "Leave those images out."
        )
    return list(map(str, names))


def _texts(values: Values, count: int, what: str) -> list[Any]:
    """Each as a table's cell would hold it, and None where it is missing."""
    import pandas as pd

    def text(value: Any) -> str | None:
        if pd.isna(value):
            return None
        is_whole = isinstance(value, float) and value.is_integer()
        return composed(str(int(value) if is_whole else value)).strip() or None

    return list(map(text, _one_each(values, count, what)))


def _one_each(values: Values, count: int, what: str) -> list[Any]:
    is_array = hasattr(values, "__array__") or not isinstance(values, Iterable)
    array = np.asarray(values if is_array or isinstance(values, str) else list(values), object)
    if array.shape not in ((count,), (count, 1)):
        raise DubitoError(
            f"There are {count:,} images, but `{what}` has the shape {array.shape}. "
            "Give one value for each image."
        )
    return [x.item() if isinstance(x, np.generic) else x for x in array.ravel()]


def _listed(images: Any) -> list[Any]:
    if hasattr(images, "columns"):
        if images.shape[1] != 1:
            raise DubitoError(
                "The images are a table of several columns. Give its column of paths as the "
                "images, and the table as `labels`."
            )
        return list(images.iloc[:, 0])
    if isinstance(images, str | bytes | os.PathLike | Mapping) or not isinstance(images, Iterable):
        raise DubitoError(
            f"Give a list of arrays, Pillow images or paths, or an array {_STACK}, "
            f"not one {type(images).__name__}."
        )
    if hasattr(images, "__array__"):
        images = np.asarray(images)
        if images.dtype.kind in "OUS":
            return list(images.ravel() if images.shape[1:] == (1,) else images)
        if images.ndim < 3 or (images.ndim == 3 and images.shape[2] in _CHANNELS):
            raise DubitoError(
                f"An array of the shape {images.shape} is not a stack of images. "
                f"Reshape it to {_STACK}."
            )
    return list(images)


def _checked(image: Any, name: str) -> ImageSource:
    if isinstance(image, bytes | Image.Image):
        return image
    if not hasattr(image, "__array__"):
        raise DubitoError(
            f"{name} is a {type(image).__name__}. Give arrays, Pillow images or paths."
        )
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] in _CHANNELS and array.shape[2] not in _CHANNELS:
        raise DubitoError(
            f"{name} has the shape {array.shape}, with its channels first. "
            "Put them last, with `numpy.moveaxis(images, -3, -1)`."
        )
    try:
        if not is_volume(array):
            decode(array)
    except UnreadableImageError as error:
        raise DubitoError(f"{name} cannot be used: it is {error.cause}.") from None
    return array


def _from_frame(
    names: Sequence[str],
    sources: Sequence[ImageSource],
    frame: Any,
    patients: Sequence[str | None],
    table: TableOptions,
) -> Dataset:
    """The frame is read as any label table is, with a column added that pairs rows with images."""
    if len(frame) != len(names):
        raise DubitoError(
            f"There are {len(names):,} images, but `labels` has {len(frame):,} rows. "
            "Give one row for each image, in the same order."
        )
    keys = {f"{place}.png": place for place in range(len(names))}
    found = cases_from_table(
        frame.assign(**{_PLACE: list(keys)}),
        _ROOT,
        dict(zip(keys, sources, strict=True)),
        {},
        table.model_copy(update={"image_column": _PLACE}),
    )
    placed = ((case, keys[case.path]) for case in found.cases)
    cases = [replace(c, path=names[i], group=patients[i] or c.group) for c, i in placed]
    problems = [
        replace(p, path=names[keys[p.path]]) if p.path in keys else p for p in found.problems
    ]
    return replace(found, cases=tuple(cases), problems=tuple(problems))
