"""Writes `mcptop report`: what crashed, grew and failed, in Markdown that is safe to paste.

All text that mcptop did not write itself goes through `quoted`.
"""

import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from mcptop import __version__
from mcptop.control.history_messages import Tool
from mcptop.control.status import EventKind
from mcptop.history.figures import PastEvent, PastGeneration, ServerHistory
from mcptop.history.markdown import holder, quoted, table
from mcptop.history.phrases import NOTHING, NOTHING_YET, clock, grouped, no_figure, when
from mcptop.history.reader import Reader
from mcptop.history.released_events import detail_of
from mcptop.history.report_present import Present
from mcptop.history.report_unsupervised import Unsupervised, session_costs
from mcptop.history.rows import SESSIONS
from mcptop.lifecycle.problems import EventDetail, ProblemKind
from mcptop.measure.left_running import present_jobs
from mcptop.units import (
    count,
    first_few,
    format_bytes,
    format_duration,
    format_leaves,
    format_tokens,
)

MAX_ITEMS, MAX_NAMED, MAX_HOLDERS = 8, 12, 3
MAX_LOOKED_UP = 50
LEAST_ERRORS = 5
NOTABLE_GROWTH = 1.1
LEAST_DISUSE = 3 * 86400
"""The report advises removing a server only after so many seconds on record without a call."""
ALL_CALLED = "Every listed tool has been called."
UNKNOWN = Present()


def write_report(
    reader: Reader,
    period: float,
    server: str | None = None,
    *,
    with_logs: bool = False,
    present: Present = UNKNOWN,
) -> str:
    """Returns the report on the last `period` seconds.

    Only `with_logs` quotes what servers wrote.
    """
    lines = Report(reader, time.time(), period, server, with_logs=with_logs).lines(present)
    return "".join(f"{line}\n" for line in lines)


