"""Collects what is observed of one server across all of its instances and generations.

An instance is one use of the server that outlives restarts, and a generation is one spawn for it.
"""

import math
from collections import Counter
from collections.abc import Callable, Reversible
from itertools import islice

from mcptop.control.status import Outcome
from mcptop.gateway.session.calls import ANSWERED, CallLog, CallRecord, is_call
from mcptop.history.logbook import Logbook
from mcptop.history.rows import ToolUse
from mcptop.lifecycle.problems import ProblemKind
from mcptop.redaction import Mask
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

MAX_SECRETS = MAX_COMMANDS = 256
WINDOW, LEAST_FAILURES = 20, 5
RECOVERED_AFTER = 5
"""So many good answers in a row end the warning."""
RECENT_SECONDS = 900.0
COMPLETE = "completion/complete"
"""An editor cancels a request for completions whenever its user types on."""


class Failures:
    """Tells when most of a server's recent calls fail.

    A call has failed if the server answers with an error, or its client gives up. A crash or an
    open circuit is reported as that, and does not count here.
    """

    def __init__(self) -> None:
        self.expires_at = math.inf
        """At this time a counted call grows too old, so `update` has to be called again."""
        self._is_failing = False
        self._good_needed = RECOVERED_AFTER

    def update(
        self, now: float, log: Reversible[CallRecord], mask: Callable[[str], str]
    ) -> str | None:
        """Returns a warning if most of the latest calls in `log` have failed."""
        calls = (call for call in reversed(log) if _counts(call) and _expiry(call) > now)
        latest = list(islice(calls, WINDOW))
        failed = [call for call in latest if call.outcome is not Outcome.OK]
        self.expires_at = math.inf
        if not self._is_still_failing(latest, len(failed)):
            return None
        names = Counter(call.tool or call.method for call in failed).most_common(3)
        tools = ", ".join(mask(name)[:60] for name, _ in names)
        warning = f"{len(failed)} of its last {len(latest)} calls failed: {tools}"
        if given_up := sum(call.outcome is Outcome.CANCELLED for call in failed):
            warning += f" ({given_up} given up unanswered)"
        self.expires_at = min(map(_expiry, latest))
        return warning

    def _is_still_failing(self, latest: list[CallRecord], failed: int) -> bool:
        """True if the warning holds now. `latest` has the newest call first.

        A warning begins when most calls fail, but ends only after a run of good answers. That run
        doubles with each relapse, so that a server that fails half of its calls does not flicker.
        """
        was_failing = self._is_failing
        has_recovered = all(call.outcome is Outcome.OK for call in latest[: self._good_needed])
        begins = failed >= LEAST_FAILURES and 2 * failed > len(latest)
        self._is_failing = (was_failing or begins) and not has_recovered
        if not failed:
            self._good_needed = RECOVERED_AFTER
        elif was_failing and not self._is_failing:
            self._good_needed = min(2 * self._good_needed, WINDOW)
        return self._is_failing


def _counts(call: CallRecord) -> bool:
    """True if the way that the request ended says something about the server's health."""
    if call.outcome is Outcome.CANCELLED:
        return is_call(call.method) and call.method != COMPLETE
    return call.outcome in ANSWERED and is_call(call.method)


def _expiry(call: CallRecord) -> float:
    return call.began + call.duration + RECENT_SECONDS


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
        self.definitions: dict[str, bytes] = {}
        """This is the JSON of each tool in the latest list, unmasked, by the tool's masked name."""
        self._failures = Failures()

    def set_definitions(self, definitions: dict[str, bytes]) -> None:
        self.definitions = definitions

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
