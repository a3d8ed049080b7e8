"""Drawing accepted cases at random, for a reader to check."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError

PATIENT_HASH = "patient_hash"


@dataclass(frozen=True)
class AuditDraw:
    """A model always draws the same cases, so that predicting again wastes no reader's labels.

    Its own training images would flatter it, and are never drawn.
    """

    share: float | None

    def __post_init__(self) -> None:
        if self.share is not None and not 0 < self.share <= 1:
            raise DubitoError(
                "--audit takes the share of accepted cases to review, such as 0.1, not "
                f"{self.share:g}."
            )

    def __call__(self, rows: Predictions) -> Predictions:
        if self.share is None:
            return rows
        lots = map(_lot, rows.extra["model"], rows.paths, rows.evidence.atypicality)
        marks = [
            "yes" if is_accepted and lot < self.share and case.role not in ("fit", "tune") else None
            for is_accepted, lot, case in zip(rows.accepted, lots, rows.identities, strict=True)
        ]
        patients = [case.patient and patient_hash(case.patient) for case in rows.identities]
        return replace(rows, extra=rows.extra | {"audit": marks, PATIENT_HASH: patients})


def patient_hash(patient: str) -> str:
    """Tells an audit which rows are one patient's, without writing their id into the table."""
    return "p" + hashlib.sha256(ascii(patient).encode()).hexdigest()[:12]


def _lot(model_id: str, name: str, atypicality: float) -> float:
    try:
        case = f"{Path(name).resolve()} {Path(name).stat().st_size}"
    except (OSError, ValueError):  # no file. Its name may repeat in every call, as arrays' do
        case = f"{name} {atypicality:.3f}"
    digest = hashlib.sha256(f"{model_id} {case!a}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48
