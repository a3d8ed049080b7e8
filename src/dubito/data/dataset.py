"""Listing a data set's cases, without decoding any pixels."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from dubito.data import medmnist
from dubito.data.cases import Case, Dataset, Problem, classes_of, listing
from dubito.data.classes import class_problems
from dubito.data.folders import cases_from_folders
from dubito.data.in_memory import Grouped, Images, dataset_of
from dubito.data.masks import mask_problems, masks_by_name
from dubito.data.tables.labels import cases_from_table
from dubito.data.tables.options import TableOptions
from dubito.readers.files import list_images
from dubito.readers.images import ImageSource
from dubito.support.errors import DubitoError
from dubito.support.locations import expanded
from dubito.support.outputs import as_inputs

__all__ = ["Case", "Dataset", "Problem", "TableOptions", "open_dataset"]

Data: TypeAlias = str | os.PathLike | Images | Grouped
Labels: TypeAlias = Any  # a `LabelTable`, a label for each of some images, or None

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def open_dataset(
    data: Data,
    labels: Labels = None,
    table: TableOptions | None = None,
) -> Dataset:
    """Open class folders, split folders, a folder with a label table, a MedMNIST set, or images."""
    table = table or TableOptions()
    if not isinstance(data, str | os.PathLike):
        return dataset_of(data, labels, table)
    if labels is None and (columns := [*table.findings, *table.covariates]):
        raise DubitoError(
            f"The findings or covariates {listing(columns)} are columns of a table, but none was "
            "given. Add --labels."
        )
    if labels is None and table != TableOptions(case_column=table.case_column):  # a DICOM tag
        raise DubitoError("An option describes a label table, but none was given. Add --labels.")
    root = _locate(data)
    files: Mapping[str, ImageSource]
    skipped: list[str] = []
    if root.is_dir():
        names, skipped = list_images(root)
        files = {name: root / name for name in names}
    else:
        files = medmnist.read_archive(root)

    group_column, masks = None, masks_by_name(files)
    findings: tuple[str, ...] = ()
    if labels is not None:
        cases, problems, group_column, findings = cases_from_table(
            labels, root, files, masks, table
        )
    else:
        cases, problems = cases_from_folders({n: f for n, f in files.items() if n not in masks})
        tables = [
            name for name in skipped if name.lower().endswith(_TABLE_SUFFIXES) and _on_top(name)
        ]
        if not cases:
            raise DubitoError(_why_no_cases(root, len(files), tables))
        hint = "not used: labels come from the folders. For its patients or splits, pass --labels"
        problems += [Problem(name, "unused-table", f"{hint} {root / name}") for name in tables]
    classes = classes_of(cases)
    for case in cases:
        masks.pop(case.path, None)
    problems += [*mask_problems(masks), *class_problems(() if findings else classes)]
    inputs = as_inputs(root, labels)
    found = (tuple(cases), classes, tuple(problems), (), tuple(skipped))
    return Dataset(root, *found, group_column, inputs, findings)


def _locate(data: str | os.PathLike) -> Path:
    if not os.fspath(data):
        raise DubitoError("The data folder has an empty name. For the working folder, give a dot.")
    path = expanded(data)
    if path.is_dir() or (path.is_file() and path.suffix.lower() == ".npz"):
        return path
    if path.exists():
        raise DubitoError(
            f"{path} is a file. Give the folder of images, and any label table with --labels."
        )
    if medmnist.is_name(str(data)):
        return medmnist.fetch(str(data))
    raise DubitoError(
        f"{path}: no such folder. Give a folder of images, a MedMNIST .npz file, "
        "or a MedMNIST name such as breastmnist."
    )


def _on_top(name: str) -> bool:
    return "/" not in name and not name.startswith((".", "~$"))


def _why_no_cases(root: Path, images: int, tables: Sequence[str]) -> str:
    if not images:
        return f"{root} holds no images. Give a folder of JPEG, PNG, TIFF or DICOM files."
    table = root / tables[0] if tables else "TABLE"
    return (
        f"{root} holds {images:,} images but no class folders. "
        f"Put each class in a folder of its own, or pass --labels {table}."
    )
