"""The cases to review, from a table of predictions or of suspect labels."""

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dubito.data.cases import Case, listing
from dubito.model.prediction_files import read_prediction_rows
from dubito.readers.parts import Gathered, files_of
from dubito.service.review.fingerprints import is_file
from dubito.support.errors import DubitoError

FINDING_CLASSES = ABSENT, PRESENT = ("absent", "present")

# All that a reader is shown of a row. An evaluation's true `label` is left out on purpose.
_WORDS = (
    *("path", "finding", "status", "prediction", "decision", "reason", "prediction_set"),
    *("quality", "decided_by", "model"),
)
_NUMBERS = (
    *("confidence", "entropy", "mutual_information", "variation_ratio", "aleatoric"),
    *("piw", "pv", "logit_variance", "tiles", "tiles_used", "parts", "parts_total"),
)
_SUSPECT_COLUMNS = {"path", "label", "suggested", "score"}
_REMEDY = (
    "Give --cases a table that `dubito predict` or `dubito evaluate` wrote, "
    "or a study's label-review.csv."
)

Row = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Described:
    """The cases that a folder's files make, with their regions."""

    folder: Path
    cases: Sequence[Case]
    column: str | None  # the one that gathered them

    @cached_property
    def gathered(self) -> dict[str, Any]:
        """Not the files that are cases of their own, which go by their paths."""
        cases = (case for case in self.cases if isinstance(case.source, Gathered))
        return {case.path: case.source for case in cases if case.source.names != (case.path,)}

    @cached_property
    def by_file(self) -> dict[Path, Any]:
        return {Path(files_of(case.source)[0]).resolve(): case.source for case in self.cases}


@dataclass(frozen=True, eq=False)
class ListedCase:
    file: Path  # absolute. For a case of several files, its name within their folder
    rows: dict[str, Row]  # by finding, which is "" where a case has a single label
    audited: set[str] = field(default_factory=set)  # the findings that were drawn for audit
    source: Any = None  # where that is more than the file
    column: str | None = None  # the one that gathered its files, if it has several
    is_random: bool = False  # whether it would be listed whatever the model had said of it
    may_be_drawn: bool = False  # whether an audit was drawing cases when it was answered
    arrival: int = 0  # in a store, the number of its answer

    @property
    def files(self) -> list[Path]:
        return list(map(Path, files_of(self.source))) if self.column else [self.file]

    @property
    def parts(self) -> str:
        """As `Review.parts` keeps them."""
        files = list(map(str, self.files))
        return json.dumps([self.column, self.name, files]) if self.column else ""

    @property
    def id(self) -> str:
        """Says nothing of the file, and is the same after a restart."""
        return hashlib.sha256(os.fsencode(self.file)).hexdigest()[:16]

    @property
    def name(self) -> str:
        return next(iter(self.rows.values()))["path"]


def read_worklist(
    table: Path,
    classes: Sequence[str],
    images: Path | None = None,
    everything: bool = False,
    described: Described | None = None,
    grades: Sequence[str] = (),
) -> list[ListedCase]:
    """Referred cases come most doubtful first, and suspect labels in the table's order.

    Where the classes are these `grades`, that is the case whose error is likely to be largest.
    With `everything`, or with cases drawn for audit, the order is unrelated to the model.
    """
    raw = [
        row
        for row in read_prediction_rows(table, _REMEDY)
        if row.get("condition") in (None, "", "clean")
    ]
    if not raw:
        raise DubitoError(f"{table} holds no prediction of an unaltered image. {_REMEDY}")
    classes = FINDING_CLASSES if raw[0].get("finding") else classes
    if are_suspects := raw[0].keys() >= _SUSPECT_COLUMNS:
        rows = [_suspect(table, row, classes) for row in raw]
    else:
        _check_columns(table, raw[0], classes)
        rows = [_prediction(table, row, classes) for row in raw]
    drawn = [row.get("audit") == "yes" for row in raw]
    wanted = {
        row["path"]
        for row, is_drawn in zip(rows, drawn, strict=True)
        if everything or is_drawn or row["decision"] != "accept"
    }
    if not wanted:
        logger.info(f"{table} refers no case. --all reviews the accepted ones.")
        return []
    gathered = described.gathered if described else {}
    files = sorted(wanted - gathered.keys())
    if described and wanted & gathered.keys():
        folder = described.folder
    else:
        folder = _images_folder(table, files, images)

    def listed(name: str) -> ListedCase:
        file = _locate(folder, name)
        if described and name in gathered:
            return ListedCase(file, {}, source=gathered[name], column=described.column)
        file = file if is_file(file) or not gathered else _locate(Path.cwd(), name)
        return ListedCase(file, {}, source=described and described.by_file.get(file.resolve()))

    cases: dict[Path, ListedCase] = {}
    for row, is_drawn in zip(rows, drawn, strict=True):
        if row["path"] in wanted:
            case, finding = listed(row["path"]), row["finding"] or ""
            case = cases.setdefault(case.file, case)
            case.rows[finding] = row
            case.audited.update([finding] * is_drawn)
    if missing := [case.name for case in cases.values() if not all(map(is_file, case.files))]:
        logger.warning(f"{len(missing):,} of the files are missing: {listing(missing, 3)}.")
    # A table of predictions follows its folders, which may be the labels.
    shuffled = sorted(cases.values(), key=lambda case: case.id)
    if everything and not are_suspects:
        return [replace(case, is_random=True) for case in shuffled]
    if everything or any(drawn):
        return shuffled
    if are_suspects:
        return list(cases.values())
    return sorted(shuffled, key=partial(_closeness, grades) if grades else _sureness)


