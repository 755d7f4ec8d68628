"""Says in one line why a server died, and keeps apart who wrote which part of that line."""

import re
import signal
from collections.abc import Sequence

from msgspec import Struct

MAX_LINE = 300
_FATAL_SIGNALS = (signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM)

# This matches the lines that runtimes and launchers print around the cause. Row by row, they are:
# 1. stack frames of JavaScript, Java and Python, Node's version, and lines without words
# 2. npm's warnings, and its account of the failed command
# 3. Rust's hint about backtraces, Go's goroutine header and exit status, and Java's omitted frames
# 4. a shell's report of a signal, and Click's "Aborted!"
_NOISE = re.compile(
    r"""^\s*(
        at\s.*(\(.*\)|:\d+)\s*\{?$ | File\s" | Traceback\s\( | Node\.js\sv\d | [\W_]*$
      | npm\s(warn|notice|(error|ERR!)\s(A\scomplete\slog|\s*$|\s+/|command|path|code\s\d))
      | note:\srun\swith | goroutine\s\d | exit\sstatus\s\d | \.\.\.\s\d+\smore
      | (Killed|Terminated|Aborted!?)$
    )""",
    re.VERBOSE,
)
_NAMED_ERROR = re.compile(r"^[\s|│]*([\w.$]*(Error|Exception)\b[^:]{0,40}:|panic:|fatal error:)")
"""Matches a line such as `ValueError:` or `panic:`, even inside the frame of a traceback."""
_FRAME_CHARACTERS = " |│"
"""Python draws these to the left of an exception group, and Rich around a traceback."""
_DETAIL_PREFIXES = (" ", "\t", "- ", "Require stack", "main.")
"""An error's details are indented, or are Node's require stack, or Go's frames in package main."""
_WHILE_RUNNING = " (while running "
LOOK_BACK = 40
"""A named error is looked for in this many of the last lines that are not noise."""


class Crash(Struct, frozen=True):
    """Describes why a generation, which is one spawn of a server, failed.

    The parts are separate because clients, the user and a report may each see different ones.
    """

    cause: str
    """These are mcptop's own words, such as "exit 1"."""
    quote: str | None = None
    """The server wrote this, so it may hold a query or a name that no mask recognises."""
    tools: str | None = None
    """These tools were running. On a shared server they may have been another client's."""
    resource: str | None = None
    """This is what the generation held too much of, if it broke a budget."""
    exit_zero: bool = False

    @property
    def for_clients(self) -> str:
        """The cause and the quote, which tells a client what to fix. Tools' names are left out."""
        return f"{self.cause}: {self.quote}" if self.quote else self.cause

    @property
    def for_user(self) -> str:
        """Every part, since the user owns the server and all of its clients."""
        return self.for_clients + self._tools_note

    @property
    def for_report(self) -> str:
        """The cause and the tools. A report may be published, so it leaves out the quote."""
        return self.cause + self._tools_note

    @property
    def _tools_note(self) -> str:
        return f"{_WHILE_RUNNING}{self.tools})" if self.tools else ""

    @staticmethod
    def from_old_reason(reason: str) -> "Crash":
        """Takes apart a reason that a release up to 0.2.0 stored as one string."""
        rest, found, tools = reason.rpartition(_WHILE_RUNNING)
        if not (found and tools.endswith(")")):
            rest, tools = reason, ""
        cause, _, quote = rest.partition(": ")
        return Crash(cause, quote or None, tools.removesuffix(")") or None)


def last_meaningful_line(stderr: Sequence[str]) -> str | None:
    """Returns the latest named error if only its details follow, or else the last line of words.

    For the lines below the result is the first, since the next two are details and the last is
    noise. If "Shutting down" followed them, that would be the result.

        Error: Cannot find module 'zod'
        Require stack:
        - /app/index.js
            at Module._load (node:internal/modules/cjs/loader:1051:27)
    """
    # Most of a stack trace is noise, so five times as many lines are read as are wanted.
    lines = [line for line in stderr[-LOOK_BACK * 5 :] if not _NOISE.match(line[:MAX_LINE])]
    for line in reversed(lines[-LOOK_BACK:]):
        if _NAMED_ERROR.match(line):
            return _clipped(line)
        if not line.startswith(_DETAIL_PREFIXES):
            break
    return _clipped(lines[-1]) if lines else None


def _clipped(line: str) -> str:
    line = line.strip(_FRAME_CHARACTERS)
    return line if len(line) <= MAX_LINE else line[: MAX_LINE - 1] + "…"


def describe_exit(code: int) -> str:
    """Returns words such as "exit 1". `code` is negative for a death by a signal."""
    if code - 128 in _FATAL_SIGNALS:
        # This is how a launcher such as uvx or sh reports its child's death by a signal.
        return f"exit {code} ({signal.Signals(code - 128).name})"
    if code >= 0:
        return f"exit {code}"
    try:
        return f"killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"killed by signal {-code}"


def with_last_words(what: str, stderr: Sequence[str]) -> str:
    """Returns `what`, followed by the line of stderr that best explains it."""
    return Crash(what, last_meaningful_line(stderr)).for_user
