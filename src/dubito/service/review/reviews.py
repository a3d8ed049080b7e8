"""The review database. Rows are only ever added, so it is its own history."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Literal

from dubito.service.database import Database, now
from dubito.service.review.fingerprints import fingerprint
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
    random: bool = False  # it would have been listed whatever the model had said of it
    # The database fills in the rest.
    path: str = ""
    fingerprint: str = ""  # of each of its `files`, joined by commas
    reader: str = ""
    time: str = ""
    revision: int = 0  # counts the changes to the whole database

    @property
    def answer(self) -> tuple[Verdict, str | None]:
        return self.verdict, self.label

    @property
    def files(self) -> list[str]:
        return sorted(json.loads(self.parts)[2]) if self.parts else [self.path]


_COLUMNS = [field.name for field in fields(Review)]


class ConflictError(Exception):
    """A change would replace another that its author has not seen."""


class ReviewDatabase(Database):
    """As one reader sees it. The reviews of other readers show only in `histories`."""

    def __init__(
        self, path: Path, *, create: bool = False, reader: str = "", root: Path | None = None
    ) -> None:
        """Paths are saved relative to `root`, if there is one, so that the folder can move."""
        super().__init__(path, create=create)
        self.reader, self._root = encodable(reader), root

    def add(self, file: Path, reviews: Sequence[Review], *, seen: int | None = None) -> int:
        """Record one change, unless the case has one past the revision `seen`.

        Returns its revision, once it is on disk.
        """
        files = replace(reviews[0], path=str(file)).files
        content = ",".join(_fingerprints(files, self._own(file)))
        saved = [_with_paths(replace(review, path=str(file)), self._saved) for review in reviews]
        case = {"path": self._key(file), "reader": self.reader, "fingerprint": content}
        with self.transaction(write=True) as database:
            later = "SELECT 1 FROM reviews WHERE path = ? AND reader = ? AND revision > ?"
            if database.execute(later, [self._key(file), self.reader, seen]).fetchone():
                raise ConflictError
            revision = _revision(database) + 1
            database.executemany(
                f"INSERT INTO reviews ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})",
                [asdict(review) | case | {"time": now(), "revision": revision} for review in saved],
            )
        return revision

    def disclose(self, paths: Iterable[str | Path]) -> None:
        """Note that the reader is about to see these cases' predictions or names."""
        with self.transaction(write=True) as database:
            rows = [(self._key(path), self.reader, now()) for path in paths]
            database.executemany("INSERT OR IGNORE INTO disclosures VALUES (?, ?, ?)", rows)

    def is_disclosed(self, file: Path) -> bool:
        with self.transaction() as database:
            query = "SELECT 1 FROM disclosures WHERE path = ? AND reader = ?"
            return database.execute(query, [self._key(file), self.reader]).fetchone() is not None

    def chosen_blind(self) -> bool | None:
        """Whether the reader reads blind. None until they have chosen."""
        with self.transaction() as database:
            query = "SELECT is_blind FROM readers WHERE name = ?"
            choice = database.execute(query, [self.reader]).fetchone()
        return choice and bool(choice[0])

    def choose_blind(self, is_blind: bool) -> None:
        with self.transaction(write=True) as database:
            database.execute("REPLACE INTO readers VALUES (?, ?)", [self.reader, is_blind])

    def revision(self) -> int:
        with self.transaction() as database:
            return _revision(database)

    def history(self, file: Path, parts: Sequence[Path] = ()) -> list[Review]:
        """The reader's reviews of the images that this case now has, oldest first."""
        return of_present_files(self._own(file), parts or [file])

    def by_every_reader(self, file: Path, parts: Sequence[Path]) -> list[Review]:
        """Each reader's last word on each finding, of the images that this case now has."""
        return standing(of_present_files(self._select("path = ?", self._key(file)), parts))

    def histories(self, since: int = 0) -> dict[str, list[Review]]:
        """Every reader's reviews of each path that changed after a revision, oldest change first.

        The list is empty where other images have taken the names.
        """
        changed = "path IN (SELECT path FROM reviews WHERE revision > ?)"
        found: dict[str, list[Review]] = {}
        for review in self._select(changed, since):
            found[review.path] = [*found.pop(review.path, []), review]
        return {path: of_present_files(each, each[-1].files) for path, each in found.items()}

    def _own(self, file: Path) -> list[Review]:
        return self._select("path = ? AND reader = ?", self._key(file), self.reader)

    def _select(self, condition: str, *values: str | int) -> list[Review]:
        with self.transaction() as database:
            query = f"SELECT {', '.join(_COLUMNS)} FROM reviews WHERE {condition} ORDER BY id"
            reviews = [Review(*row) for row in database.execute(query, values)]
        if root := self._root:
            reviews = [_with_paths(review, lambda path: str(root / path)) for review in reviews]
        return [
            replace(r, blind=bool(r.blind), audit=bool(r.audit), random=bool(r.random))
            for r in reviews
        ]

    def _saved(self, path: str | Path) -> str:
        return Path(path).relative_to(self._root).as_posix() if self._root else str(path)

    def _key(self, path: str | Path) -> str:
        return encodable(self._saved(path))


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


def of_present_files(reviews: Sequence[Review], files: Sequence[str | Path]) -> list[Review]:
    """Those of the reviews that were made of the images that are now in these files."""
    if not reviews:
        return []
    present = _fingerprints(sorted(map(str, files)), reviews)

    def fits(review: Review) -> bool:
        reviewed = review.fingerprint.split(",")
        if not review.parts or len(reviewed) != len(present):
            return reviewed == present
        # A part has none if it was away when format 2 was upgraded.
        return all(then in ("", today) for then, today in zip(reviewed, present, strict=True))

    return list(filter(fits, reviews))


def _fingerprints(files: Sequence[str], reviews: Sequence[Review]) -> list[str]:
    """A file that has gone keeps the one that it last had, since it may only have moved."""
    known = {
        encodable(file): content
        for review in reviews
        for file, content in zip(review.files, review.fingerprint.split(","), strict=True)
    }
    return [fingerprint(Path(file)) or known.get(encodable(file), "") for file in files]


def _with_paths(review: Review, convert: Callable[[str], str]) -> Review:
    if review.parts:
        column, name, files = json.loads(review.parts)
        review = replace(review, parts=json.dumps([column, name, list(map(convert, files))]))
    return replace(review, path=convert(review.path))


def _revision(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(revision) FROM reviews").fetchone()[0] or 0
