"""Keeping what a model reads of each file, so that one run decodes the file only once.

The pixels wait in a temporary file with no name. That only saves time, so whatever could not be
kept is decoded again.
"""

import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from dubito.readers.regions import Marked, unmarked
from dubito.readers.sources import path_of
from dubito.support.files import cache_folder

_SHARE_OF_FREE_DISK = 0.1
_stores: list["_Store"] = []


@contextmanager
def decoding_once(size: int) -> Iterator[None]:
    """During the block, on every thread, what is read at this size is kept."""
    _stores.append(store := _Store(size))
    try:
        yield
    finally:
        _stores.remove(store)
        store.close()


def kept_size() -> int | None:
    """The size at which a model is about to read what a survey decodes."""
    return next((store.size for store in _stores), None)


def kept(
    sources: Sequence[Any], reading: Hashable, size: int, read: Callable[[], list[np.ndarray]]
) -> list[np.ndarray]:
    """The images that `read` gives, or gave before.

    `reading` stands for all else that decides their pixels.
    """
    store = next((store for store in _stores if store.size == size), None)
    files = store and _identities(sources)
    if store and files and (images := store.get((files, reading))):
        return images
    images = read()
    if store and files:
        store.put((files, reading), images)
    return images


def _identities(sources: Sequence[Any]) -> Hashable | None:
    """They change when a file does. None unless every image and mask is a file."""
    found: list[Hashable] = []
    for source in sources:
        marks = source if isinstance(source, Marked) else Marked(source)
        for path in map(path_of, [unmarked(source), *marks.masks]):
            if path is None or not path.is_file():
                return None
            found.append((path, (status := path.stat()).st_size, status.st_mtime_ns))
        found.append((marks.boxes, marks.fault))
    return tuple(found)


class _Store:
    def __init__(self, size: int) -> None:
        self.size, self._lock = size, threading.Lock()
        self._places: dict[Hashable, tuple[int, list[tuple[tuple[int, ...], np.dtype]]]] = {}
        self._file: IO[bytes] | None = None
        self._end = self._room = 0
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._room = int(_SHARE_OF_FREE_DISK * shutil.disk_usage(cache_folder()).free)
            # The system's own temporary folder may be held in memory.
            self._file = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115

    def get(self, key: Hashable) -> list[np.ndarray] | None:
        with self._lock, suppress(OSError):
            if self._file and key in self._places:
                start, forms = self._places[key]
                self._file.seek(start)
                images = [np.empty(*form) for form in forms]
                if all(self._file.readinto(x.data) == x.nbytes for x in images):  # type: ignore[attr-defined]
                    return images
        return None

    def put(self, key: Hashable, images: Sequence[np.ndarray]) -> None:
        with self._lock, suppress(OSError):
            if self._file and self._end + sum(x.nbytes for x in images) <= self._room:
                self._file.seek(self._end)
                if all(self._file.write(x.tobytes()) == x.nbytes for x in images):
                    self._places[key] = self._end, [(x.shape, x.dtype) for x in images]
                    self._end = self._file.tell()

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file = None
