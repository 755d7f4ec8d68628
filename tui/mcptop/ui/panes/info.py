"""The Info pane: a process's full command and context, and where its server is defined.

The pane also sets the server's `watch`, the files whose saving restarts the server.
"""

import shlex
from collections.abc import Hashable, Iterator, Sequence

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.control.details import Origin, ProcessDetails
from mcptop.control.status import Client, Process
from mcptop.ui.draw.badges import age, client_name
from mcptop.ui.draw.line import Line, Span, Style, flow, joined, wrap
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.subject import UNFOLD
from mcptop.ui.panes.view import PaneKey, PaneScreen, PaneView, TextRequest
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.machine import HostNode
from mcptop.ui.tree.outline import Row
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import ServerNode
from mcptop.ui.tree.sessions import LeftoverNode, PartNode
from mcptop.ui.tree.totals import TotalsNode
from mcptop.units import count

LABEL_WIDTH = 9
MAX_CLIENTS = 8
PAUSE = 1.0
WATCH_KEY = "d"
A_SUM = "This row is a sum. Select a row below it."


class InfoView(PaneView):
    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._answer: tuple[Hashable, messages.Info] = None, messages.Info()

    @property
    def _info(self) -> messages.Info:
        """Returns the supervisor's last reply, unless that was about another selection."""
        about, info = self._answer
        return info if about == self.follow_target() else messages.Info()

    def page(self, row: Row, width: int) -> Page:
        if self.follow_target() is None:
            return note(A_SUM if isinstance(row.node, TotalsNode) else UNFOLD, width)
        lines = wrap(self.problem, width, Style.WARN) if self.problem else []
        for label, value in self._facts(row):
            lines += flow([Span(label.ljust(LABEL_WIDTH), Style.MUTED), *value], width, LABEL_WIDTH)
        return Page(lines)

    def _facts(self, row: Row) -> Iterator[tuple[str, Line]]:
        """Yields a label and a value for each fact that is known about the row."""
        details, origin, node = self._info.process, self._info.origin, row.within(ServerNode)
        process = self._process()
        if details is not None:
            yield "process", _state(details, self.readings.status.time)
        elif process is None:
            yield "process", [Span("none is running", Style.MUTED)]
        elif process.state == "zombie":
            # The supervisor has no details of a zombie.
            fate = f"it has ended, and {process.ppid} has not waited for it"
            parts = Span(str(process.pid), Style.STRONG), Span("zombie", Style.WARN), Span(fate)
            yield "process", joined([[part] for part in parts])
        if origin is not None:
            yield "defined", [Span(origin.defined_in)]
        cwd = details.cwd if details else origin and origin.cwd
        if cwd:
            yield "cwd", [Span(cwd)]
        known = details or process or (node and node.server)
        if known and known.command:
            yield "command", [Span(known.command, Style.STRONG)]
        if origin is not None:
            yield "watch", _watch(origin, self.screen.feed.client.read_only)
        clients = list(self._clients(node)) if node else []
        for index, client in enumerate(clients[:MAX_CLIENTS]):
            place = "".join(f" {part}" for part in (client.terminal, client.cwd) if part)
            yield "" if index else "client", [Span(client_name(client), Style.INFO), Span(place)]
        if more := len(clients[MAX_CLIENTS:]):
            yield "", [Span(f"and {more:,} more", Style.MUTED)]
        if details is not None and details.variables:
            yield "env", [Span(" ".join(details.variables)), Span(" (names only)", Style.MUTED)]

    def _clients(self, node: ServerNode) -> Iterator[Client]:
        """Returns the clients of the selected generation, or else of the whole server."""
        own = {g.instance for g in node.server.generations if g.number == self.generation}
        return (c for i in node.server.instances if not own or i.id in own for c in i.clients)

    def _process(self) -> Process | None:
        """Returns the selected process or host, or else the first process of the newest tree."""
        if self.row is None or isinstance(self.row.node, TotalsNode):
            return None
        if isinstance(self.row.node, HostNode):
            host = self.row.node.host
            if host.pid is None:
                return None
            return Process(pid=host.pid, ppid=0, command="", fds=host.fds)
        if selected := self.row.within(ProcessNode):
            return selected.process
        if left := self.row.within(LeftoverNode):
            trees = [left.leftover.processes]
        elif part := self.row.within(PartNode):
            trees = [part.part.processes]
        elif server := self.row.within(ServerNode):
            trees = [g.processes for g in server.live_within(self.generation)]
        else:
            node = self.row.within(CopiesNode)
            trees = [copy.processes for copy in node.copies] if node else []
        return next((tree[0] for tree in reversed(trees) if tree), None)

    def follow_target(self) -> Hashable:
        process = self._process()
        return (self.server, process and process.pid) if self.server or process else None

    async def follow(self) -> None:
        about, process = self.follow_target(), self._process()
        request = messages.GetInfo(server=self.server, pid=process.pid if process else None)

        def take(info: messages.Info) -> None:
            self._answer = about, info

        def stamp() -> object:
            now = self._process()
            return now and (now.state, now.command, now.fds.open), self.readings.events[-1:]

        await self.poll(lambda: request, messages.Info, take, stamp, PAUSE)

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        if self.server is None or self.screen.feed.client.read_only:
            return []
        return [PaneKey(WATCH_KEY, "restart on save", self._ask_what_to_watch)]

    def _ask_what_to_watch(self) -> None:
        server, origin, typed = self.server, self._info.origin, [""]
        if server is None or (origin is None and self.problem):
            self.screen.say(self.problem or "No server is selected.", Style.BAD)
            return
        # The prompt never waits for the reply, since keys typed meanwhile would act as commands.
        default, folder = "", "its working folder"
        if origin is not None:
            default = "off" if origin.watch else shlex.quote(origin.code) if origin.code else ""
            folder = str(origin.cwd)

        def done(accepted: bool) -> None:
            if accepted and (text := typed[-1].strip() or default):
                self.screen.app.run_worker(self._set_watch(server, text))

        offer = f" Enter alone means {default}." if default else ""
        question = f"Which files restart {server}? Globs from {folder}.{offer}"
        self.screen.ask(TextRequest("watch: ", typed.append, done, question))

    async def _set_watch(self, server: str, text: str) -> None:
        try:
            globs = () if text == "off" else tuple(shlex.split(text))
            command = messages.SetWatch(server=server, globs=globs)
            self.screen.say((await self.screen.feed.client.ask(command, messages.Done)).message)
        except (ValueError, NoSupervisor, RefusedError) as error:
            self.screen.say(f"watch was not set: {error}", Style.BAD)


def _state(details: ProcessDetails, now: float) -> Line:
    is_well = details.state in ("running", "sleeping")
    parts = [
        [Span(str(details.pid), Style.STRONG)],
        [Span(details.state, Style.PLAIN if is_well else Style.WARN)],
        [Span(count(details.threads, "thread"))] if details.threads else [],
        [Span(f"up {age(now - details.started)}")],
        [Span(f"child of {details.ppid}", Style.MUTED)],
    ]
    return joined(parts)


def _watch(origin: Origin, read_only: bool) -> Line:
    if origin.watch:
        return [Span(" ".join(origin.watch)), Span(" restarts it on a change", Style.MUTED)]
    if read_only:
        return [Span("off"), Span(" (a read-only app cannot change it)", Style.MUTED)]
    effect = Span(" restarts it whenever you save its code")
    return [Span("off: "), Span(WATCH_KEY, Style.KEY), effect]
