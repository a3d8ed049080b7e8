"""The SQLite file that holds reviews and, in a store, the record of cases."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePath
from urllib.parse import quote

from dubito.service import schema
from dubito.support.errors import DubitoError


class Database:
    """Each transaction has its own connection, so threads and processes can share the file."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
        elif not path.is_file():
            raise DubitoError(f"{path}: no such review database. Name it with --reviews.")
        with self.transaction(write=create):
            pass  # checks the format

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """What it writes is on disk when the block ends."""
        try:
            with ExitStack() as stack:
                database = sqlite3.connect(address_of(self.path.absolute()), timeout=10, uri=True)
                stack.enter_context(closing(database))
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                version = self._version(database)
                if version < schema.FORMAT_VERSION and not write:  # reading changes no file
                    original = database
                    database = stack.enter_context(closing(sqlite3.connect(":memory:")))
                    original.backup(database)
                with database:
                    schema.upgrade(database, version)
                    yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            raise DubitoError(
                f"Cannot use the review database {self.path}: {error}. "
                "Check the file, its rights and free space."
            ) from None

    def _version(self, database: sqlite3.Connection) -> int:
        version = schema.version_of(database)
        if version is None:
            raise self._foreign()
        if version > schema.FORMAT_VERSION:
            raise DubitoError(
                f"{self.path} is a review database of format {version}, and this release reads "
                f"up to format {schema.FORMAT_VERSION}. Upgrade Dubito to open it."
            )
        return version

    def _foreign(self) -> DubitoError:
        return DubitoError(
            f"{self.path} is not a Dubito review database. Name another file with --reviews."
        )


def address_of(path: PurePath) -> str:
    """Never opens a new, empty file. Slashes are escaped, or a network path would name a host."""
    return f"file:{quote(os.fsencode(path), safe='')}?mode=rw"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
