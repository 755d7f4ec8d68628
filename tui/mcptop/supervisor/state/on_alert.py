"""Runs the user's `on_alert` program, and the desktop's notifier, for events that need a person.

Such an event is an *alert*. Each of the two programs has one run at a time, with a time limit, and
alerts wait in a bounded queue meanwhile. A failure is never itself an alert, which would loop.
"""

import os
import shutil
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from mcptop.control.status import Event
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.states import EventKind
from mcptop.redaction import plain_text, redact_text
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks
from mcptop.units import count

PROGRAM_TIMEOUT = 30.0
MAX_WAITING = 32
"""Beyond this many waiting alerts the oldest are dropped, and only counted."""
MAX_NOTICE = 300
"""A notification shows this many characters of an alert's message."""
BUS = "DBUS_SESSION_BUS_ADDRESS"
# The message is passed as an argument, so that it can never be read as AppleScript.
APPLESCRIPT = (
    "on run argv",
    "display notification (item 2 of argv) with title (item 1 of argv)",
    "end run",
)

RunProgram = Callable[[Sequence[str], bytes, float], Awaitable[int | None]]
"""Takes argv, stdin and a timeout, and returns the exit code, or None after the timeout."""


class Alerts:
    """Runs the `on_alert` program once for each alert, with the event as JSON on its stdin."""

    key = "on_alert"
    """The config key that turns the program on, with which its warnings begin."""
    kind = ProblemKind.ON_ALERT

    def __init__(
        self, journal: Journal, problems: Problems, tasks: Tasks, run_program: RunProgram
    ) -> None:
        self._argv: tuple[str, ...] | None = None
        self._journal = journal
        self._problems = problems
        self._tasks = tasks
        self._run_program = run_program
        self._waiting: deque[Event] = deque(maxlen=MAX_WAITING)
        self._dropped = 0
        self._running = False
        journal.listeners.append(self._on_event)

    def set_program(self, argv: tuple[str, ...] | None) -> None:
        """Sets the program for the waiting and the later alerts. None discards those that wait."""
        if argv != self._argv:
            self._argv = argv
            self._problems.clear(self.kind)
        if argv is None:
            self._waiting.clear()
            self._dropped = 0

    def _on_event(self, event: Event, alert: bool) -> None:
        if alert and self._argv:
            if len(self._waiting) == MAX_WAITING:
                self._dropped += 1
            self._waiting.append(event)
            if not self._running:
                self._running = True
                self._tasks.start(self._run_all())

    async def _run_all(self) -> None:
        try:
            while self._waiting and self._argv:
                self._problems.clear(self.kind)
                argv, stdin = self._take_next(self._argv)
                self._dropped = 0
                if problem := await self._run(argv, stdin):
                    # `status` shows the text, and the journal gets the message.
                    problem = redact_text(problem)
                    text, message = f"{self.key}: {problem}", f"{self.key} {problem}"
                    failure = Problem(self.kind, text, message=message, alerts=False)
                    self._problems.update(self.kind, [failure])
        finally:
            self._running = False

    def _take_next(self, argv: tuple[str, ...]) -> tuple[tuple[str, ...], bytes]:
        """Takes the next alert from the queue, and returns the argv and the stdin to run for it."""
        if self._dropped:
            message = f"{self.key} fell behind, and missed {count(self._dropped, 'alert')}"
            self._journal.record(EventKind.WARNING, message, alert=False)
        return argv, msgspec.json.encode(self._waiting.popleft()) + b"\n"

    async def _run(self, argv: tuple[str, ...], stdin: bytes) -> str | None:
        """Runs the program once, and returns what went wrong, or None."""
        try:
            code = await self._run_program(argv, stdin, PROGRAM_TIMEOUT)
        except (OSError, ValueError) as error:
            return f'"{argv[0]}" cannot be run: {getattr(error, "strerror", None) or error}'
        if code is None:
            return f"was still running after {PROGRAM_TIMEOUT:.0f} s, and was ended"
        return f"exited {code}" if code else None


class Notifications(Alerts):
    """Shows alerts on the desktop.

    All waiting alerts make one notification, since they come in bursts.
    """

    key = "notify"
    kind = ProblemKind.NOTIFY

    def switch(self, is_on: bool) -> None:
        program = "osascript" if sys.platform == "darwin" else "notify-send"
        self.set_program((program,) if is_on else None)

    def _take_next(self, argv: tuple[str, ...]) -> tuple[tuple[str, ...], bytes]:
        first, *rest = self._waiting
        self._waiting.clear()
        title = f"mcptop: {plain_text(first.server)[:60]}" if first.server else "mcptop"
        if rest:
            title += f", and {len(rest) + self._dropped} more"
        return notification_argv(argv[0], title, plain_text(first.message)[:MAX_NOTICE]), b""

    async def _run(self, argv: tuple[str, ...], stdin: bytes) -> str | None:
        if shutil.which(argv[0]) is None:
            return f'needs "{argv[0]}", which is not in PATH. Install it, or set notify = false.'
        # A supervisor that a shim has started lacks the variables that lead to the desktop.
        bus = f"/run/user/{os.getuid()}/bus"
        if BUS not in os.environ and os.path.exists(bus):
            argv = ("/usr/bin/env", f"{BUS}=unix:path={bus}", *argv)
        return await super()._run(argv, stdin)


def notification_argv(program: str, title: str, text: str) -> tuple[str, ...]:
    """Returns the command that shows a notification, in which the title and text stay text."""
    if program == "osascript":
        lines = (word for line in APPLESCRIPT for word in ("-e", line))
        return (program, *lines, "--", title, text)
    # notify-send reads backslash escapes in the text, and the desktop reads markup in it.
    for mark, spelling in (("\\", "\\\\"), ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")):
        text = text.replace(mark, spelling)
    return (program, "--app-name=mcptop", "--", title, text)
