"""Writes one generation's usage, calls and description into its server's logbook.

A generation is one spawn of a server, and the logbook buffers what is to be written to the history.
"""

import time
from collections.abc import Sequence

from mcptop.control.status import Generation, Usage
from mcptop.gateway.session.calls import MAX_NAME
from mcptop.gateway.session.interfaces import Client
from mcptop.history.logbook import Logbook
from mcptop.history.rows import GenerationRow
from mcptop.redaction import Mask
from mcptop.supervisor.monitor.vitals import Vitals

MAX_HOSTS = 3
RESTING_CPU = 0.5
"""Below this percentage, timers that tick without changing anything add nothing to the history."""


class HistoryFeed:
    def __init__(self, logbook: Logbook, folder: str, mask: Mask) -> None:
        self.peak: Usage | None = None
        self.last: Usage | None = None
        self.has_news = False
        """True if a call or a change of usage has come since the last `write`."""
        self._logbook = logbook
        self._folder = folder
        self._mask = mask
        self._hosts: set[str] = set()
        self._written_usage: Usage | None = None
        self._calls = self._errors = self._written_calls = self._written_errors = 0

    def set_hosts(self, clients: Sequence[Client]) -> None:
        """Remembers who holds the generation. The last hosts stay once every client has left."""
        self._hosts = {client.host for client in clients} or self._hosts

    def count_call(self, *, failed: bool) -> None:
        self._calls += 1
        self._errors += failed
        self.has_news = True

    def add_sample(self, number: int, vitals: Vitals) -> None:
        usage = self.last = vitals.usage
        peak = self.peak or usage
        self.peak = Usage(
            footprint=max(peak.footprint, usage.footprint),
            fds=max(peak.fds, usage.fds),
            processes=max(peak.processes, usage.processes),
            cpu=max(peak.cpu, usage.cpu),
        )
        if vitals.has_run and not _is_at_rest(self._written_usage, usage):
            self._written_usage, self.has_news = usage, True
            self._logbook.add_usage(time.time(), number, usage, vitals.interval)

    def write(self, generation: Generation) -> None:
        """Writes the calls since the last time, and the generation's row."""
        calls, errors = self._calls - self._written_calls, self._errors - self._written_errors
        self._written_calls, self._written_errors, self.has_news = self._calls, self._errors, False
        if calls:
            self._logbook.add_calls(time.time(), generation.number, calls, errors)
        hosts = self._mask(", ".join(sorted(self._hosts)[:MAX_HOSTS]))[:MAX_NAME] or None
        folder = self._mask(self._folder) or None
        row = GenerationRow(generation, hosts, folder, self._calls, self._errors)
        self._logbook.set_generation(time.time(), row)


def _is_at_rest(before: Usage | None, now: Usage) -> bool:
    """True if the usage has hardly changed, and neither sample shows work."""
    if before is None or max(before.cpu, now.cpu) >= RESTING_CPU:
        return False
    is_level = abs(now.footprint - before.footprint) <= before.footprint / 100
    return is_level and (before.fds, before.processes) == (now.fds, now.processes)
