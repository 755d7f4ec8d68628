"""Writes one batch into the tables of `history.db`, inside the caller's transaction."""

import sqlite3
from array import array
from collections.abc import Iterator, Mapping

import msgspec

from mcptop.history.logbook import MAX_DURATIONS
from mcptop.history.rows import (
    WHOLE_SERVER,
    Batch,
    CensusRows,
    Definition,
    GenerationRow,
    ServerChanges,
    ToolUse,
)
from mcptop.history.schema import KILOBYTE, TIERS, durations_of, migrate

MAX_NAMED = 5

_MERGE = """DO UPDATE SET footprint_kb = max(footprint_kb, excluded.footprint_kb),
    fds = max(fds, excluded.fds), processes = max(processes, excluded.processes),
    last_kb = excluded.last_kb, last_fds = excluded.last_fds,
    last_processes = excluded.last_processes, cpu_ms = cpu_ms + excluded.cpu_ms,
    calls = calls + excluded.calls, errors = errors + excluded.errors"""


def add(database: sqlite3.Connection, batch: Batch) -> list[tuple[str, str]]:
    """Writes the batch. Returns the name of each server whose tools changed, with how they did."""
    migrate(database)
    for census in batch.censuses:
        _add_census(database, census)
    changes = []
    for news in batch.servers:
        database.execute("INSERT OR IGNORE INTO servers (name) VALUES (?)", (news.name,))
        [[server]] = database.execute("SELECT id FROM servers WHERE name = ?", (news.name,))
        database.execute("UPDATE servers SET time = ? WHERE id = ?", (batch.time, server))
        _add_slots(database, server, news, batch.time)
        for life in news.generations.values():
            _add_generation(database, server, life, batch.time)
        for crash in news.crashes:
            record = msgspec.json.encode(crash).decode()
            row = (server, crash.started, crash.generation, crash.time, record)
            database.execute("REPLACE INTO crashes VALUES (?, ?, ?, ?, ?)", row)
        for tool, use in news.uses.items():
            _add_use(database, server, tool, use)
        for tool, leaves in news.leaks.items():
            amounts = {f"leaves_{key}": leaves.get(key) for key in ("fds", "memory", "processes")}
            fd_type = news.fd_types.get(tool) if "fds" in leaves else None
            _set_tool(database, server, tool, time=batch.time, fd_type=fd_type, **amounts)
        for asker, definitions in news.lists.items():
            if change := _add_list(database, server, asker, definitions, batch.time):
                changes.append((news.name, change))
    details = {seq: msgspec.json.encode(each).decode() for seq, each in batch.details.items()}
    events = [
        (e.time, e.server, e.generation, str(e.kind), e.message, details.get(e.seq))
        for e in batch.events
    ]
    database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", events)
    return changes


