"""Writes the log of `mcptop serve` to stderr, without blocking if nobody reads it."""

import os
import time

from mcptop.control.status import Event, EventKind
from mcptop.pipes.streams import StderrWriter

LEVELS = {
    EventKind.TRIPPED: "ERROR",
    EventKind.CRASHED: "ERROR",
    EventKind.WARNING: "WARN",
    EventKind.FINDING: "WARN",
}


class Console:
    def __init__(self) -> None:
        self._writer = StderrWriter(os.dup(2))

    def say(self, text: str, level: str = "INFO") -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {level:5} {text}\n"
        self._writer.write(line.encode(errors="replace"))

    def on_event(self, event: Event, alert: bool) -> None:
        number = "" if event.generation is None else f" #{event.generation}"
        subject = "" if event.server is None else f"{event.server}{number} "
        self.say(f"{subject}{event.kind}: {event.message}", LEVELS.get(event.kind, "INFO"))

    def close(self) -> None:
        self._writer.close()
