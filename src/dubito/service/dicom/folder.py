"""The folder that `predict --dicom-out` fills with the results that a node would send."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pydicom

from dubito.data.cases import Case, listing
from dubito.readers.dicom.documents import no_image, scout
from dubito.readers.parts import files_of
from dubito.readers.sources import path_of
from dubito.service.database import now
from dubito.service.dicom.instances import has_uids, instance_id
from dubito.service.dicom.results import KINDS, Result, make
from dubito.service.record import Row
from dubito.support.files import expanded, replacing
from dubito.support.progress import progress

if TYPE_CHECKING:  # an export runs without PyTorch
    from dubito.model.model import Model

logger = logging.getLogger(__name__)


def write_results(folder: Path, model: "Model", cases: Sequence[Case], rows: Sequence[Row]) -> None:
    """A file is named by its UID, so one that is already there holds this answer, and stays."""
    by_case: dict[str, dict[str | None, Row]] = {}
    for row in rows:
        by_case.setdefault(row["path"], {})[row.get("finding")] = row
    without = []
    with progress("Writing DICOM", len(cases), "case") as bar:
        for case in cases:
            if result := _result(model, case, list(by_case[case.path].values())):
                _write(expanded(folder), model, result)
            else:
                without.append(case.path)
            bar.update()
    if without:
        logger.warning(
            f"{len(without):,} cases get no DICOM result, since they are not DICOM files with "
            f"UIDs: {listing(without, 3)}."
        )


def _result(model: "Model", case: Case, rows: Sequence[Row]) -> Result | None:
    files = {}
    for file in map(path_of, files_of(case.source)):
        if file is None:
            return None
        try:
            dataset = pydicom.dcmread(file, force=True)
            if not has_uids(dataset):
                return None
            if not no_image(dataset) and not (model.reader.has_parts and scout(dataset)):
                files[instance_id(dataset)] = file
        except Exception:  # a parser raises every type there is on damaged input
            return None
    ids = sorted(files)
    return Result(rows, [files[each] for each in ids], ids, now()) if files else None


def _write(folder: Path, model: "Model", result: Result) -> None:
    for kind in KINDS:
        if not (path := folder / f"{kind}-{result.uid(kind)}.dcm").exists():
            with replacing(path) as draft:
                make(kind, result, model).save_as(draft, enforce_file_format=True)
