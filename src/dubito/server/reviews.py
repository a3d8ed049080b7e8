"""The review database. Rows are only ever added, so it is its own history."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Literal

from dubito.server.fingerprints import fingerprint
from dubito.support.errors import DubitoError
from dubito.support.text import encodable

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Dubi")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS reviews (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    verdict TEXT NOT NULL CHECK (verdict IN ('labelled', 'unsure', 'open')),
    label TEXT CHECK ((label IS NOT NULL) = (verdict = 'labelled')),
    note TEXT NOT NULL,
    blind INTEGER NOT NULL,
    prediction TEXT,
    decision TEXT NOT NULL,
    time TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS reviews_by_path ON reviews (path);
CREATE TABLE IF NOT EXISTS disclosures (path TEXT PRIMARY KEY, time TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_COLUMNS = "path, fingerprint, verdict, label, note, blind, prediction, decision, time"

Verdict = Literal["labelled", "unsure", "open"]


@dataclass(frozen=True)
class Review:
    """A case's whole state after one change."""

    path: str
    fingerprint: str
    verdict: Verdict
    label: str | None
    note: str
    blind: bool  # neither the prediction nor the file's name had been disclosed
    prediction: str | None
    decision: str
    time: str


class ReviewDatabase:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
        elif not path.is_file():
            raise DubitoError(f"{path}: no such review database. Name it with --reviews.")
        with self._transaction() as database:
            owner, version, tables = (
                database.execute(f"SELECT {what}").fetchone()[0]
                for what in (
                    "* FROM pragma_application_id",
                    "* FROM pragma_user_version",
                    "count(*) FROM sqlite_master",
                )
            )
            if create and not (owner or version or tables):
                database.executescript(_SCHEMA)
            elif owner != _APPLICATION_ID:
                raise self._foreign()
            elif version > FORMAT_VERSION:
                raise DubitoError(
                    f"{path} is a review database of format {version}, and this release reads "
                    f"up to format {FORMAT_VERSION}. Upgrade Dubito to open it."
                )

    def add(
        self,
        file: Path,
        verdict: Verdict,
        label: str | None,
        note: str,
        *,
        prediction: str | None,
        decision: str,
    ) -> None:
        """Record a review. It is on disk when this returns."""
        blind = not self.is_disclosed(file)
        # A change that is made while the file is away must still count when it is back.
        content = fingerprint(file) or next((r.fingerprint for r in self.history(file)), "")
        row = (key(file), content, verdict, label, note, blind, prediction, decision)
        with self._transaction() as database:
            insert = f"INSERT INTO reviews ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            database.execute(insert, (*row, _now()))

    def disclose(self, paths: Iterable[str]) -> None:
        """Note that a reader is about to see these cases' predictions or names."""
        with self._transaction() as database:
            rows = [(path, _now()) for path in paths]
            database.executemany("INSERT OR IGNORE INTO disclosures VALUES (?, ?)", rows)

    def is_disclosed(self, file: Path) -> bool:
        with self._transaction() as database:
            query = "SELECT 1 FROM disclosures WHERE path = ?"
            return database.execute(query, [key(file)]).fetchone() is not None

    def history(self, file: Path) -> list[Review]:
        """The reviews of the image that is now at this path, oldest first."""
        return _of_present_file(self._select("WHERE path = ?", key(file)))

    def standing(self) -> dict[str, Review | None]:
        """Each path's present review, oldest change first. None where the file was replaced."""
        histories: dict[str, list[Review]] = {}
        for review in self._select(""):
            histories[review.path] = [*histories.pop(review.path, []), review]
        return {path: _standing(_of_present_file(each)) for path, each in histories.items()}

    def _select(self, condition: str, *values: str) -> list[Review]:
        with self._transaction() as database:
            query = f"SELECT {_COLUMNS} FROM reviews {condition} ORDER BY id"
            reviews = [Review(*row) for row in database.execute(query, values)]
        return [replace(review, blind=bool(review.blind)) for review in reviews]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=rw"  # never a new, empty file
        try:
            with closing(sqlite3.connect(address, uri=True, timeout=10)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            raise DubitoError(
                f"Cannot use the review database {self.path}: {error}. "
                "Check the file, its rights and free space."
            ) from None

    def _foreign(self) -> DubitoError:
        return DubitoError(
            f"{self.path} is not a Dubito review database. Name another file with --reviews."
        )


def key(file: Path) -> str:
    return encodable(str(file))


def _of_present_file(reviews: Sequence[Review]) -> list[Review]:
    """A file that has gone keeps its reviews, since it may only have moved."""
    if not reviews:
        return []
    present = fingerprint(Path(reviews[-1].path)) or reviews[-1].fingerprint
    return [review for review in reviews if review.fingerprint == present]


def _standing(history: Sequence[Review]) -> Review | None:
    if not history:
        return None
    # A label that was chosen blind stays blind when only its note changes afterwards.
    last = history[-1]
    *_, chosen = takewhile(lambda review: review.label == last.label, reversed(history))
    return replace(last, blind=chosen.blind)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
