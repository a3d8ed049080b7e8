"""Finished work, filed under a digest of all that decided it, so that nothing stale is found."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dubito
from dubito.support.files import write_text
from dubito.support.nesting import parse_shallow

logger = logging.getLogger(__name__)


def digest(*parts: Any) -> str:
    text = json.dumps([dubito.__version__, *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def stamp(file: Path) -> tuple[int, int] | None:
    """Changes when the file does, and is cheaper than reading it."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@dataclass
class Store:
    """It only saves time, so the work goes on where it cannot be written."""

    folder: Path
    _warned: bool = False

    def read(self, kind: str, key: str) -> Any:
        """None where the entry is absent or damaged."""
        try:
            return parse_shallow(json.loads, (self.folder / kind / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, kind: str, key: str, value: Any) -> None:
        try:
            write_text(self.folder / kind / f"{key}.json", json.dumps(value))
        except OSError:
            self.warn_unsaved()

    def warn_unsaved(self) -> None:
        if not self._warned:
            logger.warning(
                f"Cannot write in {self.folder}. The run goes on, but cannot resume if it is "
                "stopped. Check that folder's free space and rights."
            )
        self._warned = True
