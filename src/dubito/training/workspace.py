"""Where a run keeps checkpoints, so that the same run can resume after an interruption."""

import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dubito.support.errors import DubitoError
from dubito.support.files import cache_folder, is_disk_full
from dubito.support.launch import is_main_process
from dubito.support.locks import BusyError, locked

_ABANDONED_AFTER = 7 * 24 * 3600
# The cache may be a folder where other programs keep their runs, so only this name is ever removed.
_NAME = re.compile(r"dubito-run-[0-9a-f]{24}")


def workspace_for(*identity: str) -> Path:
    """A folder, not yet made, that only a run with the same identity will use."""
    digest = hashlib.sha256("\0".join(identity).encode()).hexdigest()
    return cache_folder() / "runs" / f"dubito-run-{digest[:24]}"


@contextmanager
def occupying(workspace: Path) -> Iterator[None]:
    """A second copy of the run waits here, and then finds the work done."""
    with ExitStack() as stack:
        if is_main_process():
            with suppress(OSError):  # most runs keep no checkpoint, and need no writable cache
                stack.enter_context(locked(workspace))
                for other in workspace.parent.iterdir():
                    if time.time() - other.lstat().st_mtime > _ABANDONED_AFTER:
                        clear(other)
        try:
            yield
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise DubitoError(
                f"The disk of the cache {cache_folder()} is full, and this run needs room there. "
                "Free some space, or set DUBITO_CACHE to a folder on another disk."
            ) from None


def clear(workspace: Path) -> None:
    """Remove a workspace, unless a run is using it."""
    if _NAME.fullmatch(workspace.name) and workspace.exists():
        with suppress(OSError, BusyError), locked(workspace, wait=False):
            shutil.rmtree(workspace, ignore_errors=True)
