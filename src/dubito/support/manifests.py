"""A saved folder's JSON, which is strict, versioned and checksummed, and its arrays' names."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from dubito.support.errors import ModelFileError
from dubito.support.nesting import parse_shallow

Value = TypeVar("Value")


def manifest_text(fields: dict[str, Any]) -> str:
    return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1, allow_nan=False) + "\n"


def read_manifest(
    file: Path, kind: str, newest: int, damaged: Callable[[Path, str], ModelFileError]
) -> dict[str, Any]:
    """Its fields, if it is unedited and of a known version. `kind` is "model" or "export"."""
    try:
        fields = parse_shallow(json.loads, file.read_bytes())
        version = int(fields["format_version"])
    except (ValueError, KeyError, TypeError, OverflowError):
        article = "an" if kind[0] in "aeiou" else "a"
        raise damaged(file.parent, f"{file.name} is not {article} {kind}'s JSON") from None
    if version > newest:
        raise ModelFileError(
            f"The {kind} {file.parent} has format version {version}, which is newer than this "
            f"Dubito reads ({newest}). Upgrade Dubito."
        )
    if fields.pop("checksum", None) != _checksum(fields):
        raise damaged(file.parent, f"{file.name} has changed since it was saved")
    return fields


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def under(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Saved arrays are named like paths, with a prefix for each part of a model."""
    return {key.removeprefix(prefix): x for key, x in named.items() if key.startswith(prefix)}
