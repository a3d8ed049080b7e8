"""Writing a batch's rows in flat memory, though its last case may yet show that it has drifted."""

import json
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO

from dubito.model.audit_draw import AuditDraw
from dubito.model.drift import Watcher, drifted
from dubito.model.prediction_files import Rows, RowWriter
from dubito.model.predictions import Predictions


def write_batch(
    parts: Iterable[Predictions], writer: RowWriter, watcher: Watcher, draw: AuditDraw
) -> bool:
    """Returns whether drift referred the batch. A run that is stopped is judged as it stands.

    A file is written at once, and again if the alarm is raised. Standard output has to wait.
    """
    waits = watcher.refers and not writer.can_restart
    with _spool() as as_decided, _spool() as as_drifted:
        try:
            for part in parts:
                rows = draw(part).rows()
                watcher.count(part)
                if watcher.refers:
                    print(json.dumps(draw(drifted(part)).rows()), file=as_drifted)
                if waits:
                    print(json.dumps(rows), file=as_decided)
                else:
                    writer(rows)
        finally:
            if is_referred := watcher.refers_batch():
                writer.restart()
            for rows_again in _read(as_drifted if is_referred else as_decided):
                writer(rows_again)
    return is_referred


def _spool() -> IO[str]:
    return TemporaryFile("w+", encoding="ascii")


def _read(spool: IO[str]) -> Iterator[Rows]:
    spool.seek(0)
    return map(json.loads, spool)
