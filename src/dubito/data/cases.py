"""The records that the data layer passes along: cases, problems and the data set of both."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dubito.readers.files import natural_key

SPLIT_OF_ROLE = {"fit": "train", "tune": "val", "calibration": "val", "test": "test"}
NO_ROLE = "excluded"  # how a saved table spells a case that was kept out
NO_FINDING = "no finding"  # the label of a case in which none is present
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True, slots=True)
class Case:
    """What gets one answer. A `Reader` opens its source as parts: an image, or a slide's tiles."""

    path: str  # relative to the data folder, with forward slashes
    source: Any = field(compare=False, repr=False)  # an image, or `Gathered` or `Marked` ones
    label: str
    group: str | None = None  # a patient, lesion or slide
    split: str | None = None  # as supplied: train, val or test
    attributes: Mapping[str, str] = field(default_factory=dict, hash=False)  # such as covariates
    digest: str | None = None
    role: str | None = None  # fit, tune, calibration or test
    unit: str | None = None  # shared by the cases that groups and duplicates tie together
    findings: Mapping[str, bool] = field(default_factory=dict, hash=False)  # those that are known
    sketch: bytes | None = field(default=None, compare=False, repr=False)  # see sketches.py
    described: bool = True  # False if prediction was given or needs a table, and it has no row

    @property
    def labels(self) -> list[str]:
        """The classes that it counts towards: the findings that are present, or its one label."""
        return [name for name, present in self.findings.items() if present] or [self.label]


@dataclass(frozen=True, slots=True)
class Problem:
    path: str  # empty where the problem is the whole set's
    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


@dataclass(frozen=True)
class Dataset:
    root: Path
    cases: tuple[Case, ...]
    classes: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    unreadable: tuple[Case, ...] = ()
    skipped: tuple[str, ...] = ()  # files that are not images
    group_column: str | None = None
    inputs: tuple[Path, ...] = ()  # the folder and any label table, which no output may replace
    finding_columns: tuple[str, ...] = ()  # one column of lists, or else one for each finding

    @cached_property
    def findings(self) -> list[str]:
        return sorted({name for case in self.cases for name in case.findings}, key=natural_key)

    @property
    def lists_findings(self) -> bool:
        return len(self.finding_columns) == 1 and self.findings != list(self.finding_columns)

    def in_role(self, *roles: str) -> list[Case]:
        return [case for case in self.cases if case.role in roles]


def classes_of(cases: Iterable[Case]) -> tuple[str, ...]:
    return tuple(sorted({label for case in cases for label in case.labels}, key=natural_key))


def unit_indices(cases: Sequence[Case]) -> np.ndarray:
    """A number for each patient, or whatever else makes cases depend on one another."""
    numbers: dict[str, int] = {}
    units = (case.unit or case.group or case.path for case in cases)
    return np.array([numbers.setdefault(unit, len(numbers)) for unit in units], dtype=np.int64)


def composed(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", text)


def listing(names: Iterable[str], limit: int = 12) -> str:
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def column_names(cases: Sequence[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case.attributes))
