"""Where a run keeps checkpoints, so that the same run can resume after an interruption."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from dubito.support.launch import is_main_process
from dubito.support.locations import cache_folder

_ABANDONED_AFTER = 7 * 24 * 3600


def workspace_for(*identity: str) -> Path:
    """A folder, not yet made, that only a run with the same identity will use."""
    return cache_folder() / "runs" / hashlib.sha256("\0".join(identity).encode()).hexdigest()[:24]


@contextmanager
def occupying(workspace: Path) -> Iterator[None]:
    """A second copy of the run waits here, and then finds the work done."""
    with ExitStack() as stack:
        if is_main_process():
            with suppress(OSError):  # most runs keep no checkpoint, and need no writable cache
                workspace.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_lock(workspace))
                for other in workspace.parent.iterdir():
                    if other.is_dir() and time.time() - other.stat().st_mtime > _ABANDONED_AFTER:
                        clear(other)
        yield


def clear(workspace: Path) -> None:
    """Remove a workspace, unless a run is using it."""
    if workspace.exists():
        with suppress(OSError), _lock(workspace).acquire(blocking=False):
            shutil.rmtree(workspace, ignore_errors=True)


def _lock(workspace: Path) -> FileLock:
    return FileLock(workspace.with_suffix(".lock"))
