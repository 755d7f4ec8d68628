"""Adds to the main screen the keys that send commands to the supervisor.

Each action makes a `Plan` from the marked servers, or else from the selected row. The screen asks
the plan's question if it has one, sends its requests in the background, and shows the outcome as a
notice.
"""

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.control.status import Process
from mcptop.ui import adopting, commands, keys, sleep_plans
from mcptop.ui.commands import NothingToDo, Plan
from mcptop.ui.draw.line import Style
from mcptop.ui.panes.subject import origin
from mcptop.ui.panes.table import Pane
from mcptop.ui.past_screen import REPLY_TIMEOUT, PastScreen
from mcptop.ui.tab import Tab
from mcptop.ui.tree.copies import CopiesNode
from mcptop.ui.tree.processes import ProcessNode
from mcptop.ui.tree.servers import ConnectionNode, ConnectionsNode, ServerNode
from mcptop.ui.tree.sessions import ClosedSessionNode, LeftoverNode
from mcptop.ui.tree.survivors import InUseNode, LeftRunningNode
from mcptop.ui.widgets.dialog import Dialog

EXPORTING = "saving the report"
IN_THE_PAST = "Nothing was done: this is the past. N returns to now."
WORST_FIRST = (Style.BAD, Style.WARN, Style.GOOD)


