"""The review database. Rows are only ever added, so it is its own history."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Literal
from urllib.parse import quote

from dubito.service.review import schema
from dubito.service.review.fingerprints import fingerprint
from dubito.support.errors import DubitoError
from dubito.support.text import encodable

Verdict = Literal["labelled", "unsure", "open"]


@dataclass(frozen=True)
class Review:
    """What one reader says of one finding of one case, after one change."""

    finding: str = ""  # empty where a case has a single label
    verdict: Verdict = "open"
    label: str | None = None
    note: str = ""
    blind: bool = False  # neither the prediction nor the file's name had been disclosed
    prediction: str | None = None
    decision: str = ""
    audit: bool = False  # accepted, and drawn at random for review
    model: str | None = None
    parts: str = ""  # for a case of several files, JSON: the case column, its value, and the files
    random: bool = False  # from a shuffled list of all the cases
    # The database fills in the rest.
    path: str = ""
    fingerprint: str = ""
    reader: str = ""
    time: str = ""
    revision: int = 0  # counts the changes to the whole database

    @property
    def answer(self) -> tuple[Verdict, str | None]:
        return self.verdict, self.label


_COLUMNS = [field.name for field in fields(Review)]


class ConflictError(Exception):
    """A change would replace another that its author has not seen."""


class ReviewDatabase:
    """As one reader sees it. The reviews of other readers show only in `histories`."""

    def __init__(self, path: Path, *, create: bool = False, reader: str = "") -> None:
        self.path, self.reader = path, encodable(reader)
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
        elif not path.is_file():
            raise DubitoError(f"{path}: no such review database. Name it with --reviews.")
        with self._transaction(write=create):
            pass  # checks the format

    def add(self, file: Path, reviews: Iterable[Review], *, seen: int | None = None) -> int:
        """Record one change, unless the case has one past the revision `seen`.

        Returns its revision, once it is on disk.
        """
        # A change that is made while the file is away must still count when it is back.
        content = fingerprint(file) or next((r.fingerprint for r in self.history(file)), "")
        case = {"path": key(file), "reader": self.reader, "fingerprint": content, "time": _now()}
        with self._transaction(write=True) as database:
            later = "SELECT 1 FROM reviews WHERE path = ? AND reader = ? AND revision > ?"
            if database.execute(later, [key(file), self.reader, seen]).fetchone():
                raise ConflictError
            revision = _revision(database) + 1
            database.executemany(
                f"INSERT INTO reviews ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})",
                [asdict(review) | case | {"revision": revision} for review in reviews],
            )
        return revision

    def disclose(self, paths: Iterable[str]) -> None:
        """Note that the reader is about to see these cases' predictions or names."""
        with self._transaction(write=True) as database:
            rows = [(path, self.reader, _now()) for path in paths]
            database.executemany("INSERT OR IGNORE INTO disclosures VALUES (?, ?, ?)", rows)

    def is_disclosed(self, file: Path) -> bool:
        with self._transaction() as database:
            query = "SELECT 1 FROM disclosures WHERE path = ? AND reader = ?"
            return database.execute(query, [key(file), self.reader]).fetchone() is not None

    def revision(self) -> int:
        with self._transaction() as database:
            return _revision(database)

    def history(self, file: Path) -> list[Review]:
        """The reader's reviews of the image that is now at this path, oldest first."""
        return _of_present_file(self._select("path = ? AND reader = ?", key(file), self.reader))

    def histories(self, since: int = 0) -> dict[str, list[Review]]:
        """Every reader's reviews of each path that changed after a revision, oldest change first.

        The list is empty where another file has taken the path.
        """
        changed = "path IN (SELECT path FROM reviews WHERE revision > ?)"
        found: dict[str, list[Review]] = {}
        for review in self._select(changed, since):
            found[review.path] = [*found.pop(review.path, []), review]
        return {path: _of_present_file(reviews) for path, reviews in found.items()}

    def _select(self, condition: str, *values: str | int) -> list[Review]:
        with self._transaction() as database:
            query = f"SELECT {', '.join(_COLUMNS)} FROM reviews WHERE {condition} ORDER BY id"
            reviews = [Review(*row) for row in database.execute(query, values)]
        return [
            replace(r, blind=bool(r.blind), audit=bool(r.audit), random=bool(r.random))
            for r in reviews
        ]

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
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


def key(file: Path) -> str:
    return encodable(str(file))


def standing(history: Iterable[Review]) -> list[Review]:
    """The last word of each reader on each finding of a case."""
    threads: dict[tuple[str, str], list[Review]] = {}
    for review in history:
        threads.setdefault((review.reader, review.finding), []).append(review)
    return [_last(thread) for thread in threads.values()]


def _last(thread: Sequence[Review]) -> Review:
    # A label that was chosen blind stays blind when only its note changes afterwards.
    *_, chosen = takewhile(lambda review: review.answer == thread[-1].answer, reversed(thread))
    return replace(thread[-1], blind=chosen.blind)


def _of_present_file(reviews: Sequence[Review]) -> list[Review]:
    """A file that has gone keeps its reviews, since it may only have moved."""
    if not reviews:
        return []
    present = fingerprint(Path(reviews[-1].path)) or reviews[-1].fingerprint
    return [review for review in reviews if review.fingerprint == present]


def _revision(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(revision) FROM reviews").fetchone()[0] or 0


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
