"""Moves a history in time, since commands show only the last hours and old points are thinned."""

import sqlite3
import time
from contextlib import closing

TIMES = {"time", "started", "ended", "last_call"}
"""These columns of history.db, and these fields of the commands' JSON, hold a time."""
LONGEST_STEP = 7200


def move_history(path):
    """Makes the file end two to four hours ago, and returns the seconds that were added.

    Every point stays at the start of its step, and every step is over.
    """
    with closing(sqlite3.connect(path)) as database, database:
        (last,) = database.execute("SELECT max(ended) FROM generations").fetchone()
        shift = int((time.time() - last) // LONGEST_STEP - 1) * LONGEST_STEP
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            columns = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
            for column in columns & TIMES:
                database.execute(f"UPDATE {table} SET {column} = {column} + ?", (shift,))
    return shift


def shifted(value, shift, key=None):
    """Returns a command's JSON with every time moved by `shift`."""
    if isinstance(value, dict):
        return {name: shifted(each, shift, name) for name, each in value.items()}
    if isinstance(value, list):
        return [shifted(each, shift) for each in value]
    return value + shift if key in TIMES and value is not None else value