class CommandScreen(PastScreen, inherit_bindings=False):
    BINDINGS = keys.BINDINGS

    def action_mark(self) -> None:
        if self.tree_view.tab != Tab.SERVERS:
            self.say("That key marks a supervised server, on the Servers tab.", Style.WARN)
            return
        self.tree_view.outline.toggle_mark()
        self.redraw()

    def action_kill(self, force: bool) -> None:
        """Ends what the selected row stands for. On the Machine tab, `force` reaps in every row."""
        row, machine = self.tree_view.outline.selected, self.readings.machine
        now = self.readings.status.time
        if marked := self.tree_view.marked:
            self._execute(lambda: commands.kill(marked, None, force, now))
        elif row and not force and (chosen := row.within(LeftoverNode)):
            self._execute(lambda: commands.end_leftover(chosen.leftover, self.feed.under))
        elif row and not force and isinstance(row.node, ClosedSessionNode):
            self.say("Leftovers end one at a time. Select one below this row.", Style.WARN)
        elif self.tree_view.tab == Tab.MACHINE and machine:
            node = row.within(CopiesNode) if row else None
            selected = node.copies if node else ()
            among = None if force else selected
            self._execute(lambda: commands.reap(machine, among, self.feed.under))
        elif row and (in_use := row.within(InUseNode)):
            self._execute(lambda: commands.end_in_use(self._server(), in_use, force))
        elif row and (left := row.within(LeftRunningNode)):
            self._execute(lambda: commands.end_left_running(self._server(), left.job))
        elif row and isinstance(row.node, ConnectionNode | ConnectionsNode):
            self.say("A connection without a generation has nothing to kill.", Style.WARN)
        else:
            self._execute(lambda: commands.kill(self._targets(), origin(row)[1], force, now))

    def action_restart(self) -> None:
        self._execute(lambda: commands.restart(self._targets()))

    def action_verb(self, name: str) -> None:
        self._execute(lambda: commands.verb(name, self._targets()))

    def action_reset_all(self) -> None:
        self._execute(lambda: commands.reset_all(self.readings.status))

    def action_pin(self) -> None:
        self._execute(lambda: commands.toggle_pin(self._targets()))

    def action_sleep(self) -> None:
        self._execute(lambda: sleep_plans.sleep(self.readings.status))

    def action_stateless(self) -> None:
        self._execute(lambda: sleep_plans.stateless(self.readings.status))

    def action_reload(self) -> None:
        self._execute(lambda: Plan("reloading", (messages.Reload(),)))

    async def action_signal(self) -> None:
        async def make_plan() -> Plan:
            name = self._server().server.name
            request = messages.GetProcess(pid=self._process().pid, server=name)
            details = await self.feed.client.ask(request, messages.Details)
            return commands.signal(name, details.process)

        await self._execute_after_query(make_plan)

    async def action_cancel(self) -> None:
        async def make_plan() -> Plan:
            name, chosen = self._server().server.name, self.detail.view(Pane.CALLS).selected
            reply = await self.feed.client.ask(messages.GetCalls(server=name), messages.Calls)
            return commands.cancel(name, reply.calls, chosen)

        await self._execute_after_query(make_plan)

    async def action_adopt(self) -> None:
        """Shows the diff of `mcptop adopt`, and writes it if the user accepts."""
        # The supervisor never sees this command, so the app itself has to refuse it.
        if self.feed.client.read_only or self._hint is not None:
            self.say("This app changes no file of yours. Run `mcptop adopt`.", Style.WARN)
            return
        try:
            self._require_present()
            diff = await adopting.run_adopt()
            question = adopting.question(diff)
        except NothingToDo as reason:
            self.say(str(reason), Style.WARN)
            return

        async def write() -> None:
            try:
                self.say(await adopting.write(diff))
            except NothingToDo as reason:
                self.say(str(reason), Style.BAD)

        def answered(accepted: bool | None) -> None:
            if accepted:
                self.run_worker(write(), "adopt", "commands", "adopting")

        self.app.push_screen(Dialog.asking(question), answered)

    def action_export(self) -> None:
        if EXPORTING not in self.busy:
            self.busy.append(EXPORTING)
            self.run_worker(self._export(), "export", "commands", EXPORTING)
            self.redraw()

    async def _export(self) -> None:
        machine = self.feed.readings.machine
        request = messages.GetReport(unsupervised=machine.totals.footprint if machine else None)
        try:
            report = await self.feed.client.ask(request, messages.Report)
            path = save_report(report.text, os.path.dirname(self.feed.client.path))
        except (RefusedError, NoSupervisor) as error:
            self.say(str(error), Style.BAD)
        except OSError as error:
            self.say(f"cannot save the report as {error.filename}: {error.strerror}", Style.BAD)
        else:
            self.say(f"saved the report of the last 12 h as {path}")
        self.busy.remove(EXPORTING)
        self.redraw()

    def _require_present(self) -> None:
        """Raises NothingToDo in the past, whose rows are not what a command would act on."""
        if self.readings.is_past:
            raise NothingToDo(IN_THE_PAST)

    def _process(self) -> Process:
        """Returns the selected process, or the selection's only process, or raises NothingToDo."""
        row, server = self.tree_view.outline.selected, self._server()
        if row and (node := row.within(ProcessNode)):
            return node.process
        if row and (in_use := row.within(InUseNode)):
            processes = list(in_use.in_use.processes)
        elif row and row.within(LeftRunningNode):
            raise NothingToDo("It is no longer the server's, so it can only be ended: press x.")
        else:
            live = server.live_within(origin(row)[1])
            processes = [process for generation in live for process in generation.processes]
        if not processes or (row and isinstance(row.node, ConnectionNode | ConnectionsNode)):
            raise NothingToDo("No process is running here.")
        if len(processes) > 1:
            raise NothingToDo("Select the process to signal: → unfolds a row.")
        return processes[0]

    def _targets(self) -> list[ServerNode]:
        """Returns the marked servers, or else the selected one, or raises NothingToDo."""
        return self.tree_view.marked or [self._server()]

    def _server(self) -> ServerNode:
        """Returns the server that the selected row belongs to, or raises NothingToDo."""
        row = self.tree_view.outline.selected
        if row is None or (node := row.within(ServerNode)) is None:
            raise NothingToDo(
                "That key acts on a supervised server: select one on the Servers tab."
            )
        return node

    async def _execute_after_query(self, make_plan: Callable[[], Awaitable[Plan]]) -> None:
        """Executes a plan that needs a reply from the supervisor before it can be made.

        Later keys wait until the dialog is open, so that none acts on the screen behind the dialog.
        """
        try:
            self._require_present()
            plan = await asyncio.wait_for(make_plan(), REPLY_TIMEOUT)
        except NothingToDo as reason:
            self.say(str(reason), Style.WARN)
        except (RefusedError, NoSupervisor, TimeoutError) as error:
            self.say(str(error) or "the supervisor does not answer", Style.BAD)
        else:
            self._execute(lambda: plan)

    def _execute(self, make_plan: Callable[[], Plan]) -> None:
        """Makes a plan, has the user confirm it if it has a question, and sends its requests."""
        try:
            self._require_present()
            plan = make_plan()
        except NothingToDo as reason:
            self.say(str(reason), Style.WARN)
            return

        def send(chosen: int | None) -> None:
            sent = plan if chosen is None else replace(plan, requests=(plan.requests[chosen],))
            self.run_worker(self._send(sent), "plan", "commands", plan.doing)

        # A read-only app asks no question, because the supervisor will refuse the requests.
        if plan.question and not self.feed.client.read_only:
            dialog = Dialog.asking(plan.question)

            def answered(accepted: bool | None) -> None:
                if accepted:
                    send(dialog.chosen)
                elif dialog.closed_by == "enter":
                    # A user who presses Enter probably believes that the command was confirmed.
                    self.say("Nothing was done: only y confirms.", Style.WARN)

            # A notice about an earlier key would read as the answer to this one.
            self.key_bar.clear_notice()
            self.app.push_screen(dialog, answered)
        else:
            send(plan.question.choice if plan.question else None)

    async def _send(self, plan: Plan) -> None:
        """Sends a plan's requests and reports the outcome, with any failures first.

        A read-only app sends the requests too, because refusing them is the supervisor's job.
        """
        self.busy.append(plan.doing)
        self.redraw()
        outcomes = await asyncio.gather(*map(self._ask, plan.requests))
        self.busy.remove(plan.doing)
        outcomes.sort(key=lambda outcome: WORST_FIRST.index(outcome[0]))
        texts = list(dict.fromkeys(text for _, text in outcomes))
        text = "; ".join(texts[:3]) + (f"; and {len(texts) - 3} more" if len(texts) > 3 else "")
        self.say(text, outcomes[0][0])
        if isinstance(plan.requests[0], messages.Reap):
            self.rescan()
        self.redraw()

    async def _ask(self, request: messages.Command) -> tuple[Style, str]:
        """Sends one request. Returns the style of its outcome, and the supervisor's message."""
        try:
            done = await self.feed.client.ask(request, messages.Done)
        except (RefusedError, NoSupervisor) as error:
            return Style.BAD, str(error)
        return Style.WARN if done.start_failed else Style.GOOD, done.message


def save_report(text: str, fallback: str) -> str:
    """Saves the report in the working folder, or failing that in `fallback`. Returns the path."""
    try:
        return _write_new_file(text, os.getcwd())
    except OSError:
        return _write_new_file(text, fallback)


def _write_new_file(text: str, folder: str) -> str:
    """Writes `text` to a new file named for the time. A file that fails halfway is removed."""
    stem = os.path.join(folder, time.strftime("mcptop-report-%Y%m%d-%H%M%S"))
    names = (f"{stem}-{number}.md" if number > 1 else f"{stem}.md" for number in itertools.count(1))
    path = next(name for name in names if not os.path.lexists(name))
    with open(path, "x", encoding="utf-8") as file:
        try:
            file.write(text)
            file.flush()
        except OSError as error:
            os.unlink(path)
            raise OSError(error.errno, error.strerror, path) from None
    return path
