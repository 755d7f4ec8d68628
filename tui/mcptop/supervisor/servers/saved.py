"""Saves and restores what of one server outlives a supervisor: its pin, breakers and last logs.

A pin keeps a server off, and a breaker counts its crashes so that a crash loop ends.
"""

import time
from collections import deque

from mcptop.control import status
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import Cause
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.stderr import StderrRing
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.state.rows import SavedHistory, SavedServer
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

MAX_ENDED = 20
SAVED_LINES = 250


class SavedState:
    def __init__(
        self, name: str, lifecycle: ServerLifecycle, clock: Clock, store: Store, tasks: Tasks
    ) -> None:
        self.ended = deque[status.Generation](maxlen=MAX_ENDED)
        self.stderr = StderrRing(())
        self.fingerprint: str | None = None
        """This identifies the configured definition. It is None for a server that is wrapped."""
        self._name = name
        self._lifecycle = lifecycle
        self._clock = clock
        self._store = store
        self._tasks = tasks
        self._last_number = self._last_instance_id = 0
        self._written: object = None
        self._log_saves = 0
        """This counts the saves of the log, so that a slow save does not undo a later one."""

    def restore(self) -> None:
        """Adds what the store holds to what has happened so far. The store may be read late."""
        saved = self._store.get(Table.SERVERS, self._name, SavedServer) or SavedServer()
        logs = self._store.get(Table.HISTORY, self._name, SavedHistory) or SavedHistory()
        self.fingerprint = self.fingerprint or saved.fingerprint
        self._last_number = max(self._last_number, saved.last_number)
        generations = [*(g for g in logs.generations if g not in self.ended), *self.ended]
        self.ended = deque(generations, maxlen=MAX_ENDED)
        self._last_instance_id = max([self._last_instance_id, *(g.instance for g in generations)])
        if not self.stderr.last_seq and not self._lifecycle.instances:
            self.stderr = StderrRing(logs.stderr)
        offset, self._written = self._clock.wall_offset(), None
        breakers = {scope: breaker.shifted(-offset) for scope, breaker in saved.breakers.items()}
        if self.fingerprint != saved.fingerprint:
            # Those crashes were of a definition that has been edited since.
            breakers.pop("", None)
        self._lifecycle.restore(saved.pinned, saved.last_number, breakers)

    def next_instance_id(self) -> int:
        self._last_instance_id += 1
        return self._last_instance_id

    def set_fingerprint(self, fingerprint: str | None) -> None:
        self.fingerprint = fingerprint

    def save(self, spawned: int | None = None) -> None:
        """Saves the pin and the breakers if they have changed, and the number just `spawned`."""
        lifecycle, self._last_number = self._lifecycle, spawned or self._last_number
        state = lifecycle.pinned, self._last_number, dict(lifecycle.breakers), self.fingerprint
        if state != self._written:
            self._written, offset = state, self._clock.wall_offset()
            saved = SavedServer(
                pinned=lifecycle.pinned,
                last_number=self._last_number,
                breakers={scope: b.shifted(offset) for scope, b in lifecycle.breakers.items()},
                fingerprint=self.fingerprint,
                saved=time.time(),
            )
            self._store.put(Table.SERVERS, self._name, saved)

    def add_ended(self, generation: status.Generation) -> None:
        """Remembers an ended generation. After a crash, that is saved soon with the log."""
        self.ended.append(generation)
        if generation.cause is Cause.CRASHED:
            self._tasks.start(self._save_logs_paced())

    def save_logs(self) -> None:
        """Saves the ended generations and the latest lines of the log."""
        self._log_saves += 1
        self._put_logs(tuple(self.stderr.since(self.stderr.last_seq - SAVED_LINES)))

    async def _save_logs_paced(self) -> None:
        """Saves over several turns, since masking a long log at once would hold up calls."""
        self._log_saves += 1
        number = self._log_saves
        lines = await paced(self.stderr.since(self.stderr.last_seq - SAVED_LINES))
        if number == self._log_saves:
            self._put_logs(lines)

    def _put_logs(self, lines: tuple[status.LogLine, ...]) -> None:
        logs = SavedHistory(generations=tuple(self.ended), stderr=lines)
        if logs.time:
            self._store.put(Table.HISTORY, self._name, logs)
