"""The journal's file: its name, its tables and its format version."""

import sqlite3
from pathlib import Path

from edgectl.errors import InputError

FILE_NAME = "journal.sqlite"
FORMAT = 1

# Blobs come last in their rows, and the one that is read most comes first: SQLite reads a row from its start.
SCHEMA = f"""
BEGIN;
CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE setups (
    id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, cycle INTEGER NOT NULL, reason TEXT NOT NULL
);
CREATE TABLE files (setup INTEGER, name TEXT, hash TEXT NOT NULL, PRIMARY KEY (setup, name)) WITHOUT ROWID;
CREATE TABLE snapshots (run INTEGER, cycle INTEGER, reason TEXT, data BLOB, PRIMARY KEY (run, cycle));
CREATE TABLE chunks (
    run INTEGER, first_cycle INTEGER, last_cycle INTEGER, setup INTEGER, earliest_s REAL, latest_s REAL,
    results BLOB, frames BLOB, PRIMARY KEY (run, last_cycle)
);
CREATE TABLE messages (run INTEGER, cycle INTEGER, json TEXT, PRIMARY KEY (run, cycle)) WITHOUT ROWID;
CREATE TABLE events (
    run INTEGER, seq INTEGER, cycle INTEGER, time_s REAL, wall_s REAL,
    kind TEXT, name TEXT, state TEXT, message TEXT, priority TEXT, PRIMARY KEY (run, seq)
) WITHOUT ROWID;
CREATE INDEX events_by_cycle ON events (run, cycle);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
DOCUMENT = ""  # The name, among a setup's files, of the JSON that holds its config text and its signals.


class JournalError(InputError):
    """The journal is missing, damaged or not ours to read."""


class NewerFormatError(JournalError):
    pass


def has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """False for a file that a writer has only just made. Refuses a newer format."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise NewerFormatError(
            f"{path} has format {version}, from a newer edgectl, and this one knows format {FORMAT}: "
            "upgrade edgectl, or move the file away"
        )
    return bool(version == FORMAT)


def storable(text: str) -> str:
    """SQLite refuses half a surrogate pair, which JSON from a client can hold."""
    return text.encode(errors="backslashreplace").decode()
