"""Follows one instance's calls and figures: for its warnings, its crashes and the history.

It is told of each spawn, sample, finished call and end. It hands calls to a `Residue`, which finds
the tools to blame, asks a `Silence` for a call that hangs, and warns of each result once. What is
new goes into the server's logbook. All but the lists of tools is forgotten with the generation.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from mcptop.control import status
from mcptop.control.status import Outcome, Usage
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import FAILURES, MAX_NAME, is_call
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.lists import WholeList
from mcptop.gateway.session.requests import OpenRequest
from mcptop.history.logbook import Logbook
from mcptop.history.rows import GenerationRow
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.records import DRAINING, READY, STARTING, GenerationRecord, InstanceRecord
from mcptop.measure.blame import Verdicts
from mcptop.redaction import Mask
from mcptop.supervisor.monitor import leak_probe
from mcptop.supervisor.monitor.budgets import fd_rates
from mcptop.supervisor.monitor.leak_probe import Residue
from mcptop.supervisor.monitor.silence import Silence, open_calls
from mcptop.supervisor.monitor.tool_lists import Definitions
from mcptop.supervisor.monitor.vitals import Vitals
from mcptop.units import first_few, format_duration, format_leaves

MAX_NAMED, MAX_SHOWN_NAME = 3, 60
LIST_DELAY = 0.5
"""Until a list of tools is read, so that a client's opening does not wait for that."""
RESTING_CPU = 0.5
"""Percent. Timers that tick without changing anything add nothing to the history."""


class Observed(leak_probe.Subject, Protocol):
    """An instance."""

    vitals: Vitals | None
    record: InstanceRecord

    @property
    def policy(self) -> Policy: ...

    @property
    def mask(self) -> Mask: ...

    def clients(self) -> list[Client]: ...

    def describe_generation(self) -> status.Generation | None: ...


