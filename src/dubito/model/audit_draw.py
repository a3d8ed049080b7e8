"""Drawing accepted cases at random, for a reader to check."""

import hashlib
from dataclasses import replace
from pathlib import Path

from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError


class AuditDraw:
    """A model always draws the same cases, so that predicting again wastes no reader's labels."""

    def __init__(self, share: float | None, model_id: str) -> None:
        if share is not None and not 0 < share <= 1:
            raise DubitoError(
                f"--audit takes the share of accepted cases to review, such as 0.1, not {share:g}."
            )
        self._share, self._model_id = share, model_id

    def __call__(self, rows: Predictions) -> Predictions:
        if self._share is None:
            return rows
        lots = map(self._lot, rows.paths, rows.evidence.atypicality)
        drawn = (ok and lot < self._share for ok, lot in zip(rows.accepted, lots, strict=True))
        return replace(rows, extra=rows.extra | {"audit": ["yes" if x else None for x in drawn]})

    def _lot(self, name: str, atypicality: float) -> float:
        try:
            case = f"{Path(name).resolve()} {Path(name).stat().st_size}"
        except (OSError, ValueError):  # no file. Its name may repeat in every call, as arrays' do
            case = f"{name} {atypicality:.3f}"
        digest = hashlib.sha256(f"{self._model_id} {case!a}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48
