"""The on-disk feature cache. Whatever goes wrong with it costs time, never correctness."""

import hashlib
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dubito.support.errors import DubitoError
from dubito.support.files import cache_folder

logger = logging.getLogger(__name__)

DEFAULT_LIMIT_GB = 10.0
_TABLE = "features (key BLOB UNIQUE, checksum INTEGER, value BLOB)"
_SCHEMA = f"CREATE TABLE IF NOT EXISTS {_TABLE}"
_SPARE_NAME = "dubito-features.sqlite"
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def cache_key(*parts: str) -> bytes:
    return hashlib.sha256("\0".join(parts).encode()).digest()[:20]


class FeatureCache:
    """Checksummed bytes by key, in one SQLite file that threads and processes may share."""

    def __init__(self) -> None:
        self.path = _own_file()
        self.limit = _limit_in_bytes()
        self._lock = threading.Lock()
        self._warned = False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The entries that are present and intact."""
        found = {}
        if self.limit:
            with self._forgiving(), self._transaction() as database:
                for key in keys:
                    query = "SELECT checksum, value FROM features WHERE key = ?"
                    checksum, value = database.execute(query, [key]).fetchone() or (None, None)
                    if isinstance(value, bytes) and checksum == _checksum(key, value):
                        found[key] = value
        return found

    def write(self, entries: Mapping[bytes, bytes]) -> None:
        """Store all of the entries or none, and drop the oldest to stay within the limit."""
        if self.limit and entries:
            rows = [(key, _checksum(key, value), value) for key, value in entries.items()]
            with self._forgiving(), self._transaction() as database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
                oldest = "SELECT rowid FROM features ORDER BY rowid LIMIT 16"
                while _bytes_used(database) > self.limit:
                    if not database.execute(
                        f"DELETE FROM features WHERE rowid IN ({oldest})"
                    ).rowcount:
                        break

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("PRAGMA synchronous = OFF")  # checksums catch what a power cut tears
            database.execute("PRAGMA auto_vacuum = FULL")
            database.execute(_SCHEMA)
            yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, MemoryError) as error:
                if getattr(error, "sqlite_errorname", "").startswith(_DAMAGED):
                    with suppress(OSError):
                        if _is_ours(self.path):
                            self.path.unlink()
                        self.path = _own_file()
                if not self._warned:
                    logger.warning(
                        f"The cache {self.path} failed ({error}); features are recomputed."
                    )
                    self._warned = True


def _own_file() -> Path:
    """The cache may be a folder of the user's, whose own `features.sqlite` must be left alone."""
    usual = cache_folder() / "features.sqlite"
    with suppress(OSError):
        if usual.stat().st_size and not _is_ours(usual):
            return usual.with_name(_SPARE_NAME)
    return usual


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:  # SQLite keeps the text of the schema on its first page
        return path.name == _SPARE_NAME or _TABLE.encode() in file.read(4096)


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _bytes_used(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _limit_in_bytes() -> int:
    text = os.environ.get("DUBITO_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return max(int(float(text) * 1e9), 0)
    except (ValueError, OverflowError):
        raise DubitoError(f"DUBITO_CACHE_GB must be a number of gigabytes, not {text!r}.") from None