class Report:
    """Builds the report on the server `asked`, or on all.

    Each section has a method for its lines.
    """

    def __init__(
        self, reader: Reader, now: float, period: float, asked: str | None, *, with_logs: bool
    ) -> None:
        names = [name for name in reader.servers if asked in (None, name)]
        self._jobs = [job for job in present_jobs() if asked in (None, job.server)]
        self._asked = asked
        self._with_logs = with_logs
        self._reader = reader
        self._now = now
        self._since = now - period
        self._servers = reader.history(names, now, period).servers
        self._tools = {server.name: server for server in reader.tools(names).servers}
        stored = [
            self._detailed(e) for e in reader.events(self._since) if asked in (None, e.server)
        ]
        self._events = stored if with_logs else list(map(_in_own_words, stored))
        self._has_left_out_text = self._events != stored
        others = reader.zoomed((), now, period, None, reader.unsupervised_named(asked))
        self._others = Unsupervised(others.servers, self._events)
        sessions = [] if asked else reader.unsupervised_named(SESSIONS)
        self._sessions = reader.history((), now, period, None, sessions).servers

    def _detailed(self, event: PastEvent) -> PastEvent:
        """Returns the event with a detail, which a row of an older release lacks."""
        if event.detail is not None:
            return event
        listed = self._tools.get(event.server or "")
        names = [tool.name for tool in listed.tools] if listed else []
        return replace(event, detail=detail_of(event, names))

    def lines(self, present: Present) -> Iterator[str]:
        yield "# mcptop report"
        yield ""
        period = format_duration(self._now - self._since)
        span = f"{clock(self._since)} to {clock(self._now)} {time.strftime('%Z')}"
        yield f"The last {period}, {span}. mcptop {__version__}."
        if self._asked is None:
            yield from present.total()
        if self._has_left_out_text:
            yield "What servers wrote is left out. `mcptop report --with-logs` quotes it."
        others = self._others
        if not any((self._servers, self._events, others.servers, self._jobs, self._sessions)):
            yield from ("", NOTHING_YET)
            return
        growth = [*self._each(self._growth), *others.growth()]
        # Loaded late, so that a supervisor that makes no report does not carry the config readers.
        from mcptop.config.adopt.removed import removed_servers

        # A server that the user has removed needs no mending.
        removed = removed_servers()
        in_use = [server for server in self._servers if server.name not in removed]
        advice = [line for server in in_use for line in self._advice(server)]
        advice += [*others.advice(), *(line for server in in_use for line in self._saving(server))]
        advice += present.offers(self._asked)
        # mcptop sees neither the crashes nor the calls of a server that a host runs itself.
        no_crashes = "Nothing crashed." if self._servers else ""
        all_called = ALL_CALLED if self._servers else ""
        for title, lines, otherwise in (
            ("What crashed", self._each(self._crashes), no_crashes),
            ("What grew", growth, "Nothing was seen to leak."),
            ("What failed", self._each(self._failures), ""),
            ("What tools have left running", self._left_running(), ""),
            ("What was found outside mcptop", others.findings(), ""),
            ("Other warnings and changes", self._warnings(), ""),
            ("What each server costs", self._costs(), ""),
            ("What servers outside mcptop cost", others.costs(), ""),
            ("What whole agent sessions cost", session_costs(self._sessions), ""),
            ("Never called", self._each(self._unused), all_called),
            ("What to do", advice, "Nothing."),
        ):
            body = list(lines)
            if body or otherwise:
                yield from ("", f"## {title}", "", *(body or [otherwise]))

    def _each(self, section: Callable[[ServerHistory], Iterator[str]]) -> Iterator[str]:
        """Yields a section's lines for every supervised server."""
        return (line for server in self._servers for line in section(server))

    def _events_of(self, server: ServerHistory, *kinds: EventKind) -> list[PastEvent]:
        return [e for e in self._events if e.server == server.name and e.kind in kinds]

    def _leak_warnings(self, server: ServerHistory) -> list[PastEvent]:
        warnings = self._events_of(server, EventKind.WARNING)
        return [event for event in warnings if _leaked_resource(event)]

    def _blamed(self, server: ServerHistory) -> list[Tool]:
        """Returns the tools that were found to leak, and were called in the period."""
        tools = self._tools[server.name].tools
        return [t for t in tools if t.leaves.amounts and (t.last_call or 0) >= self._since]

    def _failing(self, server: ServerHistory) -> list[Tool]:
        """Returns the tools that were called in the period, and have failed most of their calls."""
        recent = (t for t in self._tools[server.name].tools if (t.last_call or 0) >= self._since)
        return [t for t in recent if t.errors >= LEAST_ERRORS and 2 * t.errors > t.calls]

    def _hung(self, server: ServerHistory) -> list[str]:
        """Returns the names of the tools that a warning says were silent for too long."""
        details = map(_detail, self._events_of(server, EventKind.WARNING))
        return sorted({each.tool or "" for each in details if each.problem is ProblemKind.SILENT})

    def _crashes(self, server: ServerHistory) -> Iterator[str]:
        crashes = self._events_of(server, EventKind.CRASHED)
        if not crashes:
            return
        trips = self._events_of(server, EventKind.TRIPPED)
        tripped = f", and tripped {when(trips)}" if trips else ""
        yield f"- {quoted(server.name)} crashed {count(len(crashes), 'time')}{tripped}."
        groups = grouped(crashes)
        for group in groups[-MAX_ITEMS:]:
            latest = (event.generation or 0 for event in reversed(group[-MAX_LOOKED_UP:]))
            held = _held(*(self._reader.generation(server.name, number) for number in latest))
            yield f"  - {quoted(group[-1].message)} {when(group)}{held}."
        if more := len(groups[:-MAX_ITEMS]):
            yield f"  - And earlier, for {count(more, 'other reason')}."

    def _growth(self, server: ServerHistory) -> Iterator[str]:
        blamed, warnings = self._blamed(server), self._leak_warnings(server)
        if not blamed and not warnings:
            return
        closer = self._reader.zoomed([server.name], self._now, self._now - self._since)
        # A warning about processes does not show that any of them stayed.
        is_burst = not blamed and set(map(_leaked_resource, warnings)) == {"processes"}
        what = " ran many processes at once" if is_burst else _range(closer.servers[0])
        yield f"- {quoted(server.name)}{what}."
        for tool in blamed:
            leaves = format_leaves(tool.leaves.amounts, tool.fd_type or "fd")
            yield f"  - {quoted(tool.name)} leaves {leaves} a call ({count(tool.calls, 'call')})."
        if not blamed and not is_burst:
            yield "  - No tool is to blame, as far as can be told."
        for event in warnings[-3:]:
            yield f"  - At {clock(event.time)}: {quoted(event.message)}"
        is_memory = any(t.leaves.memory for t in blamed) or any(
            _leaked_resource(event) == "memory" for event in warnings
        )
        figure = "footprint" if is_memory else "fds"
        largest = self._reader.largest_generation(server.name, self._since, figure)
        if largest and (peak := largest.peak):
            size = f"{format_bytes(peak.footprint)}, {count(peak.fds, 'fd')}"
            processes = count(peak.processes, "process")
            yield f"  - #{largest.number} reached {size} and {processes}{_held(largest)}."

    def _failures(self, server: ServerHistory) -> Iterator[str]:
        for tool in self._failing(server)[:MAX_ITEMS]:
            share = f"{tool.errors:,} of its {count(tool.calls, 'call')} on record"
            yield f"- {quoted(server.name)}: {quoted(tool.name)} failed {share}."

    def _left_running(self) -> Iterator[str]:
        for job in self._jobs[: 3 * MAX_ITEMS]:
            shown = job.shown
            # A command's arguments come from a call, and may be as private as a log.
            program = os.path.basename(shown.command.partition(" ")[0])
            command = quoted(shown.command if self._with_logs else program)
            by = f", started by {quoted(shown.tool)}" if shown.tool else ""
            yield f"- {quoted(job.server)}: pid {shown.pid}, {command}{by}."
        if more := len(self._jobs[3 * MAX_ITEMS :]):
            yield f"- And {more} more."
        if self._jobs:
            yield "- `mcptop reap PID --yes` ends one."

    def _warnings(self) -> Iterator[str]:
        """Yields the warnings and changes, except the leaks, which "What grew" covers."""
        blamed = {(s.name, tool.name) for s in self._servers for tool in self._blamed(s)}

        def is_covered(event: PastEvent) -> bool:
            detail = _detail(event)
            is_blame = (
                detail.problem is ProblemKind.LEAKING and (event.server, detail.tool) in blamed
            )
            return is_blame or _leaked_resource(event) is not None

        others = (
            event
            for event in self._events
            if event.kind in (EventKind.WARNING, EventKind.CHANGED) and not is_covered(event)
        )
        groups = grouped(others)
        for group in groups[-3 * MAX_ITEMS :]:
            subject = quoted(group[-1].server) if group[-1].server else "The supervisor"
            yield f"- {subject}, {when(group)}: {quoted(group[-1].message)}"
        if more := len(groups[: -3 * MAX_ITEMS]):
            yield f"- And {count(more, 'earlier one')}."

    def _costs(self) -> Iterator[str]:
        rows = []
        for server in sorted(self._servers, key=lambda server: -(server.peak_footprint or 0)):
            size = self._tools[server.name].definition_bytes
            largest = self._reader.largest_generation(server.name, self._since, "footprint")
            peak = server.peak_footprint
            rows.append(
                (
                    quoted(server.name),
                    format_bytes(peak) if peak else no_figure(server),
                    NOTHING if size is None else f"about {format_tokens(size)} tokens",
                    f"{server.calls:,}",
                    f"{server.errors:,}",
                    clock(server.last_call) if server.last_call else "never",
                    _holders(largest, *reversed(server.generations)) or NOTHING,
                )
            )
        header = ("server", "peak memory", "context", "calls", "errors", "last call", "held by")
        if rows:
            yield from table(header, rows)
            yield ""
            yield "Calls include refused ones, resources and prompts, unlike in `mcptop tools`."

    def _unused(self, server: ServerHistory) -> Iterator[str]:
        """Yields a line on the tools that were never called."""
        name, listed = quoted(server.name), self._tools[server.name]
        # A call is recorded only when it ends, so a tool that hung would look as if never called.
        hung = self._hung(server)
        unused = [tool for tool in listed.tools if not tool.last_call and tool.name not in hung]
        if server.last_call is None and not hung:
            tools = f", with {count(len(unused), 'tool')}" if unused else ""
            yield f"- {name}: the whole server{tools}."
        elif unused:
            names = ", ".join(quoted(tool.name) for tool in unused[:MAX_NAMED])
            more = f" and {len(unused) - MAX_NAMED} more" if unused[MAX_NAMED:] else ""
            yield f"- {name}: {len(unused)} of {count(len(listed.tools), 'tool')}: {names}{more}."
        if listed.incomplete:
            yield f"- {name}: {listed.incomplete}."

    def _advice(self, server: ServerHistory) -> Iterator[str]:
        """Yields what to do about a server's crashes, failing tools and leaks, as list items."""
        name, word = quoted(server.name), shlex.quote(server.name)
        if self._events_of(server, EventKind.TRIPPED):
            logs, reset = quoted(f"mcptop logs {word}"), quoted(f"mcptop reset {word}")
            yield f"- Read {logs} and mend the cause. If it is still tripped, run {reset}."
        elif self._events_of(server, EventKind.CRASHED):
            yield f"- {quoted(f'mcptop logs {word}')} shows what {name} said before it crashed."
        troubles = {"failed": [t.name for t in self._failing(server)], "hung": self._hung(server)}
        what = " and ".join(
            f"{', '.join(map(quoted, names[:MAX_NAMED]))} {verb}"
            for verb, names in troubles.items()
            if names
        )
        if what:
            yield f"- Look in {quoted(f'mcptop logs {word}')} for why {what}."
        blamed = self._blamed(server)
        if blamed:
            tools = ", ".join(quoted(tool.name) for tool in blamed)
            yield f"- Tell the author of {name} what is left behind by {tools}."
        crashes = self._events_of(server, EventKind.CRASHED)
        for key, limit in _budgets(server, blamed, self._leak_warnings(server)):
            if not any(f"max_{_detail(crash).resource}" == key for crash in crashes):
                command = quoted(f"mcptop set {word} {key} {limit}")
                yield f"- {command} replaces it whenever it gets that far, which counts as a crash."

    def _saving(self, server: ServerHistory) -> Iterator[str]:
        """Yields the context that removing the server would save, if it has long gone uncalled."""
        name, size = quoted(server.name), self._tools[server.name].definition_bytes
        known_for = self._now - (self._reader.first_start(server.name) or self._now)
        is_disused = server.last_call is None and known_for >= LEAST_DISUSE
        if is_disused and size and not self._hung(server):
            yield (
                f"- {name} has had no call in {format_duration(known_for)}. Removing it from your "
                f"clients' configs spares about {format_tokens(size)} tokens of context."
            )


