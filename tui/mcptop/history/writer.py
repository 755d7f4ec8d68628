"""Writes batches to `history.db`. The writer blocks, so the supervisor calls it in a thread.

The file is open only during a write, which is one transaction: SIGKILL or a full disk loses that
write and nothing older. Every hour the file is checked and copied to a spare, which replaces the
file if that is ever found damaged.
"""

import math
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

from msgspec import Struct

from mcptop.history import schema, tables, upkeep
from mcptop.history.rows import Batch

THIN_EVERY = 600.0
SPARE_EVERY = 3600.0
LOCK_TIMEOUT = 2.0


class Written(Struct, frozen=True):
    """Reports the result of a write. A write can be saved and still have a `problem` to warn of."""

    is_saved: bool
    problem: str | None = None
    changes: Sequence[tuple[str, str]] = ()
    """Each pair is a server whose tool definitions have changed, and the change in words."""


class Writer:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, schema.FILE_NAME)
        self._spare = self.path + schema.SPARE_SUFFIX
        self._is_first = True
        self._thinned_at = self._copied_at = -math.inf

    def write(self, batches: Sequence[Batch], keep: float, *, is_last: bool = False) -> Written:
        """Saves the batches, and from time to time deletes rows older than `keep` seconds.

        If the file is damaged, it is replaced and the write is tried once more. `is_last` renews
        the spare, since the supervisor is about to exit.
        """
        problem = None
        while True:
            try:
                changes = self._write(batches, keep, is_last)
            except (sqlite3.Error, OSError, schema.NewerFile) as error:
                if problem or not schema.is_damage(error):
                    cause = getattr(error, "strerror", None) or error
                    return Written(False, f"cannot save history in {self.path}: {cause}")
                problem = f"history is damaged: {self.path}: {error}. {self._recover()}"
            else:
                return Written(True, problem, changes)

    def _write(self, batches: Sequence[Batch], keep: float, is_last: bool) -> list[tuple[str, str]]:
        now = batches[-1].time
        if not os.path.exists(self.path):
            # A user who has deleted the history wants its spare gone too.
            _remove(self._spare)
            os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))
            self._copied_at = -math.inf
        connection = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT, isolation_level=None)
        with closing(connection) as database:
            is_empty = not schema.version_of(database)
            database.executescript("PRAGMA cache_size = -256; PRAGMA synchronous = NORMAL")
            if is_empty and os.path.exists(self._spare):
                raise sqlite3.DatabaseError("it is empty")
            if is_empty:
                database.executescript(
                    f"PRAGMA auto_vacuum = FULL; BEGIN; {schema.TABLES}"
                    f"PRAGMA user_version = {schema.VERSION}; COMMIT"
                )
            wants_spare = is_last or abs(now - self._copied_at) >= SPARE_EVERY
            if wants_spare and database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it fails its check")
            database.execute("BEGIN IMMEDIATE")
            if self._is_first:
                upkeep.close_open_rows(database)
            changes = [change for batch in batches for change in tables.add(database, batch)]
            is_due = abs(now - self._thinned_at) >= THIN_EVERY
            if is_due or upkeep.bytes_in_use(database) > upkeep.MAX_BYTES:
                upkeep.thin(database, now, keep)
                self._thinned_at = now
            database.execute("COMMIT")
            self._is_first = False
            if wants_spare:
                self._renew_spare(database)
                self._copied_at = now
        return changes

    def _renew_spare(self, database: sqlite3.Connection) -> None:
        """Copies the database to the spare.

        If that fails, as on a full disk, the old spare stays.
        """
        draft = f"{self._spare}.new"
        with suppress(sqlite3.Error, OSError):
            os.close(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
            with closing(sqlite3.connect(draft)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -256")
                database.backup(copy)
            os.replace(draft, self._spare)
        _remove(draft)

    def _recover(self) -> str:
        """Replaces the damaged file by its spare, or sets it aside, and says which it did."""
        self._is_first, self._copied_at = True, -math.inf
        _remove(f"{self.path}-journal")
        try:
            os.replace(self._spare, self.path)
        except OSError:
            with suppress(OSError):
                os.replace(self.path, f"{self.path}.damaged")
            return "It has no sound spare, so it was set aside, and history begins anew."
        return "Its spare copy has replaced it, so up to an hour is lost."


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
