"""Holds the history within its limits of age and size, and repairs it after a killed supervisor."""

import sqlite3

from mcptop.history.schema import KILLED_SUPERVISOR, TIERS, migrate

MAX_BYTES = 12_000_000
"""The file, its spare copy and the draft of the next spare together stay under 40 MB."""
MAX_CRASH_BYTES, MAX_CRASHES_EACH = 3_000_000, 100
"""Crash records vary in size, and one server's crash loop must not push out the others' records."""
MAX_ROWS = {
    "generation_points": 30_000,
    "generations": 6000,
    "events": 4000,
    "crashes": 2000,
    "tools": 5000,
    "lists": 400,
    "servers": 1000,
    "holding_points": 40_000,
    "holdings": 500,
}
_BULKY = ("points", *(table for table in MAX_ROWS if table not in ("servers", "holdings")))
"""Past MAX_BYTES, each of these tables loses its oldest tenth until the file fits."""


def close_open_rows(database: sqlite3.Connection) -> None:
    """Ends the generations and figures that a killed supervisor left open, where last seen."""
    database.execute(
        "UPDATE generation_points AS own SET last_kb = 0, last_fds = 0, last_processes = 0 "
        "WHERE (server, generation) IN (SELECT server, number FROM generations WHERE ended IS NULL)"
        " AND time = (SELECT max(time) FROM generation_points "
        "WHERE step = own.step AND server = own.server AND generation = own.generation)"
    )
    database.execute(
        "UPDATE generations SET cause = 'shutdown', reason = ? "
        "WHERE ended IS NULL AND cause IS NOT 'crashed'",
        (KILLED_SUPERVISOR,),
    )
    database.execute("UPDATE generations SET ended = time WHERE ended IS NULL")
    migrate(database)
    for table, owners, more in (
        ("points", "servers", ""),
        ("holding_points", "holdings", ", last_copies = 0"),
    ):
        database.executemany(
            f"UPDATE {table} SET last_kb = 0, last_fds = 0, last_processes = 0{more} "
            "WHERE step = ?1 AND last_processes AND (server, time) IN (SELECT id, "
            f"(SELECT max(time) FROM {table} WHERE step = ?1 AND server = id) FROM {owners})",
            [(step,) for step, _ in TIERS],
        )


def thin(database: sqlite3.Connection, now: float, keep: float) -> None:
    """Deletes rows older than `keep` seconds or their tier allows, and rows that do not fit."""
    oldest = now - keep
    for table in ("points", "generation_points", "holding_points"):
        for step, retention in TIERS:
            limit = max(now - retention, oldest) - step
            database.execute(f"DELETE FROM {table} WHERE step = ? AND time < ?", (step, limit))
    _thin_crashes(database)
    for table, most in MAX_ROWS.items():
        # `TIERS[-1][0]` is the longest step. A point that began so much earlier may still count.
        database.execute(f"DELETE FROM {table} WHERE time < ?", (oldest - TIERS[-1][0],))
        _keep_newest(database, table, most)
    for table in ("points", "generation_points", "generations", "crashes", "tools", "lists"):
        database.execute(f"DELETE FROM {table} WHERE server NOT IN (SELECT id FROM servers)")
    database.execute("DELETE FROM holding_points WHERE server NOT IN (SELECT id FROM holdings)")
    # A tenth of the limit is left free for the rows that come before the next thinning.
    while bytes_in_use(database) > 0.9 * MAX_BYTES:
        for table in _BULKY:
            _keep_newest(database, table, _count(database, table) * 9 // 10)


def bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _thin_crashes(database: sqlite3.Connection) -> None:
    """Deletes the oldest crash records of a server that has too many, then the oldest of all."""
    for running_total, most in (
        ("row_number() OVER (PARTITION BY server ORDER BY time DESC)", MAX_CRASHES_EACH),
        ("sum(length(CAST(record AS BLOB))) OVER (ORDER BY time DESC)", MAX_CRASH_BYTES),
    ):
        totals = f"SELECT rowid AS id, {running_total} AS total FROM crashes"
        database.execute(
            f"DELETE FROM crashes WHERE rowid IN (SELECT id FROM ({totals}) WHERE total > ?)",
            (most,),
        )


def _keep_newest(database: sqlite3.Connection, table: str, most: int) -> None:
    excess = _count(database, table) - most
    if excess > 0:
        newest_deleted = f"SELECT time FROM {table} ORDER BY time LIMIT 1 OFFSET ?"
        database.execute(f"DELETE FROM {table} WHERE time <= ({newest_deleted})", (excess - 1,))


def _count(database: sqlite3.Connection, table: str) -> int:
    return int(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])