def _detail(event: PastEvent) -> EventDetail:
    return event.detail or EventDetail()


def _in_own_words(event: PastEvent) -> PastEvent:
    """Returns the event without what its server wrote, which may hold a query or a name."""
    return replace(event, message=_detail(event).own_words or event.message)


def _leaked_resource(event: PastEvent) -> str | None:
    """Returns what grew, if the event warns of a leak and blames no tool."""
    detail = _detail(event)
    is_leak = detail.problem is ProblemKind.LEAKING and detail.tool is None
    return (
        detail.resource if is_leak and detail.resource in ("memory", "fds", "processes") else None
    )


def _budgets(
    server: ServerHistory, blamed: Sequence[Tool], warnings: Sequence[PastEvent]
) -> Iterator[tuple[str, str]]:
    """Yields a policy key and a limit just above the peak, for each resource that leaks."""
    leaked = set(map(_leaked_resource, warnings))
    leaks_memory = "memory" in leaked or any(t.leaves.memory for t in blamed)
    if server.peak_footprint and leaks_memory:
        yield "max_memory", f"{math.ceil(server.peak_footprint / 10**8) * 100}MB"
    if server.peak_fds and ("fds" in leaked or any(t.leaves.fds for t in blamed)):
        yield "max_fds", str(math.ceil(server.peak_fds / 100) * 100)


def _range(server: ServerHistory) -> str:
    """Returns the words that say how far the server's memory and fds grew."""
    first = next((point for point in server.points if point.footprint), None)
    if first is None:
        return " leaked"
    footprint, fds = server.peak_footprint or 0, server.peak_fds or 0
    # A point holds the highest figures of its step, which calls may have raised already.
    grown, by = [], "by at least" if first.calls else "by"
    if footprint > NOTABLE_GROWTH * first.footprint:
        gain = format_bytes(footprint - first.footprint)
        grown.append(f"{by} {gain} (to {format_bytes(footprint)})")
    if fds > NOTABLE_GROWTH * first.fds:
        grown.append(f"{by} {count(fds - first.fds, 'fd')} (to {fds:,})")
    return f" grew {' and '.join(grown)}" if grown else " leaked"


def _holders(*generations: PastGeneration | None) -> str:
    """Names the first few hosts, with their folders, that held these generations."""
    named = (holder(generation.host, generation.cwd) for generation in generations if generation)
    return first_few(list(dict.fromkeys(filter(None, named))), MAX_HOLDERS)


def _held(*generations: PastGeneration | None) -> str:
    return f", held by {who}" if (who := _holders(*generations)) else ""
