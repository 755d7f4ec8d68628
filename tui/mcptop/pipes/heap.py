"""Gives the free pages of the C heap back to the system, so that an idle supervisor stays small.

Once glibc has freed one large block, it serves later ones from its heap and keeps their pages. That
makes a run of large messages quick, but would leave the supervisor 8 MB larger for good. The heap
also spreads when many generations come and go. Other C libraries have no `malloc_trim`, and there
these functions do nothing.
"""

import asyncio
import ctypes
from weakref import WeakKeyDictionary

QUIET, AFTER_CHURN = 1.0, 5.0
"""Seconds without a large message before a trim, and seconds from a generation's end to a trim."""

M_ARENA_MAX = -8

READ_BUFFER = memoryview(bytearray(65536))
"""The event loop reads into this buffer, and at once copies out what it has got.

A plain read allocates its largest size and shrinks it. The pieces break up the heap's free space,
so that the heap has to grow for the next read.
"""

_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)
_is_busy: WeakKeyDictionary[asyncio.AbstractEventLoop, bool] = WeakKeyDictionary()
"""Has each loop on which a trim is scheduled: True if a large message has passed meanwhile."""


def share_among_threads() -> None:
    """Makes all threads use one heap, because no trim reaches the top of a thread's own heap.

    This must be called before any thread starts.
    """
    if _malloc_trim is not None:
        _libc.mallopt(M_ARENA_MAX, 1)


def trim_when_quiet(loop: asyncio.AbstractEventLoop) -> None:
    """Schedules a trim after a large message. Each further call puts that trim off."""
    if _malloc_trim is not None:
        if loop not in _is_busy:
            loop.call_later(QUIET, _trim_if_quiet, loop)
        _is_busy[loop] = True


def trim_later(loop: asyncio.AbstractEventLoop) -> None:
    """Schedules a trim unless one is scheduled already. Further calls do not put the trim off."""
    if _malloc_trim is not None and loop not in _is_busy:
        loop.call_later(AFTER_CHURN, _trim_if_quiet, loop)
        _is_busy[loop] = False


def _trim_if_quiet(loop: asyncio.AbstractEventLoop) -> None:
    if _is_busy.pop(loop):
        _is_busy[loop] = False
        loop.call_later(QUIET, _trim_if_quiet, loop)
    elif _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
