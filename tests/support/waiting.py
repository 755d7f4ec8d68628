"""Waiting for a condition, which stays reliable on a loaded machine where a sleep does not."""

import asyncio
import inspect
import time

POLL, SLOWEST_POLL = 0.02, 0.25


def until(predicate, what=None, timeout=30):
    """Return the first true value of `predicate()`, or fail naming `what`."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        _check(deadline, what or predicate, timeout)
        time.sleep(_pause(deadline, timeout))
    return value


async def until_async(predicate, what=None, timeout=30):
    """`until` inside an event loop. `predicate` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, what or predicate, timeout)
        await asyncio.sleep(_pause(deadline, timeout))


def _pause(deadline, timeout):
    """Longer as the wait goes on: asking costs CPU that the awaited work needs."""
    waited = time.monotonic() - (deadline - timeout)
    return min(max(waited / 4, POLL), SLOWEST_POLL)


def _check(deadline, what, timeout):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s for {what}")
