"""The record of a store: what arrived, what waits, and every answer that was given."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Self

from dubito.data.patients import is_placeholder, patient_key
from dubito.model.audit_draw import patient_hash
from dubito.service.database import Database, now
from dubito.support.text import encodable

_PAGE = 500  # rows that are read in one transaction, during which nothing can be written
_CASE = "cases.id, name, case_column, patient, scanner"
_ANSWERS = (
    f"SELECT {_CASE}, files, rows, share, is_sampled, has_drifted, version, time, answers.id "
    "FROM answers JOIN cases ON cases.id = case_id"
)
_HAS_REVIEWS = (  # '0' follows '/'
    "EXISTS (SELECT 1 FROM reviews "
    "WHERE path BETWEEN 'images/' || cases.id AND 'images/' || cases.id || '0')"
)
_SCANNER = ("Manufacturer", "ManufacturerModelName", "StationName")

Row = dict[str, Any]


@dataclass(frozen=True)
class StoredCase:
    id: str  # a hash, which names its folder
    name: str  # a UID, or the name of an upload
    column: str | None  # that gathers its files. None where one file is the whole case
    patient: str | None  # a hash of the id
    scanner: str

    @classmethod
    def of(
        cls, case_id: str, name: str, column: str | None, header: Callable[[str], str | None]
    ) -> Self:
        """`header` gives the value of a DICOM attribute, if the case has one."""
        patient = header("PatientID") or ""
        scanner = " ".join(filter(None, map(header, _SCANNER))) or "not named"
        known = None if is_placeholder(patient) else patient_hash(patient_key(patient))
        return cls(case_id, encodable(name), column, known, encodable(scanner))


@dataclass(frozen=True)
class Answer:
    case: StoredCase
    files: Sequence[str]  # in the case's folder
    rows: Sequence[Row]  # those of `predict`, one for each output
    share: float | None = None  # of the cases, that were then being drawn for audit
    is_sampled: bool = False  # whether the draw fell on it, be it accepted or referred
    has_drifted: bool = False  # whether the alarm was on
    version: int = 1
    time: str = field(default_factory=now)
    number: int = 0  # counts the answers in the record

    @property
    def is_accepted(self) -> bool:
        return all(row["decision"] == "accept" for row in self.rows)

    @property
    def awaits_review(self) -> bool:
        return self.is_sampled or not self.is_accepted

    @property
    def model(self) -> str:
        return self.rows[0]["model"]


@dataclass(frozen=True)
class Waiting:
    case: StoredCase
    files: Sequence[str]
    due: float | None  # when it was to be complete


class CaseRecord(Database):
    def size(self) -> int:
        """Of the files that are kept, in bytes."""
        return self._value("SELECT total(size) FROM files")

    def size_of(self, case: StoredCase, file: str) -> int | None:
        """None for a file that never arrived, and 0 for one that was dropped."""
        return self._value("SELECT size FROM files WHERE case_id = ? AND name = ?", case.id, file)

    def was_skipped(self, case: StoredCase) -> bool:
        return bool(self._value("SELECT skipped FROM cases WHERE id = ?", case.id))

    def add_file(
        self, case: StoredCase, file: str, size: int, due: float | None, skipped: str | None
    ) -> None:
        """The case is scored at the time `due`, unless that is None."""
        with self.transaction(write=True) as database:
            database.execute(
                "INSERT INTO cases (id, name, case_column, patient, scanner, skipped, received, "
                "due) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET (is_kept, skipped, received, due) = "
                "(1, excluded.skipped, excluded.received, excluded.due)",
                [*astuple(case), skipped, now(), due],
            )
            database.execute("REPLACE INTO files VALUES (?, ?, ?)", [case.id, file, size])

    # The queue

    def waiting(self) -> int:
        return self._value("SELECT count(*) FROM cases WHERE due IS NOT NULL")

    def due(self, time: float, limit: int) -> list[Waiting]:
        """The cases that are complete at this time, oldest first."""
        cases = f"SELECT {_CASE}, due FROM cases WHERE due <= ? ORDER BY due LIMIT ?"
        files = "SELECT name FROM files WHERE case_id = ? ORDER BY name"
        with self.transaction() as database:
            return [
                Waiting(StoredCase(*case), [x for (x,) in database.execute(files, case[:1])], due)
                for *case, due in database.execute(cases, [time, limit]).fetchall()
            ]

    def postpone(self, due: float, case: StoredCase | None = None) -> None:
        """This case or, by default, each that gathers files, if it is still waiting."""
        self._write(
            "UPDATE cases SET due = ? WHERE due IS NOT NULL AND case_column IS NOT NULL "
            "AND id = coalesce(?, id)",
            due,
            case and case.id,
        )

    def dismiss(self, waiting: Waiting, why_skipped: str | None = None) -> None:
        """Take it from the queue with no new answer, unless it has meanwhile gained a file."""
        query = "UPDATE cases SET due = NULL, skipped = ? WHERE id = ? AND due = ?"
        self._write(query, why_skipped, waiting.case.id, waiting.due)

    def add_answers(
        self, answers: Sequence[tuple[Answer, Row, float | None]], results: Collection[str] = ()
    ) -> None:
        """Each comes with its scores, and the time at which it was due.

        One transaction takes a case from the queue, records its answer and puts its `results` in
        the outbox. A case that has meanwhile gained a file stays in the queue.
        """
        with self.transaction(write=True) as database:
            for answer, scores, due in answers:
                number = _insert(database, answer, scores)
                database.execute(
                    "UPDATE cases SET answer = ?, awaits_review = ?, "
                    "due = nullif(due, ?) WHERE id = ?",
                    [number, answer.awaits_review, due, answer.case.id],
                )
                outgoing = [(number, kind) for kind in results]
                database.executemany("INSERT INTO outbox VALUES (?, ?, 0)", outgoing)

    # Answers

    def latest_answers(self, after: int = 0) -> Iterator[Answer]:
        """Each case's last answer, if its number is past `after`, in the order of the numbers."""
        rest = "WHERE answers.id = answer AND answers.id > ? ORDER BY answers.id LIMIT ?"
        while page := self._answers(rest, after, _PAGE):
            yield from page
            after = page[-1].number

    def before(self, answer: Answer) -> Answer | None:
        """The version that this one replaces."""
        found = self._answers(
            "WHERE case_id = ? AND version = ?", answer.case.id, answer.version - 1
        )
        return next(iter(found), None)

    def scores(self, model: str) -> Iterator[list[Row]]:
        """Those of every answer that the model has given, in their order, a page at a time."""
        query = "SELECT id, scores FROM answers WHERE model = ? AND id > ? ORDER BY id LIMIT ?"
        after = 0
        while page := self._rows(query, model, after, _PAGE):
            yield [json.loads(scores) for _, scores in page]
            after = page[-1][0]

    def skipped(self) -> list[tuple[str, int]]:
        """Why cases were not scored, and how many."""
        return self._rows(
            "SELECT skipped, count(*) FROM cases WHERE skipped IS NOT NULL "
            "GROUP BY 1 ORDER BY 2 DESC"
        )

    # The outbox

    def unsent(self) -> int:
        return self._value("SELECT count(*) FROM outbox")

    def outgoing(self, time: float, limit: int) -> list[tuple[Answer, str]]:
        """The results that are to be sent by this time, each as its answer and its kind."""
        query = "SELECT answer, kind FROM outbox WHERE due <= ? ORDER BY due, answer LIMIT ?"
        return [
            (self._answers("WHERE answers.id = ?", number)[0], kind)
            for number, kind in self._rows(query, time, limit)
        ]

    def mark_sent(self, answer: Answer, kind: str) -> None:
        self._write("DELETE FROM outbox WHERE answer = ? AND kind = ?", answer.number, kind)

    def send_later(self, answer: Answer, kind: str, due: float) -> None:
        query = "UPDATE outbox SET due = ? WHERE answer = ? AND kind = ?"
        self._write(query, due, answer.number, kind)

    # Making room

    def needless(self) -> list[str]:
        """The ids of the oldest finished cases that have no review, and need none."""
        return self._finished(f"awaits_review = 0 AND NOT {_HAS_REVIEWS}")

    def with_reviews(self) -> list[str]:
        """The ids of the oldest finished cases that a reader has begun."""
        return self._finished(_HAS_REVIEWS)

    def _finished(self, condition: str) -> list[str]:
        """Of the kept cases that wait for neither an answer nor its delivery."""
        query = (
            f"SELECT id FROM cases WHERE is_kept AND due IS NULL AND {condition} AND NOT EXISTS "
            "(SELECT 1 FROM answers JOIN outbox ON outbox.answer = answers.id "
            "WHERE case_id = cases.id) ORDER BY received, rowid LIMIT ?"
        )
        return [case_id for (case_id,) in self._rows(query, _PAGE)]

    def latest_answer(self, case_id: str) -> Answer | None:
        return next(iter(self._answers("WHERE answers.id = answer AND case_id = ?", case_id)), None)

    def mark_dropped(self, case_id: str) -> int:
        """Returns the size that its files had."""
        size = self._value("SELECT total(size) FROM files WHERE case_id = ?", case_id)
        with self.transaction(write=True) as database:
            database.execute("UPDATE files SET size = 0 WHERE case_id = ?", [case_id])
            database.execute("UPDATE cases SET is_kept = 0 WHERE id = ?", [case_id])
        return size

    def _answers(self, rest: str, *values: Any) -> list[Answer]:
        return [
            Answer(StoredCase(*row[:5]), json.loads(row[5]), json.loads(row[6]), *row[7:])
            for row in self._rows(f"{_ANSWERS} {rest}", *values)
        ]

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self.transaction() as database:
            return database.execute(query, values).fetchall()

    def _value(self, query: str, *values: Any) -> Any:
        rows = self._rows(query, *values)
        return rows[0][0] if rows else None

    def _write(self, query: str, *values: Any) -> None:
        with self.transaction(write=True) as database:
            database.execute(query, values)


def _insert(database: sqlite3.Connection, answer: Answer, scores: Row) -> int | None:
    """As the case's next version. Returns its number."""
    return database.execute(
        "INSERT INTO answers (case_id, version, time, model, files, rows, share, is_sampled, "
        "has_drifted, scores) SELECT ?, count(*) + 1, ?, ?, ?, ?, ?, ?, ?, ? "
        "FROM answers WHERE case_id = ?",
        [
            *(answer.case.id, answer.time, answer.model),
            *(json.dumps(answer.files), json.dumps(answer.rows)),
            *(answer.share, answer.is_sampled, answer.has_drifted),
            *(json.dumps(scores), answer.case.id),
        ],
    ).lastrowid
