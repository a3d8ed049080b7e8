"""Locks between processes, which leave no file behind."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


class BusyError(DubitoError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Another Dubito command is writing {path}. Wait for it, or choose another place."
        )


def companion(path: Path, suffix: str) -> Path:
    """A hidden, short name beside `path`, the same however a file system spells its case."""
    digest = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()
    return path.with_name(f".dubito-{digest[:12]}{suffix}")


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the right to write `path`. Without `wait`, raise `BusyError` if another has it."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    file = companion(path, ".lock")
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        if not wait:
            raise BusyError(path) from None
        logger.info("Waiting for another Dubito command that is writing %s.", path)
        held = FileLock(file).acquire()
    with held:
        try:
            yield
        finally:
            # filelock tries again if its file was removed. On Windows, it removes the file itself.
            with suppress(OSError):
                file.unlink()
