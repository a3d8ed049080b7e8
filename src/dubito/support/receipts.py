"""What Dubito last wrote at each path. It is kept in the cache, so users' folders stay clean."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from dubito.support.files import cache_folder, checksum_of


def keep_receipt(file: Path, command: str, *checksums: str) -> None:
    """Call it before the file changes, with its checksums after and before: a kill leaves one."""
    place = _place(file)
    with suppress(OSError):  # without a receipt, replacing the file needs --force
        place.parent.mkdir(parents=True, exist_ok=True)
        place.with_suffix(".new").write_text(" ".join([command, *checksums]), "ascii")
        place.with_suffix(".new").replace(place)


def drop_receipt(file: Path) -> None:
    with suppress(OSError):
        _place(file).unlink()


def read_receipt(file: Path) -> tuple[str, list[str]]:
    """The command and its checksums. Both are empty where there is no receipt."""
    try:
        command, *checksums = _place(file).read_text("ascii").split()
    except (OSError, ValueError):
        return "", []
    return command, checksums


def own_checksums(file: Path, command: str) -> list[str]:
    """The file's checksum if it is as this command wrote it, else an empty list."""
    writer, checksums = read_receipt(file)
    if writer == command and file.is_file() and (checksum := checksum_of(file)) in checksums:
        return [checksum]
    return []


def _place(file: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.normcase(file.resolve()))).hexdigest()
    return cache_folder() / "receipts" / f"{digest[:32]}.receipt"
