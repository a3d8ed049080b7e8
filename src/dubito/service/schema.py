"""The formats of the review database. A new file passes through them all, as an old one does."""

import json
import sqlite3
from pathlib import Path

from dubito.service.review.fingerprints import fingerprint

APPLICATION_ID = int.from_bytes(b"Dubi")

# Each step leads to the next format. A step that has been released never changes.
_STEPS = (
    (
        """CREATE TABLE reviews (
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
        )""",
        "CREATE INDEX reviews_by_path ON reviews (path)",
        "CREATE TABLE disclosures (path TEXT PRIMARY KEY, time TEXT NOT NULL)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ),
    (
        "ALTER TABLE reviews ADD COLUMN finding TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE reviews ADD COLUMN reader TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE reviews ADD COLUMN audit INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE reviews ADD COLUMN model TEXT",
        "ALTER TABLE reviews ADD COLUMN parts TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE reviews ADD COLUMN random INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE reviews ADD COLUMN revision INTEGER NOT NULL DEFAULT 0",
        "UPDATE reviews SET revision = id",
        "CREATE INDEX reviews_by_revision ON reviews (revision)",
        "ALTER TABLE disclosures RENAME TO unnamed_disclosures",
        """CREATE TABLE disclosures (
            path TEXT NOT NULL,
            reader TEXT NOT NULL,
            time TEXT NOT NULL,
            PRIMARY KEY (path, reader)
        )""",
        "INSERT INTO disclosures SELECT path, '', time FROM unnamed_disclosures",
        "DROP TABLE unnamed_disclosures",
    ),
    (
        # Format 2 took no fingerprint of a case's parts, so those that are there now stand in.
        "UPDATE reviews SET fingerprint = fingerprint_of_parts(parts) WHERE parts != ''",
        "CREATE TABLE readers (name TEXT PRIMARY KEY, is_blind INTEGER NOT NULL)",
        """CREATE TABLE cases (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            case_column TEXT,
            patient TEXT,
            scanner TEXT NOT NULL,
            skipped TEXT,
            received TEXT NOT NULL,
            due REAL,
            answer INTEGER REFERENCES answers (id),
            awaits_review INTEGER NOT NULL DEFAULT 0,
            is_kept INTEGER NOT NULL DEFAULT 1
        )""",
        "CREATE INDEX cases_waiting ON cases (due) WHERE due IS NOT NULL",
        "CREATE INDEX cases_by_answer ON cases (answer)",
        "CREATE INDEX cases_kept ON cases (awaits_review, received) WHERE is_kept",
        """CREATE TABLE files (
            case_id TEXT NOT NULL REFERENCES cases (id),
            name TEXT NOT NULL,
            size INTEGER NOT NULL,
            PRIMARY KEY (case_id, name)
        )""",
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY,
            case_id TEXT NOT NULL REFERENCES cases (id),
            version INTEGER NOT NULL,
            time TEXT NOT NULL,
            model TEXT NOT NULL,
            files TEXT NOT NULL,
            rows TEXT NOT NULL,
            share REAL,
            is_sampled INTEGER NOT NULL,
            has_drifted INTEGER NOT NULL,
            scores TEXT NOT NULL,
            UNIQUE (case_id, version)
        )""",
        """CREATE TABLE outbox (
            answer INTEGER NOT NULL REFERENCES answers (id),
            kind TEXT NOT NULL,
            due REAL NOT NULL,
            PRIMARY KEY (answer, kind)
        )""",
    ),
)
FORMAT_VERSION = len(_STEPS)


def version_of(database: sqlite3.Connection) -> int | None:
    """0 for an empty file, and None for another program's."""
    owner, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    return version if owner == APPLICATION_ID or not (owner or version or tables) else None


def upgrade(database: sqlite3.Connection, version: int) -> None:
    """Call this inside a transaction, so that a failure leaves the old format whole."""
    database.create_function("fingerprint_of_parts", 1, _fingerprint_of_parts)
    for reached, step in enumerate(_STEPS[version:], version + 1):
        for statement in (*step, f"PRAGMA user_version = {reached}"):
            database.execute(statement)


def _fingerprint_of_parts(parts: str) -> str:
    _, _, files = json.loads(parts)
    return ",".join(fingerprint(Path(file)) for file in sorted(files))
