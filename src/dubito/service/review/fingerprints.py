"""Telling a file from another that took its name, without reading all of a slide."""

import hashlib
import os
from pathlib import Path

_BLOCKS, _BLOCK_BYTES = 16, 8192


def fingerprint(file: Path) -> str:
    """Empty for a missing file. Saved reviews hold these, so any change would reopen them all."""
    if not is_file(file):
        return ""
    try:
        size = file.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with file.open("rb") as content:
            for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
                content.seek(start)
                digest.update(content.read(_BLOCK_BYTES))
    except OSError:
        return ""
    return digest.hexdigest()[:32]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on an overlong name)
