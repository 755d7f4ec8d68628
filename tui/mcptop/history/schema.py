"""Defines the tables of `history.db`. Users' files outlive releases, so only add, never rename.

Every figure is written at four resolutions, the tiers, at once. Thinning old data then takes only
deletes, and a query about any period reads a few hundred rows for each server.
"""

import math
import sqlite3
from array import array

FILE_NAME = "history.db"
SPARE_SUFFIX = ".spare"
"""The spare is a copy that was checked when it was made, and replaces a damaged file."""
VERSION = 1

TIERS = ((10, 70 * 60), (120, 13 * 3600), (900, 73 * 3600), (7200, math.inf))
"""Each tier is its step, the seconds that one point covers, and how many seconds its points last.
"""
FINEST = TIERS[0][0]
KILOBYTE = 1000
KILLED_SUPERVISOR = "its supervisor was killed"
"""This is the reason given for a generation whose row was never closed."""
_DAMAGE_WORDS = ("no such", "unsupported file format", "Could not decode", "malformed")

_POINT = """footprint_kb INT, fds INT, processes INT, last_kb INT, last_fds INT, last_processes INT,
    cpu_ms INT, calls INT, errors INT"""
TABLES = f"""
CREATE TABLE servers (id INTEGER PRIMARY KEY, name TEXT UNIQUE, time REAL, last_call REAL,
    definition_bytes INT);
CREATE TABLE points (step INT, server INT, time INT, {_POINT},
    PRIMARY KEY (step, server, time)) WITHOUT ROWID;
CREATE TABLE generation_points (step INT, server INT, generation INT, time INT, {_POINT},
    PRIMARY KEY (step, server, generation, time)) WITHOUT ROWID;
CREATE TABLE generations (server INT, started REAL, number INT, time REAL, ended REAL, cause TEXT,
    reason TEXT, host TEXT, folder TEXT, calls INT, errors INT,
    peak_footprint INT, peak_fds INT, peak_processes INT,
    last_footprint INT, last_fds INT, last_processes INT,
    PRIMARY KEY (server, started, number)) WITHOUT ROWID;
CREATE TABLE tools (server INT, name TEXT, time REAL, calls INT DEFAULT 0, errors INT DEFAULT 0,
    last_call REAL, durations BLOB DEFAULT x'', definition_bytes INT,
    leaves_fds REAL, leaves_memory REAL, leaves_processes REAL,
    PRIMARY KEY (server, name)) WITHOUT ROWID;
CREATE TABLE lists (server INT, asker TEXT, time REAL, definitions BLOB,
    PRIMARY KEY (server, asker));
CREATE TABLE events (time REAL, server TEXT, generation INT, kind TEXT, message TEXT);
"""
ADDED_TABLES = {
    "holdings": """(id INTEGER PRIMARY KEY, name TEXT, host TEXT, folder TEXT, time REAL,
        UNIQUE (name, host, folder))""",
    "holding_points": f"""(step INT, server INT, time INT, {_POINT}, copies INT, last_copies INT,
        leaked INT, first_copies INT, first_kb INT,
        PRIMARY KEY (step, server, time)) WITHOUT ROWID""",
    "crashes": """(server INT, started REAL, number INT, time REAL, record TEXT,
        UNIQUE (server, started, number))""",
}
"""These tables, like the columns in `migrate`, are added to an older file when it is written."""


def step_for(age: float) -> int:
    """Returns the step of the finest tier that reaches back `age` seconds."""
    return next(step for step, retention in TIERS if retention >= age)


def migrate(database: sqlite3.Connection) -> None:
    """Adds the tables and columns that a file from an older release lacks."""
    for name, columns in ADDED_TABLES.items():
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
    if not has_column(database, "tools", "fd_type"):
        database.execute("ALTER TABLE tools ADD COLUMN fd_type TEXT")
    if not has_column(database, "events", "detail"):
        database.execute("ALTER TABLE events ADD COLUMN detail TEXT")


def has_column(database: sqlite3.Connection, table: str, column: str) -> bool:
    return any(row[1] == column for row in database.execute(f"PRAGMA table_info({table})"))


class NewerFile(Exception):
    """The file was written by a newer mcptop, and must be left alone."""


def version_of(database: sqlite3.Connection) -> int:
    """Returns the file's schema version, which is 0 for an empty file. Raises NewerFile."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise NewerFile(f"it was written by a newer mcptop (schema {version})")
    return version


def is_damage(error: Exception) -> bool:
    """True if the error means a damaged file, and not a full disk, a lock or a permission."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(_DAMAGE_WORDS)
    return type(error) is sqlite3.DatabaseError


def durations_of(stored: object) -> "array[float]":
    """Decodes a tool's `durations` column, which holds seconds as 32-bit floats."""
    if not isinstance(stored, bytes) or len(stored) % 4:
        raise sqlite3.DatabaseError("a tool's row is malformed")
    return array("f", stored)
