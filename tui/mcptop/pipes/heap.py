"""Gives the free pages of the C heap back to the system, after large messages and after churn.

After glibc has freed one large block, it serves the next from its heap, and keeps them there when
they are freed. That makes a run of them quick, but would leave an idle supervisor 8 MB larger for
good. Under churn the heap also spreads around what lasts, though no more of it is in use.
Other C libraries have no `malloc_trim`, and nothing is done there.
"""

import asyncio
import ctypes
from weakref import WeakKeyDictionary

QUIET, AFTER_CHURN = 1.0, 5.0
"""Seconds."""

M_ARENA_MAX = -8

_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)
_is_busy: WeakKeyDictionary[asyncio.AbstractEventLoop, bool] = WeakKeyDictionary()
"""For a loop that has a trim coming: whether there has been bulk since it last looked."""


def share_among_threads() -> None:
    """Before any thread starts. Each would get a heap of its own, whose top no trim reaches."""
    if _malloc_trim is not None:
        _libc.mallopt(M_ARENA_MAX, 1)


def trim_when_quiet(loop: asyncio.AbstractEventLoop) -> None:
    if _malloc_trim is not None:
        if loop not in _is_busy:
            loop.call_later(QUIET, _trim_if_quiet, loop)
        _is_busy[loop] = True


def trim_later(loop: asyncio.AbstractEventLoop) -> None:
    """A generation has ended. Unlike bulk, more of that does not put the trim off."""
    if _malloc_trim is not None and loop not in _is_busy:
        loop.call_later(AFTER_CHURN, _trim_if_quiet, loop)
        _is_busy[loop] = False


def _trim_if_quiet(loop: asyncio.AbstractEventLoop) -> None:
    if _is_busy.pop(loop):
        _is_busy[loop] = False
        loop.call_later(QUIET, _trim_if_quiet, loop)
    elif _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
