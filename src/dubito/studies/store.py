"""Finished work, filed under a digest of all that decided it, so that nothing stale is found."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dubito
from dubito.support.files import write_text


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


@dataclass(frozen=True)
class Store:
    folder: Path

    def read(self, kind: str, key: str) -> Any:
        """None where the entry is absent or damaged."""
        try:
            return json.loads((self.folder / kind / f"{key}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write(self, kind: str, key: str, value: Any) -> None:
        write_text(self.folder / kind / f"{key}.json", json.dumps(value))
