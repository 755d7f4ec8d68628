"""Works out what the selected row is about, and builds the simpler panes' pages for that row."""

from mcptop.control.machine import FindingKind
from mcptop.ui.draw.badges import badge, dated
from mcptop.ui.draw.line import Line, Span, Style, wrap
from mcptop.ui.feed import Readings
from mcptop.ui.panes.calls import calls_page
from mcptop.ui.panes.evidence import evidence_page, finding_lines
from mcptop.ui.panes.fds import Owner, owners_of, owners_page
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.timeline import copy_lanes, generation_lanes
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.events import EventNode
from mcptop.ui.tree.machine import FindingNode, HostNode, HostServerNode
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import GenerationNode, ServerNode
from mcptop.ui.tree.sessions import LeftoverNode, PartNode

UNFOLD = "Unfold this row with → and select one of them."


def origin(row: Row | None) -> tuple[str | None, int | None]:
    """Returns the name of the row's supervised server and its generation, each possibly None."""
    if row and (event := row.within(EventNode)):
        return event.event.server, event.event.generation
    if row and (server := row.within(ServerNode)):
        generation = row.within(GenerationNode)
        return server.server.name, generation.generation.number if generation else None
    return None, None


def title(row: Row, whole_server: bool = False) -> Line:
    """Returns the row's name for a pane's top edge. `whole_server` leaves the generation out."""
    if left := row.within(LeftoverNode):
        return [Span(left.leftover.name, Style.STRONG)]
    if copies := row.within(CopiesNode):
        return [Span(copies.name, Style.STRONG)]
    server, generation = origin(row)
    number = "" if generation is None or whole_server else f" #{generation}"
    return [Span(server or "mcptop", Style.STRONG), Span(number, Style.ACCENT)]


def timeline(row: Row, readings: Readings, width: int) -> Page:
    if server := row.within(ServerNode):
        return generation_lanes(server.server, origin(row)[1], readings.status.time, width)
    if not ((node := row.within(CopiesNode)) and readings.machine):
        return note(UNFOLD, width)
    host = _host_of(node)
    servers = [node] if isinstance(node, HostServerNode) else host.servers if host else []
    if isinstance(node, FindingNode):
        servers = [each for each in servers if each.name == node.finding.server]
    ended = [copy for each in servers for copy in each.server.ended]
    looping = len(servers) == 1 and servers[0].looping
    return copy_lanes(node.copies, ended, looping, readings.machine.time, width)


def fd_owners(row: Row) -> list[Owner] | None:
    """Returns the processes whose fds the row covers, or None for a row that has no processes."""
    if process := row.within(ProcessNode):
        return owners_of([process.process])
    if left := row.within(LeftoverNode):
        return owners_of(left.leftover.processes)
    if part := row.within(PartNode):
        return owners_of(part.part.processes)
    if server := row.within(ServerNode):
        chosen = server.live_within(origin(row)[1])
        return owners_of(process for live in chosen for process in live.processes)
    if not (node := row.within(CopiesNode)):
        return None
    owners = owners_of(process for copy in node.copies for process in copy.processes)
    if (host := _host_of(node)) and host.host.pid is not None:
        return [Owner(host.host.pid, host.name, host.host.fds), *owners]
    return owners


def fds(row: Row, readings: Readings, width: int) -> Page:
    owners = fd_owners(row)
    return note(UNFOLD, width) if owners is None else owners_page(owners, width, {})


def calls(row: Row, readings: Readings, width: int) -> Page:
    if not (node := row.within(ServerNode)):
        return note(UNFOLD, width)
    return calls_page(readings.calls.get(node.server.name), node.server.traffic, width)


def evidence(row: Row, readings: Readings, width: int) -> Page:
    if left := row.within(LeftoverNode):
        return note(f"It is a leftover: {left.leftover.evidence}. It may still be wanted.", width)
    if part := row.within(PartNode):
        return note(f"{part.part.label} is a part of this host's session.", width)
    if not (node := row.within(CopiesNode)):
        return note(UNFOLD, width)
    if isinstance(node, HostNode) and node.is_client and not node.copies:
        return note("Its servers run behind mcptop. They are on the Servers tab: press 1.", width)
    if not isinstance(node, FindingNode):
        return evidence_page(node.copies, width)
    # For these two kinds of finding, the fd gauges or the timeline are the evidence.
    if node.finding.kind == FindingKind.FD_PRESSURE:
        shown = fds(row, readings, width)
    elif node.finding.kind == FindingKind.CRASH_LOOP:
        shown = timeline(row, readings, width)
    else:
        shown = evidence_page(node.copies, width) if node.copies else Page()
    words = finding_lines(node.finding, node.is_clipped, not row.unfolded, width)
    return Page([*words, *shown.head, *shown.body])


def event(row: Row, readings: Readings, width: int) -> Page:
    if not (node := row.within(EventNode)):
        return note(UNFOLD, width)
    heading = [badge(node.event.kind), Span(f" at {dated(node.event.time)}", Style.MUTED)]
    return Page([heading, *wrap(node.event.message, width)])


def _host_of(node: CopiesNode) -> HostNode | None:
    if isinstance(node, FindingNode):
        return node.host
    return node if isinstance(node, HostNode) else None
