"""Writing prediction rows as they come, so that a run that is stopped keeps what it finished."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.text import CsvWriter

Rows = Sequence[dict[str, Any]]


def check_table_name(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in (".csv", ".json"):
        raise DubitoError(f"Cannot tell what to write to {path}. End its name in .csv or .json.")


@contextmanager
def row_writer(path: Path | None) -> Iterator[Callable[[Rows], None]]:
    """CSV or JSON by the file's suffix, or CSV on standard output."""
    check_table_name(path)
    if not is_main_process():
        yield lambda rows: None
    elif path is None:
        yield _Csv(sys.stdout)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".json":
            with path.open("wb") as binary:
                yield _Json(binary)
        else:
            with path.open("w", encoding="utf-8", newline="") as text:
                yield _Csv(text)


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
