"""Digests of all that decided a piece of work, so that a run never resumes from another's."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dubito.data.cases import Case
from dubito.readers.parts import Gathered
from dubito.readers.regions import Marked

_VERSION = version("dubito")


def digest(*parts: Any) -> str:
    text = json.dumps([_VERSION, *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def stamp(file: Path) -> tuple[int, int] | None:
    """Changes when the file does, and is cheaper than reading it."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def key_of(cases: Sequence[Case]) -> str:
    """A digest of all that a model could read of these cases."""

    def identity(case: Case) -> list[Any]:
        sources = case.source.sources if isinstance(case.source, Gathered) else [case.source]
        regions = [
            [each.boxes, [stamp(mask) for mask in each.masks if isinstance(mask, Path)]]
            for each in sources
            if isinstance(each, Marked)
        ]
        labels = case.label, dict(case.findings), getattr(case.source, "labels", None)
        return [case.digest, labels, case.unit, case.role, dict(case.attributes), regions]

    return digest(list(map(identity, cases)))
