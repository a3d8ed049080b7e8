"""The formats of the review database. A new file passes through them all, as an old one does."""

import sqlite3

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
    for reached, step in enumerate(_STEPS[version:], version + 1):
        for statement in (*step, f"PRAGMA user_version = {reached}"):
            database.execute(statement)