def _add_slots(database: sqlite3.Connection, server: int, news: ServerChanges, now: float) -> None:
    """Merges each slot into the point that covers it, in every tier that reaches back that far."""
    whole: list[tuple[int, ...]] = []
    single: list[tuple[int, ...]] = []
    for (generation, time), slot in sorted(news.slots.items()):
        peak_memory, *peak_counts = slot.highest
        last_memory, *last_counts = slot.last
        figures = (peak_memory // KILOBYTE, *peak_counts, last_memory // KILOBYTE, *last_counts)
        figures += (round(slot.cpu_seconds * 1000), slot.calls, slot.errors)
        for step, retention in TIERS:
            if now - time > retention:
                continue
            if generation == WHOLE_SERVER:
                whole.append((step, server, time // step * step, *figures))
            else:
                single.append((step, server, generation, time // step * step, *figures))
    for table, key, rows in (
        ("points", "step, server, time", whole),
        ("generation_points", "step, server, generation, time", single),
    ):
        if rows:
            insert = f"INSERT INTO {table} VALUES ({_placeholders(len(rows[0]))})"
            database.executemany(f"{insert} ON CONFLICT ({key}) {_MERGE}", rows)


def _add_census(database: sqlite3.Connection, census: CensusRows) -> None:
    """Merges the figures of unsupervised servers from one census into every tier."""
    rows = []
    for holding in census.holdings:
        database.execute(
            "INSERT INTO holdings (name, host, folder, time) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (name, host, folder) DO UPDATE SET time = excluded.time",
            (*holding.key, census.time),
        )
        query = "SELECT id FROM holdings WHERE name = ? AND host = ? AND folder = ?"
        [server] = database.execute(query, holding.key).fetchone()
        level = (holding.footprint // KILOBYTE, holding.fds, holding.processes)
        copies = (holding.copies, holding.copies, holding.leaked, holding.copies, level[0])
        for step, _ in TIERS:
            cpu_ms = round(holding.cpu * 10 * min(census.seconds, step))
            time = int(census.time // step * step)
            rows.append((step, server, time, *level, *level, cpu_ms, 0, 0, *copies))
    database.executemany(
        f"INSERT INTO holding_points VALUES ({_placeholders(17)}) ON CONFLICT (step, server, time) "
        f"{_MERGE}, copies = max(copies, excluded.copies), last_copies = excluded.last_copies, "
        "leaked = max(leaked, excluded.leaked)",
        rows,
    )


def _add_generation(
    database: sqlite3.Connection, server: int, life: GenerationRow, now: float
) -> None:
    own = life.generation
    row: list[object] = [server, own.started, own.number, own.ended or now, own.ended]
    row += [own.cause and str(own.cause), own.reason, life.host, life.folder]
    row += [life.calls, life.errors]
    for usage in (own.peak, own.last):
        row += [usage.footprint, usage.fds, usage.processes] if usage else [None] * 3
    database.execute(f"REPLACE INTO generations VALUES ({_placeholders(len(row))})", row)


def _add_use(database: sqlite3.Connection, server: int, tool: str, use: ToolUse) -> None:
    latest = "UPDATE servers SET last_call = max(coalesce(last_call, 0), ?) WHERE id = ?"
    database.execute(latest, (use.last_call, server))
    if not tool:
        return
    query = "SELECT calls, errors, durations FROM tools WHERE server = ? AND name = ?"
    calls, errors, stored = database.execute(query, (server, tool)).fetchone() or (0, 0, b"")
    durations = durations_of(stored) + array("f", use.durations)
    _set_tool(
        database,
        server,
        tool,
        time=use.last_call,
        last_call=use.last_call,
        calls=calls + use.calls,
        errors=errors + use.errors,
        durations=durations[-MAX_DURATIONS:].tobytes(),
    )


def _set_tool(database: sqlite3.Connection, server: int, tool: str, **columns: object) -> None:
    """Sets these columns of a tool's row, creating the row if needed."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns)
    database.execute(
        f"INSERT INTO tools (server, name, {', '.join(columns)}) "
        f"VALUES ({_placeholders(len(columns) + 2)}) "
        f"ON CONFLICT (server, name) DO UPDATE SET {updates}",
        (server, tool, *columns.values()),
    )


def _add_list(
    database: sqlite3.Connection, server: int, asker: str, new: dict[str, Definition], now: float
) -> str | None:
    """Stores the tools listed for one client, and says how they differ from its previous list."""
    query = "SELECT definitions FROM lists WHERE server = ? AND asker = ?"
    stored = database.execute(query, (server, asker)).fetchone()
    try:
        old = msgspec.json.decode(stored[0], type=dict[str, Definition]) if stored else new
    except (ValueError, TypeError):
        old = new
    row = (server, asker, now, msgspec.json.encode(new))
    database.execute("REPLACE INTO lists VALUES (?, ?, ?, ?)", row)
    for tool, definition in new.items():
        _set_tool(database, server, tool, time=now, definition_bytes=definition.size)
    for tool in old.keys() - new.keys():
        _set_tool(database, server, tool, time=now, definition_bytes=None)
    database.execute("DELETE FROM tools WHERE definition_bytes IS NULL AND last_call IS NULL")
    total = sum(definition.size for definition in new.values())
    database.execute("UPDATE servers SET definition_bytes = ? WHERE id = ?", (total, server))
    return "; ".join(_differences(old, new)) or None


def _differences(old: Mapping[str, Definition], new: Mapping[str, Definition]) -> Iterator[str]:
    for word, names in (
        ("added", [name for name in new if name not in old]),
        ("removed", [name for name in old if name not in new]),
        ("redefined", [name for name in new if name in old and old[name] != new[name]]),
    ):
        if names:
            more = f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else ""
            yield f"{word} {', '.join(names[:MAX_NAMED])}{more}"


def _placeholders(number: int) -> str:
    return ", ".join("?" * number)
