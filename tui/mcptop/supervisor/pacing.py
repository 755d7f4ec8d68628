"""Spreads long work over turns of the loop, so that no call has to wait for all of it."""

import asyncio
import sys
import time
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE = 0.001
"""After working for this many seconds, `paced` lets the loop turn."""
THREAD_SLICE = 0.00025


async def paced(items: Iterable[T]) -> tuple[T, ...]:
    """Collects the items of a lazy iterable, each of which is quick to make.

    The loop turns in between, so the iterable must not walk a collection that others change.
    """
    collected = []
    slice_ends = time.monotonic() + SLICE
    for item in items:
        collected.append(item)
        if time.monotonic() >= slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + SLICE
    return tuple(collected)


def pace_threads() -> None:
    """Makes a busy thread give the interpreter back sooner than after Python's usual 5 ms.

    The loop waits that long after each system call, and relaying one call makes half a dozen.
    """
    sys.setswitchinterval(THREAD_SLICE)
