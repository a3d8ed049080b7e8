"""One pass over every image: is it readable, whose is it, and is it a copy of another?"""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dubito.data.cases import Case, Dataset, Problem, classes_of, listing
from dubito.data.duplicates import FINGERPRINT, find_copies, fingerprint
from dubito.data.masks import Look, look_of, without_masks
from dubito.data.patients import with_patients
from dubito.data.units import link_cases
from dubito.readers.files import other_levels
from dubito.readers.images import decode, dicom_tag, pixel_digest
from dubito.readers.intensity import PER_FILE, NotingScale, Scale
from dubito.readers.parts import files_of
from dubito.readers.regions import NoRegionError
from dubito.readers.sources import ImageSource, NotACaseError, WholeSlideError
from dubito.support.errors import UnreadableImageError
from dubito.support.prefetch import prefetched
from dubito.support.progress import progress

Reader = Callable[[ImageSource, Scale], np.ndarray]

_MOST_THREADS = 4  # each holds a full-size image
_LARGEST_BATCH = 32
NOT_A_CASE = "not-a-case"


class _Reading(NamedTuple):
    digest: str
    fingerprint: np.ndarray
    patient: str | None
    look: Look
    depth: int | None  # where it is guessed from the brightest pixel

    @property
    def sketch(self) -> bytes | None:
        words = self.fingerprint["sketch"]
        return words.tobytes() if words.any() else None


def survey(dataset: Dataset, *, read: Reader = decode, scale: Scale = PER_FILE) -> Dataset:
    """Fill in each case's `digest`, `group` and `unit`, and set the unreadable cases aside."""
    dataset = _one_case_per_slide(dataset)
    cases: list[Case] = []
    patients: list[str | None] = []
    looks: list[Look] = []
    depths: list[int | None] = []
    unreadable, problems = list(dataset.unreadable), list(dataset.problems)
    prints = np.zeros(len(dataset.cases), FINGERPRINT)
    with progress("Checking images", len(dataset.cases)) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # decoders' remarks on files that they go on to read
        for case, reading in zip(dataset.cases, _read_all(dataset.cases, read, scale), strict=True):
            if isinstance(reading, Problem):
                if reading.kind != NOT_A_CASE:
                    unreadable.append(case)
                problems.append(reading)
            else:
                prints[len(cases)] = reading.fingerprint
                cases.append(replace(case, digest=reading.digest, sketch=reading.sketch))
                patients.append(reading.patient)
                looks.append(reading.look)
                depths.append(reading.depth)
            bar.update()

    read_classes = classes_of(cases)
    kept, masks = without_masks(cases, looks)
    problems += differing_depths({cases[i].path: depths[i] for i in kept})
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


def _one_case_per_slide(dataset: Dataset) -> Dataset:
    cases = dataset.cases
    spare = other_levels([case.source for case in cases])
    problems = (
        Problem(cases[index].path, "slide-part", f"left out: it is part of {cases[main].path}")
        for index, main in spare.items()
    )
    kept = tuple(case for index, case in enumerate(cases) if index not in spare)
    return replace(dataset, cases=kept, problems=(*dataset.problems, *problems))


def _read_all(cases: Sequence[Case], read: Reader, scale: Scale) -> Iterator[_Reading | Problem]:
    """In order, with only a few batches under way, so that memory stays flat."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    size = min(len(cases) // 100 + 1, _LARGEST_BATCH)
    batches = (cases[start : start + size] for start in range(0, len(cases), size))
    for readings in prefetched(lambda b: [_read(c, read, scale) for c in b], batches, threads):
        yield from readings


def _read(case: Case, read: Reader, scale: Scale) -> _Reading | Problem:
    noting = NotingScale(window=scale.window, white=scale.white)
    try:
        pixels = read(case.source, noting)
    except WholeSlideError as error:
        return Problem(case.path, "whole-slide", error.cause)
    except NoRegionError as error:
        return Problem(case.path, "no-region", error.cause)
    except NotACaseError as error:
        return Problem(case.path, NOT_A_CASE, f"left out: {error.cause}")
    except UnreadableImageError as error:
        return Problem(case.path, "unreadable", error.cause)
    patient = dicom_tag(files_of(case.source)[0], "PatientID")
    depth = next(iter(noting.depths), None)
    return _Reading(pixel_digest(pixels), fingerprint(pixels), patient, look_of(pixels), depth)


def differing_depths(depths: Mapping[str, int | None]) -> list[Problem]:
    """`depths` has, by path, the bit depth that was guessed for an image, if one was."""
    paths = defaultdict(list)
    for path, bits in depths.items():
        if bits:
            paths[bits].append(path)
    if len(paths) < 2:
        return []
    counts = ", ".join(f"{len(paths[bits]):,} as {bits}-bit" for bits in sorted(paths))
    usual = max(paths, key=lambda bits: (len(paths[bits]), -bits))
    odd = [path for bits in paths if bits != usual for path in paths[bits]]
    message = (
        f"the images' bit depths differ, going by the brightest pixel of each: {counts}. So one "
        f"value has another brightness in {listing(odd, 3)}. To read all on one scale, give the "
        f"value of white to `train`, such as --set intensity.white={2**usual - 1}"
    )
    return [Problem("", "mixed-depths", message)]
