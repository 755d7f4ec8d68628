"""The page of a crash: why it happened, and the processes, fds, calls and stderr before it."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from mcptop.control.crashes import CrashRecord, OpenFds
from mcptop.control.status import Call, Cause, EventKind, Outcome
from mcptop.ui.draw.badges import badge, clock, dated
from mcptop.ui.draw.gauge import NO_VALUE
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, Span, Style, fit, flow, joined, wrap
from mcptop.ui.feed import Readings
from mcptop.ui.panes.page import Article, labelled
from mcptop.ui.tree.events import EventNode
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import process_nodes, short_command
from mcptop.ui.tree.servers import GenerationNode, ServerNode
from mcptop.units import count, format_bytes, format_duration, format_folder

TWO_COLUMNS = 150
"""From this width on, stderr stands beside the rest of the record."""
CALLS_IN_SUMMARY = 3
NO_DETAILS = (
    "Only the reason is known. The history has processes, fds and calls for the latest crashes, "
    "and none for a crash under mcptop 0.2.0."
)


def crash_of(row: Row | None, readings: Readings) -> tuple[str, int] | None:
    """Returns the server and the generation of the crash that Enter opens on this row, if any."""
    if row and (node := row.within(EventNode)):
        event = node.event
        is_crash = event.kind in (EventKind.CRASHED, EventKind.TRIPPED)
        return (
            (event.server, event.generation)
            if is_crash and event.server and event.generation
            else None
        )
    if not (row and (server := row.within(ServerNode))):
        return None
    generation = row.within(GenerationNode)
    if generation and generation.generation.cause == Cause.CRASHED:
        return server.server.name, generation.generation.number
    return (readings.crash.server, readings.crash.generation) if readings.crash else None


def crash_article(crash: CrashRecord, place: str) -> Article:
    """Returns the page of a record. `place` says which of all the crashes this one is."""
    title = [
        Span("✕ ", Style.ALARM),
        Span(crash.server, Style.STRONG),
        Span(f" #{crash.generation}", Style.ACCENT),
        Span(f" crashed on {dated(crash.time)}"),
    ]
    return Article(title, partial(_lines, crash), [Span(place, Style.MUTED)])


def process_lines(crash: CrashRecord, width: int) -> list[Line]:
    """Returns the record's process tree under a heading, with each process's fds and memory."""
    if not crash.processes:
        return [_heading("Processes", "it ended before they were measured")]
    room = min(width, 100) - 18
    heading = _heading("Processes", _measured(crash, crash.measured))
    lines = [[*fit(heading, room), Span(f"{'FDS':>8}{'MEM':>10}", Style.MUTED)]]
    for node in process_nodes(crash.processes):
        process = node.process
        name = [
            Span(node.guide, Style.FAINT),
            Span(f"{process.pid} ", Style.MUTED),
            Span(short_command(process.command)),
        ]
        fds = NO_VALUE if process.fds.open is None else f"{process.fds.open:,}"
        size = NO_VALUE if process.size is None else format_bytes(process.size)
        lines.append([*fit(name, room), Span(f"{fds:>8}{size:>10}")])
    return lines


def fd_lines(crash: CrashRecord, width: int) -> list[Line]:
    """Returns the record's largest groups of fds under a heading."""
    if not crash.fds:
        return [_heading("Open fds", "it ended before they were named")]
    lines = [_heading("Open fds", _measured(crash, crash.fds_measured))]
    for group in crash.fds:
        lines += flow([Span(" " * max(7 - len(f"{group.count:,}"), 0)), *_group(group)], width, 8)
    return lines


def _lines(crash: CrashRecord, width: int) -> list[Line]:
    if not crash.detailed:
        return [*_summary(crash, width), [], *wrap(NO_DETAILS, width, Style.MUTED)]
    column = width // 2 - 1 if width >= TWO_COLUMNS else width
    sections = [
        _summary(crash, column),
        process_lines(crash, column),
        fd_lines(crash, column),
        _call_lines(crash.calls),
    ]
    lines = [line for section in sections for line in (*section, [])]
    stderr = _stderr_lines(crash.stderr, column)
    if column == width:
        return lines + stderr
    pairs = zip_longest(lines, stderr, fillvalue=Line())
    return [[*fit(left, column), WIDE_GAP, *right] for left, right in pairs]


def _summary(crash: CrashRecord, width: int) -> list[Line]:
    """Returns the few lines that tell most, so that a small terminal shows them unscrolled."""
    lived = None if crash.started is None else format_duration(crash.time - crash.started)
    client = " ".join(filter(None, (crash.host, format_folder(crash.cwd or ""))))
    latest = list(reversed(crash.calls))[:CALLS_IN_SUMMARY]
    facts = {
        "why": [Span(crash.reason, Style.BAD)],
        "lived": [Span(lived)] if lived else [],
        "client": [Span(client, Style.INFO)] if client else [],
        "fds": _group(crash.fds[0]) if crash.fds else [],
        "calls": joined([[_name(call), GAP, _outcome(call)] for call in latest]),
    }
    return labelled(facts, width)


def _call_lines(calls: Sequence[Call]) -> list[Line]:
    if not calls:
        return [_heading("Calls", "none")]
    name_width = min(max(len(_name(call).text) for call in calls), 32)
    rows = [
        [
            Span(f"{clock(call.time)}  ", Style.MUTED),
            *fit([_name(call)], name_width),
            Span(f"{format_duration(call.duration):>10}  "),
            _outcome(call),
        ]
        for call in reversed(calls)
    ]
    return [_heading("Calls", f"the last {count(len(calls), 'call')}, newest first"), *rows]


def _stderr_lines(stderr: Sequence[str], width: int) -> list[Line]:
    heading = _heading("Stderr", "its end" if stderr else "empty")
    return [heading, *(line for text in stderr for line in flow([Span(text)], width, 2))]


def _heading(title: str, remark: str) -> Line:
    return joined([[Span(title, Style.STRONG)], [Span(remark, Style.MUTED)]])


def _measured(crash: CrashRecord, time: float | None) -> str:
    before = "" if time is None else f", {format_duration(crash.time - time)} before"
    return f"as last measured{before}"


def _group(group: OpenFds) -> Line:
    kind = [Span(group.kind or "", Style.MUTED)] if group.kind not in (None, group.name) else []
    return joined([[Span(f"{group.count:,}", Style.STRONG)], kind, [Span(group.name)]], GAP)


def _name(call: Call) -> Span:
    return Span(call.tool or call.method, Style.STRONG)


def _outcome(call: Call) -> Span:
    if call.outcome == Outcome.PENDING:
        return Span("✕ unanswered", Style.BAD)
    return badge(call.outcome)
