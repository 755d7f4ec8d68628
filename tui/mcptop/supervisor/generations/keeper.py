"""Holds the supervisor's end of one keeper, the process that parents a generation.

A generation is one spawn of a server with its descendants. A server is wrapped if its client
launches a shim, `mcptop run`, in its place.

For a configured server the supervisor spawns the keeper. For a wrapped server a shim does, and the
keeper then connects and shows a ticket. The socket to the keeper is its *lifeline*.

The keeper is written to the *ledger*, the stored list of generations not yet proven empty, before
it gets the server's pipes. So no death of the supervisor can hide a process. The keeper's reports
become calls on a listener. If the lifeline closes before the report `empty`, the keeper was killed,
and the supervisor sweeps up the generation itself.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from mcptop.gateway.jsonrpc.framing import Framer
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import EventKind
from mcptop.pipes.streams import Reader, Writer
from mcptop.process.calls import Calls
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import Teardown
from mcptop.process.containment.wardens import Assignment
from mcptop.process.spawning import wire
from mcptop.process.spawning.container import Container, abandon, unstopped
from mcptop.process.spawning.launch import Launch
from mcptop.process.spawning.lifeline import Orders, ReportHandler, start_keeper
from mcptop.process.system import backend
from mcptop.process.system.identity import identify_local, identity_of, is_alive, pid_of
from mcptop.process.system.primitives import signal
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask, plain_text
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.call_tracker import CallTracker
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.in_use import InUseProcesses, Secrets
from mcptop.supervisor.generations.left_running import LeftRunningJobs
from mcptop.supervisor.generations.sweep import find_wardens, sweep
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

MAX_REPORT = 2**20
MAX_NAMED_PIDS = 8
OWN_PREFIX = os.urandom(4).hex()
"""This begins the marker of each generation of this supervisor."""
SIGNAL_AGAIN = 0.25
CLIENT_GRACE = 0.5
"""A death by signal is held back for this many seconds, in case the client is leaving.

Some hosts end a connection by signalling its whole tree, and the death may be seen first.
"""
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP)
SIGNAL_EXITS = {code for number in ENDING_SIGNALS for code in (-number, 128 + number)}


class KeeperContext(NamedTuple):
    """Holds the parts of the supervisor that all connections to keepers use."""

    clock: Clock
    children: Children
    store: Store
    tasks: Tasks
    journal: Journal
    in_use: InUseProcesses
    left_running: LeftRunningJobs

    def add_warden(self, assignment: Assignment, entry: LedgerEntry, secrets: Secrets) -> None:
        """Starts following the processes that a generation has handed to a warden."""
        if assignment.left is None:
            self.in_use.add(assignment, entry, secrets)
        else:
            self.left_running.add(assignment, secrets or ())


class KeeperListener(Protocol):
    """Receives what becomes of a keeper's generation."""

    def on_started(self) -> None: ...

    def fail(self, reason: str) -> None: ...

    def fail_to_start(self, reason: str) -> None: ...

    def on_starved(self, why: str) -> None: ...

    def on_exited(self, code: int) -> None: ...

    def on_stuck(self, pids: list[int]) -> None: ...

    def on_empty(self, stragglers: int) -> None:
        """Handles the generation's end. It is the last call, however the keeper ended."""


