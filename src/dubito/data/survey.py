"""One pass over every image: is it readable, whose is it, and is it a copy of another?"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dubito.data.cases import Case, Dataset, Problem, classes_of
from dubito.data.duplicates import FINGERPRINT, find_copies, fingerprint
from dubito.data.masks import Look, look_of, without_masks
from dubito.data.patients import with_patients
from dubito.data.units import link_cases
from dubito.readers.files import content_kind
from dubito.readers.images import ImageSource, WholeSlideError, decode, pixel_digest
from dubito.support.errors import UnreadableImageError
from dubito.support.prefetch import prefetched
from dubito.support.progress import progress

Reader = Callable[[ImageSource], np.ndarray]

_MOST_THREADS = 4  # each holds a full-size image
_LARGEST_BATCH = 32


class _Reading(NamedTuple):
    digest: str
    fingerprint: np.ndarray
    patient: str | None
    look: Look


def survey(dataset: Dataset, *, read: Reader = decode) -> Dataset:
    """Fill in each case's `digest`, `group` and `unit`, and set the unreadable cases aside."""
    cases: list[Case] = []
    patients: list[str | None] = []
    looks: list[Look] = []
    unreadable, problems = list(dataset.unreadable), list(dataset.problems)
    prints = np.zeros(len(dataset.cases), FINGERPRINT)
    with progress("Checking images", len(dataset.cases)) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # decoders' remarks on files that they go on to read
        for case, reading in zip(dataset.cases, _read_all(dataset.cases, read), strict=True):
            if isinstance(reading, Problem):
                unreadable.append(case)
                problems.append(reading)
            else:
                prints[len(cases)] = reading.fingerprint
                cases.append(replace(case, digest=reading.digest))
                patients.append(reading.patient)
                looks.append(reading.look)
            bar.update()

    read_classes = classes_of(cases)
    kept, masks = without_masks([case.path for case in cases], looks)
    cases, remarks = with_patients([cases[i] for i in kept], [patients[i] for i in kept])
    problems += masks + remarks
    # Identical images are searched for once, or they would crowd each other's neighbours.
    distinct = list({case.digest: index for index, case in enumerate(cases)}.values())
    copies = [
        (distinct[a], distinct[b]) for a, b in find_copies(prints[[kept[i] for i in distinct]])
    ]
    cases, found = link_cases(cases, copies)
    problems += found
    problems += [
        Problem("", "empty-class", f"class '{name}' has no readable image")
        for name in dataset.classes
        if cases and name not in read_classes
    ]
    return replace(
        dataset,
        cases=tuple(cases),
        classes=classes_of(cases),
        problems=tuple(problems),
        unreadable=tuple(unreadable),
    )


def _read_all(cases: Sequence[Case], read: Reader) -> Iterator[_Reading | Problem]:
    """In order, with only a few batches under way, so that memory stays flat."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    size = min(len(cases) // 100 + 1, _LARGEST_BATCH)
    batches = (cases[start : start + size] for start in range(0, len(cases), size))
    for readings in prefetched(lambda batch: [_read(c, read) for c in batch], batches, threads):
        yield from readings


def _read(case: Case, read: Reader) -> _Reading | Problem:
    try:
        pixels = read(case.source)
    except WholeSlideError as error:
        return Problem(case.path, "whole-slide", error.cause)
    except UnreadableImageError as error:
        return Problem(case.path, "unreadable", error.cause)
    patient = None if case.group else _patient(case.source)
    return _Reading(pixel_digest(pixels), fingerprint(pixels), patient, look_of(pixels))


def _patient(source: ImageSource) -> str | None:
    if not isinstance(source, str | os.PathLike) or content_kind(source) != "dicom":
        return None
    from dubito.readers.dicom import patient_id

    return patient_id(Path(source))
