"""Writing prediction rows as they come, so that a run that is stopped keeps what it finished."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dubito.support.errors import DubitoError
from dubito.support.files import holds_data
from dubito.support.launch import is_main_process
from dubito.support.locations import destination
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.receipts import drop_receipt, keep_receipt
from dubito.support.text import CsvWriter

logger = logging.getLogger(__name__)

Rows = Sequence[dict[str, Any]]


def prediction_table(path: Path, inputs: Sequence[Input] = (), force: bool = False) -> Outputs:
    """The table's place, checked before any image is read."""
    if path.suffix.lower() not in (".csv", ".json"):
        raise DubitoError(f"Cannot tell what to write to {path}. End its name in .csv or .json.")
    table = Outputs("predict", [path], inputs, force)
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
            with growing.opened:
                yield RowWriter(growing.add, growing.restart)
        except BaseException:
            if growing.rows:
                keep_receipt(growing.path, table.command)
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
    """No file is touched until an input has been read, since a failure replaces nothing."""

    def __init__(self, path: Path, is_json: bool) -> None:
        self.path, self._is_json = path, is_json
        self.opened = ExitStack()
        self.rows = 0  # those in the file
        self._waiting: list[dict[str, Any]] = []

    def add(self, rows: Rows) -> None:
        self._waiting += rows
        if not self.rows:
            if all(row["status"] == "error" for row in rows):
                return
            drop_receipt(self.path)  # if this run is killed, its rows are known by their look
            self._write = self._open(self.path)
        self._write(self._waiting)
        self.rows += len(self._waiting)
        self._waiting = []

    def restart(self) -> None:
        self.opened.close()
        self.rows, self._waiting = 0, []

    def finish(self, draft: Path) -> None:
        if self.rows:
            shutil.copyfile(self.path, draft)
        elif self._waiting:
            with self.opened:
                self._open(draft)(self._waiting)

    def _open(self, path: Path) -> Callable[[Rows], None]:
        if holds_data(path):
            path.unlink()  # a hard link to it keeps its content
        if self._is_json:
            return _Json(self.opened.enter_context(path.open("wb")))
        return _Csv(self.opened.enter_context(path.open("w", encoding="utf-8", newline="")))


class _Csv:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._writer: CsvWriter | None = None

    def __call__(self, rows: Rows) -> None:
        self._writer = self._writer or CsvWriter(self._stream, list(rows[0]))
        self._writer.write(rows)


class _Json:
    """Closes the list after every batch, so that the file is always valid."""

    _END = b"\n]\n"

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._separator = file, b"[\n"

    def __call__(self, rows: Rows) -> None:
        self._file.write(self._separator + ",\n".join(map(json.dumps, rows)).encode() + self._END)
        self._file.flush()
        self._file.seek(-len(self._END), os.SEEK_END)
        self._separator = b",\n"
