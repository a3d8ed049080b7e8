"""What Dubito last wrote at each path. It is kept in the cache, so users' folders stay clean."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from dubito.support.files import checksum_of
from dubito.support.locations import cache_folder


def keep_receipt(file: Path, command: str) -> None:
    with suppress(OSError):  # without a receipt, a file is judged by its content
        _place(file).parent.mkdir(parents=True, exist_ok=True)
        _place(file).write_text(f"{command} {checksum_of(file)}", "ascii")


def drop_receipt(file: Path) -> None:
    with suppress(OSError):
        _place(file).unlink()


def last_writer(file: Path) -> str:
    """The command, or nothing where there is no receipt."""
    return _read(file).partition(" ")[0]


def is_as_written(file: Path) -> bool:
    return _read(file).partition(" ")[2] == checksum_of(file)


def _read(file: Path) -> str:
    try:
        return _place(file).read_text("ascii")
    except (OSError, ValueError):
        return ""


def _place(file: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.normcase(file.resolve()))).hexdigest()
    return cache_folder() / "receipts" / f"{digest[:32]}.receipt"
