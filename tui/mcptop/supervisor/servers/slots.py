"""Limits how many generations start at once, across all servers.

A generation is one spawn of a server.

The limit spreads the CPU's work. A start that takes longer than `HOLD` is waiting for something
else, such as a login or the network, so it gives up its slot and goes on.
"""

from collections.abc import Callable

from mcptop.units import first_few

HOLD = 3.0
MAX_NAMED = 3


class StartSlots:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken: dict[str, int] = {}
        self._queue: dict[str, tuple[int, Callable[[], None]]] = {}
        """This holds, for each waiting server, its number of starts and how to wake it."""

    @property
    def free(self) -> int:
        return self._limit - sum(self._taken.values())

    def set_limit(self, limit: int) -> None:
        self._limit = limit
        self._wake_queue()

    def update(
        self, server: str, taken: int, starting: int, wake: Callable[[], None] | None
    ) -> None:
        """Records that a server holds `taken` slots, and has `starting` starts in all.

        If the server waits for a slot, `wake` is called once a slot is free.
        """
        freed = taken < self._taken.pop(server, 0)
        if taken:
            self._taken[server] = taken
        if wake is not None:
            self._queue[server] = starting, wake
        if freed:
            self._wake_queue()

    def describe_wait(self) -> str:
        named = first_few(list(self._taken), MAX_NAMED)
        verb = "is" if len(self._taken) == 1 else "are"
        return f"waits for a start slot: {named} {verb} starting (max_starting is {self._limit})"

    def _wake_queue(self) -> None:
        queue, self._queue = self._queue, {}
        # A server whose starts all hang goes last.
        for _, wake in sorted(queue.values(), key=lambda waiter: waiter[0]):
            wake()
