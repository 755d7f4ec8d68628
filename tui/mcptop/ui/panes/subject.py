"""From the selected row and the chosen pane to a title and a page."""

from mcptop.control.machine import FindingKind
from mcptop.ui.draw.badges import badge, clock
from mcptop.ui.draw.line import Ink, Line, Span, wrap
from mcptop.ui.feed import Readings
from mcptop.ui.panes.evidence import evidence_page, finding_lines
from mcptop.ui.panes.fds import fds_page
from mcptop.ui.panes.lanes import copy_lanes, generation_lanes
from mcptop.ui.panes.page import Page, Pane, note
from mcptop.ui.panes.traffic import calls_page, stderr_page
from mcptop.ui.tree.events import EventNode
from mcptop.ui.tree.machine import CopiesNode, FindingNode, HostNode, HostServerNode
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import GenerationNode, ServerNode


def origin(row: Row | None) -> tuple[str | None, int | None]:
    """The supervised server and the generation that a row is about, where it has them."""
    if row and (event := row.within(EventNode)):
        return event.event.server, event.event.generation
    if row and (server := row.within(ServerNode)):
        generation = row.within(GenerationNode)
        return server.server.name, generation.generation.number if generation else None
    return None, None


def title(row: Row) -> Line:
    if copies := row.within(CopiesNode):
        return [Span(copies.name, Ink.STRONG)]
    server, generation = origin(row)
    number = "" if generation is None else f" #{generation}"
    return [Span(server or "mcptop", Ink.STRONG), Span(number, Ink.ACCENT)]


def page(row: Row, pane: Pane, readings: Readings, width: int) -> Page:
    server, generation = origin(row)
    if pane == Pane.STDERR:
        if server is None:
            return note("This event is about no server.", width)
        return stderr_page(readings.stderr.get(server), generation, width)
    if event := row.within(EventNode):
        heading = [badge(event.event.kind), Span(f" at {clock(event.event.time)}", Ink.MUTED)]
        return Page([heading, *wrap(event.event.message, width)])
    if pane == Pane.FDS and (process := row.within(ProcessNode)):
        fds = fds_page([process.process], width).body
        return Page([*fds, *wrap(process.process.command, width, Ink.MUTED)])
    if node := row.within(ServerNode):
        return _server_page(node, generation, pane, readings, width)
    if (copies := row.within(CopiesNode)) and readings.machine:
        shown = _machine_page(copies, pane, readings.machine.time, width)
        if isinstance(copies, FindingNode) and pane == Pane.EVIDENCE:
            words = finding_lines(copies.finding, copies.is_clipped, not row.unfolded, width)
            return Page([*words, *shown.head, *shown.body])
        return shown
    return note("Unfold this row with → and select one of them.", width)


def _server_page(
    node: ServerNode, generation: int | None, pane: Pane, readings: Readings, width: int
) -> Page:
    server = node.server
    if pane == Pane.CALLS:
        return calls_page(readings.calls.get(server.name), server.traffic, width)
    if pane == Pane.FDS:
        chosen = [live for live in node.live if generation in (None, live.number)]
        return fds_page((process for live in chosen for process in live.processes), width)
    return generation_lanes(server, generation, readings.status.time, width)


def _machine_page(node: CopiesNode, pane: Pane, now: float, width: int) -> Page:
    finding = node.finding if isinstance(node, FindingNode) else None
    host = (
        node.host if isinstance(node, FindingNode) else node if isinstance(node, HostNode) else None
    )
    servers = [node] if isinstance(node, HostServerNode) else host.servers if host else []
    if finding:
        servers = [server for server in servers if server.name == finding.server]
    # These two findings are about a gauge and a timeline: that is their evidence.
    if finding and pane == Pane.EVIDENCE:
        panes = {FindingKind.FD_PRESSURE: Pane.FDS, FindingKind.CRASH_LOOP: Pane.TIMELINE}
        pane = panes.get(finding.kind, pane)
    if pane == Pane.FDS:
        processes = (process for copy in node.copies for process in copy.processes)
        own = (host.name, host.host.fds) if host and host.host.pid is not None else None
        return fds_page(processes, width, own)
    if pane == Pane.TIMELINE:
        ended = [span for server in servers for span in server.server.ended]
        looping = len(servers) == 1 and servers[0].looping
        return copy_lanes(node.copies, ended, looping, now, width)
    return evidence_page(node.copies, width) if node.copies or not finding else Page()
