"""The cases to review, from the table that `predict` or `evaluate` wrote."""

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dubito.data.cases import listing
from dubito.data.tables.sheets import read_table
from dubito.server.fingerprints import is_file
from dubito.support.errors import DubitoError

# All that a reader is shown of a row. An evaluation's true `label` is left out on purpose.
_WORDS = ("path", "status", "prediction", "decision", "reason", "prediction_set")
_NUMBERS = (
    *("confidence", "entropy", "mutual_information", "variation_ratio", "aleatoric"),
    *("piw", "pv", "logit_variance", "tiles", "tiles_used"),
)
_REMEDY = "Give --cases a table that `dubito predict` or `dubito evaluate` wrote."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedCase:
    file: Path  # absolute
    row: dict[str, Any]

    @property
    def id(self) -> str:
        """Says nothing of the file, and is the same after a restart."""
        return hashlib.sha256(os.fsencode(self.file)).hexdigest()[:16]


def read_worklist(
    table: Path, classes: Sequence[str], images: Path | None = None, everything: bool = False
) -> list[ListedCase]:
    """The referred cases, most doubtful first. Or `everything`, in an order unrelated to doubt."""
    rows = [row for row in _read_rows(table) if row.get("condition") in (None, "", "clean")]
    _check_columns(table, rows, classes)
    rows = [_typed(table, row, classes) for row in rows]
    if not everything:
        rows = [row for row in rows if row["decision"] == "refer"]
    if not rows:
        logger.info(f"{table} refers no case. --all reviews the accepted ones.")
        return []
    folder = _images_folder(table, [row["path"] for row in rows], images)
    cases = {case.id: case for case in (ListedCase(_locate(folder, r["path"]), r) for r in rows)}
    if missing := [case.row["path"] for case in cases.values() if not is_file(case.file)]:
        logger.warning(f"{len(missing):,} of the files are missing: {listing(missing, 3)}.")
    # The table's own order follows its folders, which may be the labels.
    shuffled = [cases[name] for name in sorted(cases)]
    return shuffled if everything else sorted(shuffled, key=_sureness)


def _sureness(case: ListedCase) -> float:
    """An image with no score comes first, but a file that cannot be shown comes last."""
    return math.inf if case.row["status"] == "error" else case.row["confidence"] or 0


def _read_rows(table: Path) -> list[dict[str, Any]]:
    if not table.is_file():
        raise DubitoError(f"{table} is not a file. {_REMEDY}")
    if table.suffix.lower() != ".json":
        header, *body = [row.cells for row in read_table(table).sheets[0]] or [[]]
        return [dict(zip(header, cells, strict=False)) for cells in body]
    try:
        rows = json.loads(table.read_bytes())
    except ValueError as error:
        raise DubitoError(f"{table} is not valid JSON: {error}. {_REMEDY}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise DubitoError(f"{table} is not a list of predictions. {_REMEDY}")
    return rows


def _check_columns(table: Path, rows: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> None:
    if not rows:
        raise DubitoError(f"{table} holds no prediction of an unaltered image. {_REMEDY}")
    if absent := [name for name in ("path", "decision", "confidence") if name not in rows[0]]:
        raise DubitoError(f"{table} has no column {listing(absent)}. {_REMEDY}")
    theirs = [name.removeprefix("p_") for name in rows[0] if name.startswith("p_")]
    if set(theirs) != set(classes):
        raise DubitoError(
            f"{table} has probabilities for {listing(theirs) or 'no class'}, but the model's "
            f"classes are {listing(classes)}. Serve the model that made the table."
        )


def _typed(table: Path, row: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    typed: dict[str, Any] = {name: str(row.get(name) or "") or None for name in _WORDS}
    if not typed["path"] or typed["decision"] not in ("accept", "refer"):
        raise DubitoError(
            f"{table} has a row with the path {row.get('path')!r} and the decision "
            f"{row.get('decision')!r}. It may be cut short: remove that row, or predict again."
        )
    for name in (*_NUMBERS, *(f"p_{name}" for name in classes)):
        cell = row.get(name)
        try:  # a spreadsheet may have saved it with a decimal comma
            value = math.nan if cell in (None, "") else float(str(cell).replace(",", "."))
        except ValueError:
            raise DubitoError(
                f"{table}: the {name} of {typed['path']} is {cell!r}, not a number. {_REMEDY}"
            ) from None
        typed[name] = value if math.isfinite(value) else None
    return typed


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
