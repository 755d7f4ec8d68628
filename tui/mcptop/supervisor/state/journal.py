"""Records the events that `mcptop events` prints, and lets tasks wait for the next change."""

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
    """Holds the latest events in memory and in the store, and counts changes of any state."""

    def __init__(self, store: Store) -> None:
        self.listeners: list[Callable[[Event, bool], None]] = []
        """Each listener is called with every event, and with whether the event is an alert."""
        self.recorders: list[Callable[[Event, EventDetail], None]] = []
        """Each recorder is called with every event and its detail, which only the history
        stores.
        """
        self._store = store
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self.changes = 0
        """This rises with every event, and with every change of state that has no event."""
        self._read_store()
        store.on_late_read.append(self._read_store)

    def _read_store(self) -> None:
        """Loads the stored events, and renumbers after them any that were recorded meanwhile."""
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
        """Adds an event, with secrets masked. With `alert`, `on_alert` and `notify` get it too."""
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
        """Returns the events after number `seq`, of one server or of all."""
        if seq >= self.last_seq:
            return ()
        # An event is saved before it is shown, or a successor could reuse its number.
        self._store.flush()
        return tuple(e for e in self._events if e.seq > seq and server in (None, e.server))

    def note_change(self) -> None:
        """Counts a change, and wakes the tasks that wait in `until`."""
        self.changes += 1
        self._changed.set()
        self._changed.clear()

    async def change_after(self, changes: int) -> None:
        await self.until(lambda: self.changes > changes)

    async def event_after(self, seq: int) -> None:
        await self.until(lambda: self.last_seq > seq)

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits until the condition holds. The condition is checked again after each change."""
        while not condition():
            await self._changed.wait()
