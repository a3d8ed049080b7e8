"""Which of the cases that arrive tell something new about their source.

Twenty copies of one image are one observation, and the model's own training images are none.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dubito.data.cases import Case
from dubito.data.duplicates import detail_of
from dubito.data.patients import is_placeholder, patient_key
from dubito.data.sites import site_of
from dubito.data.sketches import VIEWS, WORDS, are_known, sketch
from dubito.decision.drift import CASES_PER_UNIT
from dubito.readers.images import dicom_tag, grey_thumbnail
from dubito.readers.parts import files_of

_REMEMBERED = 4096  # recent cases, so that memory stays flat
_COPY_REACH = 48  # bits of a sketch. A re-saved copy differs by fewer, and a look-alike by far more


@dataclass(frozen=True)
class Identity:
    sketches: np.ndarray  # (parts, VIEWS, WORDS), of the parts that are not almost blank
    patient: str | None
    site: str | None  # as its row names it
    role: str | None  # that this image had in making the model

    @classmethod
    def of(cls, case: Case, sketches: np.ndarray, role: str | None = None) -> Self:
        return cls(sketches, _patient_of(case), site_of(case), role)


def sketches_of(images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return sketches_of_thumbnails(map(grey_thumbnail, images))


def sketches_of_thumbnails(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    found = np.array([sketch(detail_of(each)) for each in thumbnails], "<u8")
    found = found.reshape(-1, VIEWS, WORDS).view("<i8")
    return found[found.any(axis=(1, 2))]


def _patient_of(case: Case) -> str | None:
    """By the table, or else by the DICOM header."""
    files: Sequence[Any] = files_of(case.source)
    written = case.group or (dicom_tag(files[0], "PatientID") if files else None)
    return patient_key(written) if written and not is_placeholder(written) else None


class Repeats:
    def __init__(self) -> None:
        self._sketches = np.zeros((0, WORDS), "<i8")
        self._patients: OrderedDict[str, int] = OrderedDict()

    def is_new(self, case: Identity) -> bool:
        """False for an image of the model's own, a copy, and a patient's images after a few."""
        if case.role:
            return False
        if len(case.sketches) and are_known(case.sketches, self._sketches, _COPY_REACH).all():
            return False
        self._sketches = np.vstack([self._sketches, case.sketches[:, 0]])[-_REMEMBERED:]
        if case.patient is None:
            return True
        self._patients[case.patient] = self._patients.pop(case.patient, 0) + 1
        if len(self._patients) > _REMEMBERED:
            self._patients.popitem(last=False)
        return self._patients[case.patient] <= CASES_PER_UNIT
