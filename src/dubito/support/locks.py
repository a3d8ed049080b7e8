"""Locks between processes, which leave no file behind."""

import hashlib
import logging
import os
import sys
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
    path.parent.mkdir(parents=True, exist_ok=True)
    with _holding(companion(path, ".lock"), path, wait):
        yield


if sys.platform == "win32":

    @contextmanager
    def _holding(lock: Path, path: Path, wait: bool) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            held = FileLock(lock).acquire(blocking=wait)
        except Timeout:
            raise BusyError(path) from None
        try:
            with held:
                yield
        finally:
            with suppress(OSError):  # Windows refuses while another process has it open
                lock.unlink()

else:
    import fcntl

    @contextmanager
    def _holding(lock: Path, path: Path, wait: bool) -> Iterator[None]:
        """filelock may leave its file, since removing one safely takes the check below."""
        while True:
            with lock.open("ab") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if not wait:
                        raise BusyError(path) from None
                    logger.info("Waiting for another Dubito command that is writing %s.", path)
                    fcntl.flock(file, fcntl.LOCK_EX)
                except OSError:  # some cluster file systems have no locks
                    logger.warning("%s cannot be locked. Write it from one command only.", path)
                if _is_still_at(file.fileno(), lock):  # the last holder removes the file
                    try:
                        yield
                    finally:
                        with suppress(OSError):
                            lock.unlink()
                    return

    def _is_still_at(descriptor: int, lock: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), lock.stat())
        except FileNotFoundError:
            return False
