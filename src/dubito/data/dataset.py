"""Listing a data set's cases, without decoding any pixels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from dubito.data import medmnist
from dubito.data.cases import Dataset, Problem, listing
from dubito.data.folders import cases_from_folders
from dubito.data.headers import with_header_covariates
from dubito.data.in_memory import Grouped, Images, completed, dataset_of
from dubito.data.masks import mask_problems, masks_by_name
from dubito.data.sampling import with_sampling
from dubito.data.tables.labels import cases_from_table
from dubito.data.tables.options import TableOptions
from dubito.readers.files import list_images
from dubito.readers.sources import ImageSource
from dubito.support.errors import DubitoError
from dubito.support.files import expanded
from dubito.support.outputs import as_inputs

Data: TypeAlias = str | os.PathLike | Images | Grouped
Labels: TypeAlias = Any  # a `LabelTable`, a label for each of some images, or None

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".csv.gz", ".tsv.gz")


def open_dataset(
    data: Data,
    labels: Labels = None,
    table: TableOptions | None = None,
) -> Dataset:
    """Open class folders, split folders, a folder with a label table, a MedMNIST set, or images."""
    table = table or TableOptions()
    if not isinstance(data, str | os.PathLike):
        return with_sampling(dataset_of(data, labels, table))
    if labels is None and table.findings:
        raise DubitoError(
            f"The findings {listing(table.findings)} are columns of a table, but none was given. "
            "Add --labels."
        )
    if labels is None and table.needs_table:
        raise DubitoError("An option describes a label table, but none was given. Add --labels.")
    root = _locate(data)
    files: Mapping[str, ImageSource]
    skipped: list[str] = []
    if root.is_dir():
        names, skipped = list_images(root)
        files = {name: root / name for name in names}
    else:
        files = medmnist.read_archive(root)

    masks = masks_by_name(files)
    if labels is None:
        found = _from_folders(root, files, masks, skipped, table)
    else:
        found = cases_from_table(labels, root, files, masks, table)
    found = with_sampling(completed(found, table))
    return replace(found, skipped=tuple(skipped), inputs=as_inputs(root, labels))


def _from_folders(
    root: Path,
    files: Mapping[str, ImageSource],
    masks: Mapping[str, str],
    skipped: Sequence[str],
    table: TableOptions,
) -> Dataset:
    cases, problems = cases_from_folders({n: f for n, f in files.items() if n not in masks})
    tables = [name for name in skipped if name.lower().endswith(_TABLE_SUFFIXES) and _on_top(name)]
    if not cases:
        raise DubitoError(_why_no_cases(root, len(files), tables))
    cases = with_header_covariates(cases, table.covariates, "Add a table that has it as --labels.")
    hint = "not used: labels come from the folders. For its patients or splits, pass --labels"
    problems += [Problem(name, "unused-table", f"{hint} {root / name}") for name in tables]
    return Dataset(root, tuple(cases), (), (*problems, *mask_problems(masks)))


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
