"""Collects what is observed of one server across all of its instances and generations.

An instance is one use of the server that outlives restarts, and a generation is one spawn for it.
"""

from mcptop.gateway.session.calls import CallLog
from mcptop.history.logbook import Logbook
from mcptop.history.rows import ToolUse
from mcptop.lifecycle.problems import ProblemKind
from mcptop.redaction import Mask
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.monitor.failures import Failures
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

MAX_SECRETS = MAX_COMMANDS = 256


class ServerMonitor:
    def __init__(self, name: str, clock: Clock, journal: Journal, tasks: Tasks) -> None:
        self.clock, self.tasks = clock, tasks
        self.calls = CallLog()
        self.logbook = Logbook(name)
        self.problems = Problems(journal, clock.now, name)
        self.mask = Mask()
        """This hides the secrets of all launches, since a call outlives its instance."""
        self.fastest_starts: dict[str, float] = {}
        """These are seconds by command. One quick start shows that a slow one was bad luck."""
        self._failures = Failures()

    def learn_secrets(self, mask: Mask) -> None:
        self.mask = Mask([*Mask([*mask, *self.mask])][:MAX_SECRETS])

    def add_start(self, command: str, seconds: float) -> None:
        if len(self.fastest_starts) >= MAX_COMMANDS:
            self.fastest_starts.clear()
        self.fastest_starts[command] = min(seconds, self.fastest_starts.get(command, seconds))

    def collect_calls(self, now: float) -> None:
        """Moves the calls that have ended into the logbook, and warns if most of them fail."""
        if not self.calls.tallies and now < self._failures.expires_at:
            return
        offset = self.clock.wall_offset()
        for tool, tally in self.calls.tallies.items():
            use = ToolUse(tally.calls, tally.errors, tally.last_ended + offset, [*tally.durations])
            self.logbook.add_tool_use(self.mask(tool or ""), use)
        self.calls.tallies.clear()
        warning = self._failures.update(now, self.calls.recent, self.mask)
        self.problems.set(ProblemKind.FAILING, warning)