class Observer:
    def __init__(self, instance: Observed, logbook: Logbook) -> None:
        self._instance = instance
        self._logbook = logbook
        self._definitions = Definitions()
        self._scope, self._mask = "", Mask()
        self._begin(None)

    def _begin(self, record: GenerationRecord | None) -> None:
        self._record = record
        self.peak: Usage | None = None
        self.last: Usage | None = None
        self.silence = Silence(record)
        self._silent: Problem | None = None
        self._residue: Residue | None = None
        self._verdicts: Verdicts = {}
        self._first_fd_types: Counter[str] | None = None
        self._noted_usage: Usage | None = None
        self._host: str | None = None
        self._calls = self._errors = self._noted_calls = self._noted_errors = 0

    def problems(self, number: int) -> Iterator[Problem]:
        if self._silent:
            yield self._silent
        for tool, leaves in self._verdicts.items():
            for resource in leaves:
                name = self._instance.mask(tool)[:MAX_SHOWN_NAME]
                yield Problem(ProblemKind.LEAKING, self._blame_text(tool), number, name, resource)

    # For its session.

    def call_ended(self, request: Message, outcome: Outcome) -> None:
        if (tool := request.tool) is None and not is_call(request.method):
            return
        self._calls += 1
        if outcome in FAILURES:
            self._errors += 1
        if self._residue is None:
            if self._record is None:
                return
            self._residue = Residue(self._instance)
        self._residue.count(tool[:MAX_NAME] if tool else "")

    # For its instance.

    def on_spawn(self, record: GenerationRecord) -> None:
        self._begin(record)
        self._note_host()

    def on_sample(self, vitals: Vitals) -> None:
        record, usage = self._record, vitals.usage
        if record is None or record.state not in (STARTING, READY, DRAINING) or not usage.processes:
            return
        peak, self.last = self.peak or usage, usage
        self.peak = Usage(
            footprint=max(peak.footprint, usage.footprint),
            fds=max(peak.fds, usage.fds),
            processes=max(peak.processes, usage.processes),
            cpu=max(peak.cpu, usage.cpu),
        )
        if self._first_fd_types is None and record.was_ready:
            self._first_fd_types = leak_probe.fd_types(vitals.processes)
        if not vitals.has_run:
            return
        if self._residue is not None:
            self._residue.note_stirred()
        if not _is_at_rest(self._noted_usage, usage):
            self._noted_usage = usage
            self._logbook.add_usage(time.time(), record.number, usage, vitals.interval)
            self._note_life(self._instance.describe_generation())

    def running_tools(self) -> str | None:
        calls = open_calls(self._instance.session)
        names = list(dict.fromkeys(self._name(call.request) for call in calls))
        return first_few(names, MAX_NAMED) if names else None

    def on_end(self, generation: status.Generation) -> None:
        self.report(self._instance.now())
        self._note_life(generation)
        if self._residue is not None:
            self._residue.close()
        self._begin(None)

    def tick(self, now: float) -> None:
        if self._silent or self._instance.session.requests.sent:
            self._look_for_silence(now)
        if self._residue is not None:
            self._note_calls()
            self._note_verdicts(self._residue.new_verdicts(now))

    # For the history.

    def on_tools(self, asker: ClientState, tools: WholeList) -> None:
        # Its instance may have gone by the time that the list is read.
        self._scope, self._mask = self._instance.record.scope, self._instance.mask
        if not self._definitions.has_news:
            asyncio.get_running_loop().call_later(LIST_DELAY, self._note_list)
        self._definitions.note(asker, tools)

    def _note_list(self) -> None:
        if found := self._definitions.take(self._scope, self._mask):
            self._logbook.set_tool_list(*found)

    def report(self, now: float) -> None:
        """Everything that is known, without waiting for its turn."""
        self._note_list()
        if self._residue is not None:
            self._note_calls()
            self._note_verdicts(self._residue.new_verdicts(now, at_once=True))

    def _note_calls(self) -> None:
        if self._record is not None and (calls := self._calls - self._noted_calls):
            errors = self._errors - self._noted_errors
            self._noted_calls, self._noted_errors = self._calls, self._errors
            self._logbook.add_calls(time.time(), self._record.number, calls, errors)
            self._note_life(self._instance.describe_generation())

    def _note_host(self) -> None:
        hosts = sorted({client.host for client in self._instance.clients()})
        self._host = self._instance.mask(", ".join(hosts[:MAX_NAMED]))[:MAX_NAME] or self._host

    def _note_life(self, generation: status.Generation | None) -> None:
        if generation is not None:
            self._note_host()
            folder = self._instance.mask(self._instance.record.scope) or None
            life = GenerationRow(generation, self._host, folder, self._calls, self._errors)
            self._logbook.set_generation(time.time(), life)

    # Blame.

    def _note_verdicts(self, verdicts: Verdicts | None) -> None:
        mask = self._instance.mask
        for tool, leaves in (verdicts or {}).items():
            if self._verdicts.get(tool) == leaves:
                continue
            self._verdicts[tool] = leaves
            word = self._fd_word()
            self._logbook.set_leaks({mask(tool): leaves}, None if word == "fd" else word)

    def _fd_leaks(self) -> int:
        return sum("fds" in leaves for leaves in self._verdicts.values())

    def _fd_word(self) -> str:
        vitals = self._instance.vitals
        if vitals is None or self._first_fd_types is None or self._fd_leaks() != 1:
            return "fd"
        return leak_probe.fd_word(leak_probe.fd_types(vitals.processes) - self._first_fd_types)

    def _blame_text(self, tool: str) -> str:
        vitals, word, fd_leaks = self._instance.vitals, self._fd_word(), self._fd_leaks()
        name = self._instance.mask(tool)[:MAX_SHOWN_NAME]
        leaves = self._verdicts[tool]
        text = f"{name} leaves {format_leaves(leaves, word)} a call"
        if vitals is not None and "fds" in leaves and fd_leaks == 1 and word == "fd":
            forecasts = [p.fds.forecast for p in vitals.processes if p.fds.forecast]
            text += f": {fd_rates(forecasts[0])}" if len(forecasts) == 1 else ""
        return text

    # Silent calls.

    def _look_for_silence(self, now: float) -> None:
        self._silent = None
        call = self.silence.find(self._instance.session, self._instance.policy.slow_call, now)
        if call is None:
            return
        name, silent = self._name(call.request), format_duration(now - self.last_heard_of(call))
        text, number = (
            f"{name} has been silent for {silent}",
            self._record.number if self._record else None,
        )
        self._silent = Problem(
            ProblemKind.SILENT, text, number, name, message=f"unresponsive: {text}"
        )

    def last_heard_of(self, call: OpenRequest) -> float:
        return self.silence.last_heard_of(self._instance.session, call)

    def _name(self, request: Message) -> str:
        return self._instance.mask((request.tool or request.method)[:MAX_NAME])[:MAX_SHOWN_NAME]


def _is_at_rest(before: Usage | None, now: Usage) -> bool:
    if before is None or max(before.cpu, now.cpu) >= RESTING_CPU:
        return False
    is_level = abs(now.footprint - before.footprint) <= before.footprint / 100
    return is_level and (before.fds, before.processes) == (now.fds, now.processes)
