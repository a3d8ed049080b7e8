"""Tables of predictions: written as rows come, so that a stopped run keeps them, and read back."""

import hashlib
import io
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from dubito.data.tables.sheets import read_table
from dubito.support.errors import DubitoError
from dubito.support.files import destination, holds_data
from dubito.support.launch import is_main_process
from dubito.support.nesting import parse_shallow
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.receipts import keep_receipt
from dubito.support.text import CsvWriter

logger = logging.getLogger(__name__)

Rows = Sequence[dict[str, Any]]

_COMMAND = "predict"


def prediction_table(path: Path, inputs: Sequence[Input] = (), force: bool = False) -> Outputs:
    """The table's place, checked before any image is read."""
    if path.suffix.lower() not in (".csv", ".json"):
        raise DubitoError(f"Cannot tell what to write to {path}. End its name in .csv or .json.")
    table = Outputs(_COMMAND, [path], inputs, force)
    if is_main_process():
        table.check()
    return table


class RowWriter:
    """Call it with the next rows."""

    def __init__(
        self, write: Callable[[Rows], None], restart: Callable[[], None] | None = None
    ) -> None:
        self._write, self.can_restart = write, restart is not None
        self.restart = restart or (lambda: None)  # the next rows take the place of all so far

    def __call__(self, rows: Rows) -> None:
        self._write(rows)

    def copying_to(self, copy: list[dict[str, Any]]) -> "RowWriter":
        """A writer that also keeps in `copy` what this one holds."""

        def write(rows: Rows) -> None:
            self(rows)
            copy.extend(rows)

        def restart() -> None:
            self.restart()
            copy.clear()

        return RowWriter(write, restart if self.can_restart else None)


@contextmanager
def row_writer(table: Outputs | None) -> Iterator[RowWriter]:
    """CSV or JSON by the file's suffix, or CSV on standard output."""
    if not is_main_process():
        yield RowWriter(lambda rows: None)
        return
    if table is None:
        yield RowWriter(_Csv(sys.stdout))
        return
    (path,) = table.files
    with writing(table, wait=False) as drafts:
        growing = _GrowingTable(_growing_place(table), path.suffix.lower() == ".json")
        table.check_file(growing.path)
        try:
            yield RowWriter(growing.add, growing.restart)
        except BaseException:
            if growing.rows:
                logger.warning(f"Stopped. The first {growing.rows:,} rows are in {growing.path}.")
            raise
        growing.finish(drafts[path])
        if not growing.rows:
            drafts.failure = "No input could be read."
    if growing.rows and growing.path != destination(path):
        growing.path.unlink()


def _growing_place(table: Outputs) -> Path:
    """The table itself, unless earlier results there must outlive a run that is stopped."""
    (path,) = table.files
    real = destination(path)
    if not holds_data(real):
        return real
    names = (f"{real.stem}.partial{number or ''}{path.suffix}" for number in count())
    places = map(real.with_name, names)
    return next(each for each in places if not os.path.lexists(each) or table.is_own(each))


class _GrowingTable:
    """No file is touched until an input has been read, since a failure replaces nothing.

    After each batch the file is valid and has its receipt, so a killed run can start again.
    """

    def __init__(self, path: Path, is_json: bool) -> None:
        self.path, self._is_json = path, is_json
        self._end = b"\n]\n" if is_json else b""  # the next batch is written over it
        self.restart()

    def restart(self) -> None:
        self.rows = 0  # those in the file
        self._waiting: list[dict[str, Any]] = []
        self._text = io.StringIO(newline="")
        self._csv = _Csv(self._text)
        self._size, self._hash = 0, hashlib.sha256()  # without the end

    def add(self, rows: Rows) -> None:
        self._waiting += rows
        if not self.rows:
            if all(row["status"] == "error" for row in rows):
                return
            if holds_data(self.path):
                self.path.unlink()  # a hard link to it keeps its content
            self.path.touch()
        data, before = self._encoded(self._waiting), self._checksum()
        self._hash.update(data)
        keep_receipt(self.path, _COMMAND, self._checksum(), before)
        with self.path.open("r+b") as file:
            file.seek(self._size)
            file.write(data + self._end)
        self._size += len(data)
        self.rows += len(self._waiting)
        self._waiting = []

    def finish(self, draft: Path) -> None:
        if self.rows:
            shutil.copyfile(self.path, draft)
        elif self._waiting:
            draft.write_bytes(self._encoded(self._waiting) + self._end)

    def _encoded(self, rows: Rows) -> bytes:
        if self._is_json:
            return (b",\n" if self.rows else b"[\n") + ",\n".join(map(json.dumps, rows)).encode()
        self._text.seek(0)
        self._text.truncate()
        self._csv(rows)
        return self._text.getvalue().encode()

    def _checksum(self) -> str:
        whole = self._hash.copy()
        whole.update(self._end)
        return whole.hexdigest()


class _Csv:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._writer: CsvWriter | None = None

    def __call__(self, rows: Rows) -> None:
        self._writer = self._writer or CsvWriter(self._stream, list(rows[0]))
        self._writer.write(rows)


def read_prediction_rows(table: Path, remedy: str) -> list[dict[str, Any]]:
    if not table.is_file():
        raise DubitoError(f"{table} is not a file. {remedy}")
    if table.suffix.lower() != ".json":
        header, *body = [row.cells for row in read_table(table).sheets[0]] or [[]]
        return [dict(zip(header, cells, strict=False)) for cells in body]
    try:
        rows = parse_shallow(json.loads, table.read_bytes())
    except ValueError as error:
        raise DubitoError(f"{table} is not valid JSON: {error}. {remedy}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise DubitoError(f"{table} is not a list of predictions. {remedy}")
    return rows
