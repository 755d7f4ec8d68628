"""The record of every start and end, and the way to wait for the next change."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from mcptop.control.status import Event, EventKind
from mcptop.lifecycle.problems import EventDetail
from mcptop.redaction import masked
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.state.store import Store, Table

MAX_EVENTS = 1000
MAX_MESSAGE = 1000
NO_DETAIL = EventDetail()


class Journal:
    def __init__(self, store: Store) -> None:
        self.listeners: list[Callable[[Event, bool], None]] = []
        """Each is given every event, and whether it calls for an alert."""
        self.recorders: list[Callable[[Event, EventDetail], None]] = []
        """Each is given every event with its detail, which only the history stores."""
        self._store = store
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self.changes = 0
        self._read_store()
        store.on_late_read.append(self._read_store)

    def _read_store(self) -> None:
        stored = self._store.all(Table.EVENTS, Event).values()
        own, self._events = self._events, deque(sorted(stored, key=lambda event: event.seq))
        for event in own:
            self._append(replace(event, seq=self.last_seq + 1))

    def _append(self, event: Event) -> None:
        self._events.append(event)
        self._store.put(Table.EVENTS, str(event.seq), event)
        while len(self._events) > MAX_EVENTS:
            self._store.put(Table.EVENTS, str(self._events.popleft().seq), None)

    @property
    def last_seq(self) -> int:
        return self._events[-1].seq if self._events else 0

    def record(
        self,
        kind: EventKind,
        message: str,
        server: str | None = None,
        generation: int | None = None,
        *,
        alert: bool = False,
        detail: EventDetail = NO_DETAIL,
    ) -> None:
        event = Event(
            seq=self.last_seq + 1,
            time=time.time(),
            kind=kind,
            server=server,
            generation=generation,
            message=masked(message)[:MAX_MESSAGE],
        )
        self._append(event)
        for listener in self.listeners:
            with isolated():
                listener(event, alert)
        if detail.own_words is not None:
            detail = replace(detail, own_words=masked(detail.own_words)[:MAX_MESSAGE])
        for recorder in self.recorders:
            with isolated():
                recorder(event, detail)
        self.note_change()

    def alert(self, message: str, server: str | None = None, generation: int | None = None) -> None:
        self.record(EventKind.WARNING, message, server, generation, alert=True)

    def since(self, seq: int, server: str | None = None) -> tuple[Event, ...]:
        if seq >= self.last_seq:
            return ()
        # Saved before it is seen, or a successor could give its number to another event.
        self._store.flush()
        return tuple(e for e in self._events if e.seq > seq and server in (None, e.server))

    def note_change(self) -> None:
        self.changes += 1
        self._changed.set()
        self._changed.clear()

    async def change_after(self, changes: int) -> None:
        await self.until(lambda: self.changes > changes)

    async def event_after(self, seq: int) -> None:
        await self.until(lambda: self.last_seq > seq)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()
