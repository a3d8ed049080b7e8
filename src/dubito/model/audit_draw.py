"""Drawing accepted cases at random, for a reader to check."""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import replace

from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError


class AuditDraw:
    """A model always draws the same files, so that predicting again wastes no reader's labels."""

    def __init__(self, share: float | None, model_id: str) -> None:
        if share is not None and not 0 < share <= 1:
            raise DubitoError(
                f"--audit takes the share of accepted cases to review, such as 0.1, not {share:g}."
            )
        self._share, self._model_id = share, model_id
        self._this_run = secrets.token_hex()  # for arrays, whose names repeat in every call

    def __call__(self, rows: Predictions) -> Predictions:
        if self._share is None:
            return rows
        cases = zip(rows.paths, rows.accepted, strict=True)
        drawn = ["yes" if ok and self._lot(path) < self._share else None for path, ok in cases]
        return replace(rows, extra=rows.extra | {"audit": drawn})

    def _lot(self, path: str) -> float:
        mark = self._this_run
        with suppress(OSError, ValueError):
            mark = str(os.stat(path).st_size)  # noqa: PTH116 (a name need not be a valid path)
        digest = hashlib.sha256(f"{self._model_id} {mark} {path!a}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48
