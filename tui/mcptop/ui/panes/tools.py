"""The Tools pane, which shows the tools of a server that are slow, failing, leaking or unused."""

from collections import Counter
from collections.abc import Hashable, Sequence

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.control.history_messages import ServerTools, Tool
from mcptop.ui.draw.badges import age
from mcptop.ui.draw.gauge import NO_VALUE, compact
from mcptop.ui.draw.line import Line, Span, Style, fit, joined, wrap
from mcptop.ui.draw.names import natural, shortened
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.tool_page import tool_article
from mcptop.ui.panes.view import PaneKey, PaneScreen, PaneView
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.servers import ServerNode
from mcptop.units import count, format_bytes, format_duration, format_leaves, format_tokens

SLOW = 1.0
LEAST_PAUSE = 4.0
"""At least this many seconds pass between two requests, since each costs the supervisor a write."""
WIDE = 96


class ToolsView(PaneView):
    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._list: messages.ToolList | None = None

    async def follow(self) -> None:
        request = messages.GetTools(server=self.server or "")
        await self.poll(lambda: request, messages.ToolList, self._take, self._stamp, LEAST_PAUSE)

    def page(self, row: Row, width: int) -> Page:
        if self.problem:
            return note(self.problem, width)
        if self._list is None or self._list.tools.name != self.server:
            return Page()
        now = (self.screen.feed.readings if self.readings.is_past else self.readings).status.time
        page = tools_page(self._list.tools, now, width, self._list.in_flight, self.focused)
        notice = wrap(self._list.notice, width, Style.WARN) if self._list.notice else []
        return Page([*page.body, *notice], page.head, keys=page.keys)

    def remark(self) -> Line:
        return [Span("totals up to now", Style.WARN)] if self.readings.is_past else []

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        def open_tool() -> None:
            self.screen.app.run_worker(self._open(self.server or "", self.selected))

        can_open = focused and self.selected is not None
        return [PaneKey("enter", "open the tool", open_tool)] if can_open else []

    async def _open(self, server: str, name: Hashable) -> None:
        tools = self._list.tools.tools if self._list else []
        if (tool := next((tool for tool in tools if tool.name == name), None)) is None:
            return
        request = messages.GetDefinition(server=server, tool=tool.name)
        try:
            definition = await self.screen.feed.client.ask(request, messages.Definition)
        except (RefusedError, NoSupervisor) as error:
            self.screen.say(str(error), Style.BAD)
        else:
            self.screen.open_page(tool_article(server, tool, definition))

    def _take(self, tools: messages.ToolList) -> None:
        self._list = tools

    def _stamp(self) -> Hashable:
        """Returns a value that changes whenever the tools' figures may have changed."""
        if not (self.row and (node := self.row.within(ServerNode))):
            return None
        server = node.server
        clients = sum(len(instance.clients) for instance in server.instances)
        # Leaks and lists of tools are recorded a little late, so a used server is polled every 10
        # s.
        while_used = (clients or server.traffic.per_minute) and self.readings.status.time // 10
        return server.traffic.calls, server.traffic.in_flight, server.warnings, while_used


def tools_page(
    server: ServerTools,
    now: float,
    width: int,
    in_flight: Sequence[str] = (),
    is_zoomed: bool = False,
) -> Page:
    """Returns the table of tools. `in_flight` has the tool's name for each running call.

    A zoomed table has a cursor, and gives each tool that was never called a line of its own.
    """
    running = Counter(in_flight)
    used = sorted(
        (t for t in server.tools if t.calls or t.last_call or running[t.name]), key=_urgency
    )
    unused = sorted(
        (t.name for t in server.tools if not (t.calls or t.last_call or running[t.name])),
        key=natural,
    )
    if not server.tools:
        return note("No client has listed or called its tools yet.", width)
    is_wide = width >= WIDE
    longest = max((len(tool.name) for tool in used), default=0)
    name_width = max(min(longest, width - (66 if is_wide else 42)), 8)
    names = shortened(tuple(tool.name for tool in used), name_width)
    titles = f"{'TOOL':<{name_width}}{'CALLS':>6}{'ERR':>6}{'P50':>8}"
    if is_wide:
        titles += f"{'LAST CALL':>12}{'DEFINITION':>12}"
    titles += "  LEAK/CALL"
    body = [
        [
            *fit([Span(names.get(tool.name, tool.name), Style.STRONG)], name_width),
            *_figures(tool),
            *(_more_figures(tool, now) if is_wide else ()),
            *_leaves(tool),
            *_in_flight(running[tool.name]),
        ]
        for tool in used
    ]
    body.append(_totals(server))
    keys = [*(tool.name for tool in used), None] if is_zoomed else []
    if unused and is_zoomed:
        body += [[Span(f"{len(unused):,} never called:", Style.MUTED)]]
        body += [[Span(f"  {name}")] for name in unused]
        keys += [None, *unused]
    elif unused:
        body += wrap(f"{len(unused):,} never called: {', '.join(unused)}", width, Style.MUTED)
    return Page(body, [[Span(titles, Style.MUTED)]] if used else [], keys=keys)


def _urgency(tool: Tool) -> tuple[object, ...]:
    """Returns a sort key that puts leaking tools first, then failing, slow and busy tools."""
    is_slow = (tool.latency_p50 or 0) >= SLOW
    return not tool.leaves.amounts, not _is_failing(tool), not is_slow, -tool.calls, tool.name


def _is_failing(tool: Tool) -> bool:
    return 2 * tool.errors > tool.calls


def _figures(tool: Tool) -> Line:
    errors = f"{max(100 * tool.errors // tool.calls, 1)}%" if tool.errors else "0"
    style = Style.BAD if _is_failing(tool) else Style.WARN if tool.errors else Style.MUTED
    latency = NO_VALUE if tool.latency_p50 is None else format_duration(tool.latency_p50)
    return [
        Span(f"{compact(tool.calls):>6}"),
        Span(f"{errors:>6}", style),
        Span(f"{latency:>8}", Style.WARN if (tool.latency_p50 or 0) >= SLOW else Style.PLAIN),
    ]


def _more_figures(tool: Tool, now: float) -> Line:
    last = NO_VALUE if tool.last_call is None else age(now - tool.last_call)
    size = "unlisted" if tool.definition_bytes is None else format_bytes(tool.definition_bytes)
    return [Span(f"{last:>12}{size:>12}", Style.MUTED)]


def _totals(server: ServerTools) -> Line:
    if server.definition_bytes is None:
        return [Span("No client has listed its tools, or the list is over 4 MiB.", Style.MUTED)]
    listed = sum(tool.definition_bytes is not None for tool in server.tools)
    cost = f"about {format_tokens(server.definition_bytes)} tokens"
    parts = [[Span(count(listed, "definition"), Style.MUTED)], [Span(cost, Style.MUTED)]]
    return joined([*parts, [Span(server.incomplete, Style.WARN)]] if server.incomplete else parts)


def _in_flight(calls: int) -> Line:
    return [Span(f"  ◐ {calls} in flight", Style.INFO)] if calls else []


def _leaves(tool: Tool) -> Line:
    """Returns what each call of the tool leaks, such as fds or memory, if anything."""
    leaves = format_leaves(tool.leaves.amounts, tool.fd_type or "fd")
    return [Span(f"  ▲ {leaves}", Style.WARN)] if leaves else []