def _sureness(case: ListedCase) -> float:
    """An image with no score comes first, but a file that cannot be shown comes last."""
    referred = [row for row in case.rows.values() if row["decision"] == "refer"]
    sureness = (math.inf if r["status"] == "error" else r["confidence"] or 0 for r in referred)
    return min(sureness, default=1)


def _closeness(grades: Sequence[str], case: ListedCase) -> float:
    """Minus the number of grades by which the answer is expected to be off."""
    if (row := case.rows[""])["prediction"] not in grades:
        return math.inf if row["status"] == "error" else -math.inf
    called = grades.index(row["prediction"])
    return -sum(abs(rank - called) * (row[f"p_{name}"] or 0) for rank, name in enumerate(grades))


def _check_columns(table: Path, first: Mapping[str, Any], classes: Sequence[str]) -> None:
    if absent := [name for name in ("path", "decision", "confidence") if name not in first]:
        raise DubitoError(f"{table} has no column {listing(absent)}. {_REMEDY}")
    theirs = [name.removeprefix("p_") for name in first if name.startswith("p_")]
    if set(theirs) != set(classes):
        raise DubitoError(
            f"{table} has probabilities for {listing(theirs) or 'no class'}, but the model's "
            f"classes are {listing(classes)}. Serve the model that made the table."
        )


def _prediction(table: Path, row: Mapping[str, Any], classes: Sequence[str]) -> Row:
    words = {name: _word(row, name) for name in _WORDS}
    if not words["path"] or words["decision"] not in ("accept", "refer"):
        raise DubitoError(
            f"{table} has a row with the path {row.get('path')!r} and the decision "
            f"{row.get('decision')!r}. It may be cut short: remove that row, or predict again."
        )
    numbers = (*_NUMBERS, *(f"p_{name}" for name in classes))
    return words | {name: _number(table, row, name) for name in numbers}


def _suspect(table: Path, row: Mapping[str, Any], classes: Sequence[str]) -> Row:
    """A label that the other cases speak against. The model has made no decision on it."""
    path, label, suggested = (_word(row, name) for name in ("path", "label", "suggested"))
    if not path or label not in classes or suggested not in classes:
        raise DubitoError(
            f"{table} has a row with the path {path!r}, the label {label!r} and the suggestion "
            f"{suggested!r}, but the model's classes are {listing(classes)}. "
            "Serve the model of the same study, or remove that row."
        )
    words = {"path": path, "finding": _word(row, "finding"), "label": label}
    return words | {"prediction": suggested, "decision": "", "score": _number(table, row, "score")}


def _word(row: Mapping[str, Any], name: str) -> str | None:
    return str(row.get(name) or "") or None


def _number(table: Path, row: Mapping[str, Any], name: str) -> float | None:
    cell = row.get(name)
    try:  # a spreadsheet may have saved it with a decimal comma
        value = math.nan if cell in (None, "") else float(str(cell).replace(",", "."))
    except ValueError:
        raise DubitoError(
            f"{table}: the {name} of {row['path']} is {cell!r}, not a number. {_REMEDY}"
        ) from None
    return value if math.isfinite(value) else None


def _images_folder(table: Path, names: Sequence[str], images: Path | None) -> Path:
    """Relative paths start where `predict` ran, which the table does not say."""
    guesses = [images] if images else [Path.cwd(), *table.resolve().parents]
    sample = names[:: max(len(names) // 200, 1)]
    found = {
        folder: frozenset(
            file.resolve() for name in sample if is_file(file := _locate(folder, name))
        )
        for folder in guesses
    }
    best = max(guesses, key=lambda folder: len(found[folder]))
    remedy = "Give the folder that its paths start from with --images."
    if not found[best]:
        remedy += " If they name cases of several images, give their table with --metadata."
        raise DubitoError(f"Cannot find the files of {table}, such as {names[0]}. {remedy}")
    for rival in guesses:
        if found[rival] - found[best]:
            raise DubitoError(f"The files of {table} could be in {best} or in {rival}. {remedy}")
    return best


def _locate(folder: Path, name: str) -> Path:
    # CSV spells out the bytes of a name that is not valid UTF-8.
    name = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), name)
    file = (folder / name).absolute()
    return file.parent.resolve() / file.name if ".." in file.parts else file
