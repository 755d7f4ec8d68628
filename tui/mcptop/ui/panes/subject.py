"""Works out what the selected row is about, and builds the simpler panes' pages for that row."""

from mcptop.control.machine import FindingKind
from mcptop.ui.draw.badges import badge, dated
from mcptop.ui.draw.line import Line, Span, Style, wrap
from mcptop.ui.feed import Readings
from mcptop.ui.panes.calls import calls_page
from mcptop.ui.panes.evidence import bill_page, evidence_page, finding_lines, leftover_page
from mcptop.ui.panes.fds import Owner, owners_of, owners_page
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.timeline import copy_lanes, generation_lanes
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.events import EventNode
from mcptop.ui.tree.machine import HostNode, HostServerNode
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import GenerationNode, ServerNode
from mcptop.ui.tree.sessions import ClosedSessionNode, LeftoverNode, PartNode
from mcptop.ui.tree.totals import TotalsNode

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
    if isinstance(node, LeftoverNode | PartNode | ClosedSessionNode):
        return note("Only the servers that a host runs itself have a timeline here.", width)
    servers = [each for each in (node, *node.members) if isinstance(each, HostServerNode)]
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
    if closed := row.within(ClosedSessionNode):
        return owners_of(closed.processes)
    if server := row.within(ServerNode):
        chosen = server.live_within(origin(row)[1])
        return owners_of(process for live in chosen for process in live.processes)
    if not (node := row.within(CopiesNode)):
        return None
    processes = [process for copy in node.copies for process in copy.processes]
    if not isinstance(node, HostNode) or node.host.pid is None:
        return owners_of(processes)
    processes += [each for part in node.parts for each in part.processes]
    others = owners_of(each for each in processes if each.pid != node.host.pid)
    return [Owner(node.host.pid, node.name, node.host.fds), *others]


def fds(row: Row, readings: Readings, width: int) -> Page:
    owners = fd_owners(row)
    return note(UNFOLD, width) if owners is None else owners_page(owners, width, {})


def calls(row: Row, readings: Readings, width: int) -> Page:
    if not (node := row.within(ServerNode)):
        return note(UNFOLD, width)
    name = node.server.name
    has_crashed = any(crash.server == name for crash in readings.crashes)
    return calls_page(readings.calls.get(name), node.server.traffic, width, has_crashed)


def evidence(row: Row, readings: Readings, width: int) -> Page:
    """Returns the row's findings with their advice, and then what they rest on."""
    if not (node := row.within(CopiesNode)):
        return note(UNFOLD, width)
    words = [line for finding in node.findings for line in finding_lines(finding, width)]
    kinds = {finding.kind for finding in node.findings}
    match node:
        case TotalsNode():
            shown = bill_page(node.machine, width)
        case LeftoverNode():
            shown = leftover_page(node.leftover, width)
        case ClosedSessionNode():
            shown = note("These have outlived what started them. Select one, and x ends it.", width)
        case PartNode():
            shown = note(f"{node.part.label} is a part of this host's session.", width)
        case _ if FindingKind.FD_PRESSURE in kinds:
            shown = fds(row, readings, width)
        case _ if FindingKind.CRASH_LOOP in kinds:
            shown = timeline(row, readings, width)
        case HostNode(is_client=True, copies=[]):
            shown = note(
                "Its servers run behind mcptop. They are on the Servers tab: press 1.", width
            )
        case HostNode(copies=[]):
            shown = note("It runs no MCP server of its own.", width)
        case _:
            shown = evidence_page(node.copies, width)
    return Page([*words, *shown.head, *shown.body])


def event(row: Row, readings: Readings, width: int) -> Page:
    if not (node := row.within(EventNode)):
        return note(UNFOLD, width)
    heading = [badge(node.event.kind), Span(f" at {dated(node.event.time)}", Style.MUTED)]
    return Page([heading, *wrap(node.event.message, width)])
