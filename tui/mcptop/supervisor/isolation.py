"""Keeps a bug that one server triggers from reaching the others, by reporting it and going on."""

import asyncio
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcptop.control.status import EventKind
from mcptop.supervisor.clock import Clock

REPEAT_AFTER = 60.0
"""The same error is recorded at most once in this many seconds, or it would flood the journal."""


class isolated:
    """Reports an exception in the block to the loop's handler, instead of raising it.

    Use it for work that the caller can do without, or will try again. Each tick enters several for
    each server, and a class costs a fraction of what a generator does.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        asyncio.get_running_loop().call_exception_handler({"message": "failed", "exception": error})
        return True


class ErrorReports:
    """Serves as the loop's exception handler, and records each error in the journal."""

    def __init__(self, clock: Clock, record: Callable[[EventKind, str], None]) -> None:
        self._clock = clock
        self._record = record
        self._reported: dict[str, float] = {}

    def __call__(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        what, now = context["message"], self._clock.now()
        if (error := context.get("exception")) is not None:
            # Only the place is recorded, because the exception's message could hold a secret.
            frames = list(traceback.walk_tb(error.__traceback__))[-3:]
            where = " < ".join(f"{f.f_code.co_name}:{line}" for f, line in reversed(frames))
            detail = error.strerror if isinstance(error, OSError) else None
            what = f"{detail or type(error).__name__} in {where}"
        self._reported = {old: at for old, at in self._reported.items() if now - at < REPEAT_AFTER}
        if what not in self._reported:
            self._reported[what] = now
            with suppress(Exception):
                self._record(EventKind.WARNING, f"internal error: {what}")
