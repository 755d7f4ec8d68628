"""An event loop that hands a lone readable fd straight to its reader.

asyncio would queue the reader's callback, go through its timers, and work out anew how long to
wait. That is a third of what the supervisor adds to a call. So the selector goes from reader to
reader by itself, until a timer is due or something has been scheduled. The order of callbacks
stays: this happens only while none is queued.
"""

import asyncio
import select
import selectors
from collections.abc import Callable, Coroutine
from contextvars import Context
from time import monotonic
from typing import TypeVar, TypeVarTuple

from mcptop.gateway.polling import EagerPoller, Poll, Ready
from mcptop.gateway.streams import Reader, report

Result = TypeVar("Result")
Given = TypeVarTuple("Given")

LONGEST_WAIT = 3600.0
HAS_EPOLL = hasattr(select, "epoll")


class _PromptSelector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.has_news = False
        """The loop has been given something to do since it chose its timeout."""
        # Asking its epoll directly saves another 2 µs at each wake-up.
        self._poll: Poll = vars(self)["_selector"].poll if HAS_EPOLL else self._poll_by_select
        self._eager = EagerPoller(self._poll)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        left = LONGEST_WAIT if timeout is None else timeout
        if left <= 0:
            return super().select(0)
        self.has_news, deadline = False, monotonic() + left
        ready = self._poll(left, 2)
        while ready:
            if len(ready) > 1 or not (read := Reader.by_fd.get(fd := ready[0][0])):
                return super().select(0)
            try:
                was_call = read()
            except Exception as error:
                was_call = False
                report(error)
            if self.has_news or (left := deadline - monotonic()) <= 0:
                break
            ready = self._eager.wait_after(fd, left) if was_call else self._poll(left, 2)
        return []

    def _poll_by_select(self, timeout: float, _most: int) -> Ready:
        return [(key.fd, events) for key, events in super().select(timeout)]


class _PromptLoop(asyncio.SelectorEventLoop):
    """Whatever else gives a loop work, such as a thread or a signal, makes one of its fds ready."""

    def __init__(self) -> None:
        self._prompt = _PromptSelector()
        super().__init__(self._prompt)

    def call_soon(
        self, callback: Callable[[*Given], object], *args: *Given, context: Context | None = None
    ) -> asyncio.Handle:
        self._prompt.has_news = True
        return super().call_soon(callback, *args, context=context)

    def call_at(
        self,
        when: float,
        callback: Callable[[*Given], object],
        *args: *Given,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        self._prompt.has_news = True
        return super().call_at(when, callback, *args, context=context)


def run_promptly(main: Coroutine[object, object, Result]) -> Result:
    """As `asyncio.run`."""
    with asyncio.Runner(loop_factory=_PromptLoop) as runner:
        return runner.run(main)
