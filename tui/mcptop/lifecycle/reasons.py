"""Says in one line why a server died, and keeps apart who wrote which part of that line."""

import signal

from msgspec import Struct

_FATAL_SIGNALS = (signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM)
_WHILE_RUNNING = " (while running "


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


def is_signal(code: int | None) -> bool:
    """True if the exit code means a death by a signal, of the process or of a launcher's child."""
    return code is not None and (code < 0 or code - 128 in _FATAL_SIGNALS)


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