class KeeperConnection(ReportHandler):
    """Gives one keeper its orders, passes on its reports, and finishes its job if it is killed.

    The connection owns `stdio`, the server's ends of the pipes, until the keeper has them.
    `on_finish` gets the marker when the generation is empty.
    """

    def __init__(
        self,
        context: KeeperContext,
        listener: KeeperListener,
        entry: LedgerEntry,
        stdio: list[int],
        secrets: tuple[str, ...],
        on_finish: Callable[[str], object],
    ) -> None:
        self.marker = OWN_PREFIX + os.urandom(6).hex()
        """This is the generation's value of `MCPTOP_GENERATION`, and also its keeper's ticket."""
        self.pid: int | None = None
        """This is the pid of the server's first process."""
        self.is_expected = False
        """True if a shim has been told to start the keeper, which has not called in yet."""
        self.npx_choice = b""
        """This is what npm chose to run, if anything. Only a keeper can read these bytes."""
        self.npm_size: int | None = None
        """Without mcptop, npm would hold at least so many bytes as the server's parent."""
        self._offered_choice = b""
        self._context = context
        self._listener = listener
        self._on_finish = on_finish
        self._pending_launch: Launch | None = None
        self._leaves_nothing = False
        self._secrets = secrets
        self._keeps_nothing_because: str | None = None
        self._entry = entry
        self._stdio = stdio
        self._family: Family | None = None
        self._writer: Writer | None = None
        self._orders = Orders(self._write)
        calls = Calls(context.left_running.home, entry.server, entry.number)
        self.call_tracker = CallTracker(calls, Mask(secrets), context.tasks)
        self._framer = Framer()
        self._teardown: Teardown | None = None
        self.straggler_programs: list[str] = []
        """These name some of the processes that outlived the server, if the keeper reports any."""
        self._mask = Mask(secrets)
        self._stragglers: int | None = None
        """This count is None until the generation is empty."""
        self._container: Container | None = None
        self._engine: str | None = None
        self._is_from_shim = False
        self._delayed: list[Callable[[], None]] | None = None
        # The entry is saved with the `started` event, so that the next supervisor can record the
        # end.
        self._save(entry)

    @property
    def identity(self) -> str | None:
        """Returns the keeper's identity, once the keeper is there and can be seen."""
        return self._family.keeper if self._family else None

    def offer(self, npx_choice: bytes) -> None:
        """Sets an earlier choice of npm's, which the keeper may start in place of npm."""
        self._offered_choice = npx_choice

    def spawn(self, launch: Launch) -> None:
        """Starts the keeper as the supervisor's child. Raises OSError on a shortage."""
        keeper, lifeline = start_keeper(self._context.children.spawn_keeper)
        with lifeline:
            self._container = Container.of(launch, self.marker.encode())
            self._attach(lifeline, keeper.pid, launch)

    def expect(self, launch: Launch | None = None) -> None:
        """Awaits a keeper that a shim starts, which will call in with the marker as its ticket.

        The keeper runs `launch` if that is given, and otherwise the shim's own command.
        """
        self.is_expected = self._is_from_shim = True
        self._pending_launch = launch

    def admit(self, lifeline: socket.socket, pid: int | None) -> None:
        """Takes the connection of the expected keeper, which has just called in."""
        launch, self._pending_launch, self.is_expected = self._pending_launch, None, False
        try:
            self._attach(lifeline, pid, launch)
        except OSError as error:
            self._listener.on_starved(error.strerror or str(error))

    def _attach(self, lifeline: socket.socket, pid: int | None, launch: Launch | None) -> None:
        """Sends a new keeper the server's pipes and its first orders, and reads its reports."""
        keeper = identify_local(pid)
        # The keeper is in the ledger before the server exists, so that a crash here cannot hide it.
        self._save(replace(self._entry, keeper=keeper or ""))
        self._context.store.flush()
        entry, self._writer = self._entry, Writer(os.dup(lifeline.fileno()))
        try:
            fields = (self.marker, entry.stop_timeout, entry.spare, self._offered_choice)
            is_sent = self._orders.start(lifeline, self._stdio, *fields)
            if not is_sent or (launch is not None and not self._orders.launch(launch)):
                # With half an order the keeper would wait for ever, whereas at EOF it exits.
                raise OSError(errno.EPIPE, "its keeper cannot be reached")
        except OSError:
            self._writer.close()
            self._writer = None
            raise
        self._close_stdio()
        self._family = Family(keeper, self.marker.encode(), list(self._entry.spare))
        self._expect_spared_daemons()
        self.call_tracker.begin(self._family, self._orders, self._save_calls)
        Reader(lifeline.detach(), self._on_data, self._on_eof)

    def set_policy(self, policy: Policy) -> None:
        self._entry = replace(self._entry, stop_timeout=policy.stop_timeout, spare=policy.spare)
        if self._family is not None:
            self._save(self._entry)
            self._family.set_spare(list(policy.spare))
            self._expect_spared_daemons()
            self._orders.policy(policy.stop_timeout, policy.spare)

    def _expect_spared_daemons(self) -> None:
        """Warns `Children` of spared daemons, which the supervisor adopts when this keeper exits.

        The sweep of another generation must not take such a daemon for its own.
        """
        if self._entry.spare and not self._is_from_shim:
            self._context.children.expect_strangers()

    def stop(self, term_after: float, kill_after: float) -> None:
        """Has the generation torn down, with TERM and KILL after the given numbers of seconds."""
        now = self._context.clock.now()
        if self._teardown is not None:
            self._teardown.hasten(now, 0, kill_after)
        else:
            self._teardown = Teardown(now, 0, kill_after)
            if self._family is None:
                # No keeper has the pipes yet. A keeper that calls in later is turned away.
                self.is_expected = False
                self._close_stdio()
                asyncio.get_running_loop().call_soon(self._finish, 0)
        if self._family is not None:
            if not self._orders.stop(term_after, kill_after):
                self._stop_by_signal()
            self._signal_keeper(signal.SIGCONT)

    def _stop_by_signal(self) -> None:
        """Sends the keeper TERM until it is done, since a signal may be lost as the order was."""
        if self._stragglers is None:
            self._signal_keeper(signal.SIGTERM)
            asyncio.get_running_loop().call_later(SIGNAL_AGAIN, self._stop_by_signal)

    def _signal_keeper(self, signum: int) -> None:
        if self._family is not None and self._family.keeper is not None:
            send_signal(self._family.keeper, signum)

    def is_of(self, server: str, number: int | None) -> bool:
        """True if this is a generation of the server, and has that number if a number is given."""
        return self._entry.server == server and number in (None, self._entry.number)

    def keep_nothing(self, reason: str) -> None:
        """Makes the generation's teardown end the daemons that are in use too."""
        self._keeps_nothing_because = reason
        self._orders.end_all()

    def leave_nothing(self) -> None:
        """Makes the generation's teardown end what its tools have launched too."""
        self._leaves_nothing = True
        self._orders.end_launched()

    def members(self, shared: Snapshot | None = None) -> list[str]:
        """Returns the generation's living processes, and stores them in case the keeper is killed.

        Finding orphans by their session reads every process on the machine. So that is done only
        with a snapshot that is `shared` among all generations.
        """
        if self._family is None or self._stragglers is not None:
            return []
        by_session = shared is not None and backend.is_portable()
        members = self._family.members(
            shared or Snapshot(), by_session=by_session, by_marker=self._family.keeper is None
        )
        if (seen := tuple(sorted(members))) != self._entry.seen:
            if backend.is_portable():
                self._orders.watch(members)
            self._save(replace(self._entry, seen=seen))
        if shared is not None and self._teardown is None:
            self.call_tracker.on_sample(members, shared)
        return members

    @property
    def zombies(self) -> list[int]:
        return [] if self._family is None else self._family.zombies

    def mark_ready(self, at: float) -> None:
        """Stores when the server became ready, in case the next supervisor has to report it."""
        self._save(replace(self._entry, ready=at))

    def _write(self, order: bytes) -> bool:
        """Sends an order, and returns False if the order is lost."""
        # A stopped keeper reads nothing, and must not make the backlog grow without bound.
        if self._writer is None or self._writer.backlog >= MAX_REPORT:
            return False
        return self._writer.write(order)

    def _on_data(self, data: bytes) -> None:
        for line in self._framer.feed(data, MAX_REPORT):
            if isinstance(line, bytes):
                with isolated(), suppress(ValueError):
                    self.take_report(*wire.decode(line))

    def on_container(self, engine: str) -> None:
        self._engine = engine

    def on_npx_choice(self, choice: bytes) -> None:
        self.npx_choice = choice

    def on_npm_size(self, size: int) -> None:
        self.npm_size = size

    def on_failed(self, reason: str) -> None:
        self._listener.fail_to_start(reason)

    def on_starved(self, why: str) -> None:
        self._listener.on_starved(why)

    def on_exited(self, code: int) -> None:
        self._run_in_order(partial(self._listener.on_exited, code), by_signal=code in SIGNAL_EXITS)

    def on_stuck(self, pids: list[int]) -> None:
        self._listener.on_stuck(pids)

    def on_warden(self, warden: str) -> None:
        assignment = Assignment.of_warden(pid_of(warden))
        if assignment is not None and assignment.marker == self.marker.encode():
            self._add_warden(assignment)

    def _add_warden(self, assignment: Assignment) -> None:
        self._context.add_warden(assignment, self._entry, self._secrets)
        if assignment.left is not None and not self._is_from_shim:
            # From now on the supervisor adopts whatever the jobs that were left running orphan.
            self._context.children.expect_strangers()

    def on_left(self, message: str) -> None:
        self._context.journal.alert(message, self._entry.server, self._entry.number)

    def on_stragglers(self, programs: list[str]) -> None:
        self.straggler_programs = [plain_text(self._mask(program)) for program in programs]

    def on_empty(self, stragglers: int) -> None:
        self._stragglers = stragglers

    def on_started(self, pid: int, keeper_pid: int) -> None:
        assert self._family is not None
        if self._family.keeper is None or keeper_pid != pid_of(self._family.keeper):
            # A sandboxed keeper counts pids in a namespace of its own.
            pid = next(map(pid_of, self.members()), 0)
        elif (stat := backend.system.stat(pid)) and stat.ppid == keeper_pid:
            self._family.remember([identity_of(stat)])
            self._save(replace(self._entry, seen=tuple(sorted(self._family.seen))))
        self.pid = pid or None
        self._family.set_first_pid(self.pid)
        self._listener.on_started()

    def _on_eof(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._run_in_order(self._on_keeper_gone, by_signal=self._stragglers is None)

    def _run_in_order(self, action: Callable[[], None], *, by_signal: bool) -> None:
        """Runs the action now, or later if it has to wait for CLIENT_GRACE.

        A wrapped server's death by signal waits, and later reports queue behind that death.
        """
        if self._delayed is not None:
            self._delayed.append(action)
        elif by_signal and self._is_from_shim and self._teardown is None:
            self._delayed = [action]
            asyncio.get_running_loop().call_later(CLIENT_GRACE, self._catch_up)
        else:
            action()

    def _catch_up(self) -> None:
        delayed, self._delayed = self._delayed or [], None
        for action in delayed:
            with isolated():
                action()

    def _on_keeper_gone(self) -> None:
        if self._stragglers is not None:
            self._finish(self._stragglers)
        else:
            self._context.tasks.start(self._sweep())
            self._listener.fail("its keeper was killed")

    async def _sweep(self) -> None:
        """Ends the generation of a keeper that was killed."""
        assert self._family is not None
        timeout = self._entry.stop_timeout
        teardown = self._teardown or Teardown(self._context.clock.now(), 0, timeout)
        self._teardown = teardown
        commands: dict[str, list[bytes]] = {}
        with suppress(OSError):
            for member in filter(is_alive, self._family.seen):
                commands[member] = backend.system.arguments(pid_of(member))
        stragglers = await sweep(
            self._context.clock,
            self._context.children,
            self._family,
            teardown,
            self.on_stuck,
            recent=True,
            adopted=not self._is_from_shim and self._family.keeper is not None,
            on_doubt=self._on_doubt,
            stop_timeout=timeout,
            may_keep=lambda: self._keeps_nothing_because is None,
            calls=lambda: None if self._leaves_nothing else self.call_tracker.calls,
        )
        await find_wardens(self.marker, self._add_warden)
        with isolated():
            signalled = [commands[member] for member in teardown.signalled & commands.keys()]
            for warning in await self._stop_container(signalled):
                self.on_left(warning)
        self._finish(stragglers)

    async def _stop_container(self, signalled: list[list[bytes]]) -> list[str]:
        """Does for a container what its killed keeper would have done, and returns the warnings.

        A wrapped server's container is only reported: the supervisor never runs a shim's command.
        """
        if self._container is not None:
            warning = await asyncio.to_thread(self._container.stop, self._entry.stop_timeout / 2)
            return [*filter(None, [warning]), *unstopped(signalled, self._container)]
        if self._engine is not None:
            return [abandon(self._engine, self.marker.encode())]
        return unstopped(signalled, None)

    def _on_doubt(self, pids: list[int]) -> None:
        """Warns of processes that the sweep has left because they may not be the generation's."""
        named = ", ".join(map(str, pids[:MAX_NAMED_PIDS]))
        more = f" and {len(pids) - MAX_NAMED_PIDS} more" if len(pids) > MAX_NAMED_PIDS else ""
        message = f"not ended: pid {named}{more} may be this server's, but nothing proves it"
        entry = self._entry
        self._context.journal.record(EventKind.WARNING, message, entry.server, entry.number)

    def _finish(self, stragglers: int) -> None:
        """Takes the empty generation out of the ledger, and tells the listener."""
        self._stragglers, self._orders = stragglers, Orders(lambda order: False)
        self.call_tracker.close()
        self._on_finish(self.marker)
        if reason := self._keeps_nothing_because:
            # The order to end the daemons in use may have reached the keeper too late.
            with isolated():
                self._context.in_use.end(self._entry.server, self._entry.number, reason)
        self._context.store.put(Table.LEDGER, self.marker, None)
        listener = self._listener
        # The listener owns this object, and a cycle would hold both until a garbage collection.
        del self._listener
        listener.on_empty(stragglers)

    def _save_calls(self, calls: str) -> None:
        self._save(replace(self._entry, calls=calls))

    def _save(self, entry: LedgerEntry) -> None:
        self._entry = entry
        if self._stragglers is None:
            self._context.store.put(Table.LEDGER, self.marker, entry)

    def _close_stdio(self) -> None:
        while self._stdio:
            os.close(self._stdio.pop())
