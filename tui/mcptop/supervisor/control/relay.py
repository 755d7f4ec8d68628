"""Relays the MCP traffic of one shim's client, from taking its stdio to dismissing the shim.

A shim is the small process that a host launches in place of a server. It passes its stdin, stdout
and stderr over the control socket, and then waits. When the client leaves, the shim is told to
exit. When the supervisor leaves instead, the shim connects to the next one, which resumes the
client from three sources: the session's row in the store, the checkpoint of open requests, and any
half-sent messages that were handed over.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from mcptop import home
from mcptop.census.hosts import host_of
from mcptop.gateway.jsonrpc.message import text_of
from mcptop.gateway.session.client_state import ClientState, notice_of_loss
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.storing import from_text
from mcptop.gateway.stdio import checkpoint, handover
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.client import StdioClient
from mcptop.lifecycle.problems import ProblemKind
from mcptop.lifecycle.states import Cause
from mcptop.pipes.streams import StderrWriter
from mcptop.process.spawning.launch import MARKER
from mcptop.process.system.identity import identify, is_alive
from mcptop.supervisor.control.connection import ControlConnection, LineTooLong
from mcptop.supervisor.generations.children import OWN_MARKER
from mcptop.supervisor.servers.connections import AnyConnection, Remember
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import WaitingShim
from mcptop.supervisor.state.rows import SavedSession
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.supervisor import Ending, Supervisor

Connect = Callable[[Client, ClientState, Remember], AnyConnection]


def _checkpoints() -> str:
    return os.path.join(home.state_folder(), "connections")


def forget_dead_sessions(store: Store) -> None:
    """Deletes the stored sessions, checkpoints and handovers whose shims have exited."""
    checkpoint.sweep(_checkpoints())
    handover.sweep()
    for id, saved in store.all(Table.SESSIONS, SavedSession).items():
        if saved.shim is None or not is_alive(saved.shim):
            store.put(Table.SESSIONS, id, None)


class Relay:
    """Serves one shim's client for as long as it is connected to this supervisor."""

    def __init__(
        self, supervisor: Supervisor, control: ControlConnection, shim: WaitingShim, id: str
    ) -> None:
        """The shim chose `id`, and gives the same one to every supervisor that it connects to."""
        self._supervisor = supervisor
        self._store = supervisor.store
        self._control = control
        self._shim = shim
        self._id = id
        self._file_name = hashlib.sha256(id.encode()).hexdigest()[:16]
        """The connection's checkpoint and its handover are filed under this name."""
        self._is_dismissed = False
        self._closed = asyncio.Event()

    async def run(
        self, connect: Connect, pid: int | None, opened: float, secrets: tuple[str, ...]
    ) -> None:
        """Serves the client until it closes. `secrets` are left out of the stored session."""
        supervisor, control = self._supervisor, self._control
        host = host_of(pid) if pid else ("unknown", None)
        identity = identify(pid) if pid else None
        saved = self._store.get(Table.SESSIONS, self._id, SavedSession)
        (stdin, stdout, stderr), control.fds = control.fds, []
        errors = StderrWriter(stderr)
        if problem := supervisor.problems.text_of(ProblemKind.CONFIG):
            errors.write(os.fsencode(f"mcptop: {problem}\n"))
        self._shim.set_stderr(errors)
        open_requests = Checkpoint(os.path.join(_checkpoints(), self._file_name), identity)
        client = StdioClient(host, opened, stdin, stdout, self._closed.set, open_requests)

        def remember(client_state: ClientState) -> None:
            if not self._closed.is_set():
                row = SavedSession.of(identity, client_state, secrets)
                client.hand_over_at_close(client_state if row.read().withheld else None)
                self._store.put(Table.SESSIONS, self._id, row)
                self._store.flush()

        def on_ending(ending: Ending) -> None:
            if ending is not Ending.FINAL:
                client.stop_reading()

        supervisor.add_user(self)
        supervisor.shims[self] = pid
        supervisor.on_ending.append(on_ending)
        listening = supervisor.tasks.start(self._listen(client))
        try:
            client_state = saved.read() if saved else ClientState()
            unfinished = handover.receive(self._file_name)
            if unfinished is not None and unfinished.script is not None:
                client_state = from_text(unfinished.script)
                client.hand_over_at_close(client_state)
            client.resume(client_state, unfinished)
            if notice := notice_of_loss(client_state):
                errors.write(f"{text_of(notice.params['data'])}\n".encode())
                if client_state.initialize is not None:
                    client.deliver(notice)
                client_state = replace(client_state, withheld=())
                remember(client_state)
            connection = connect(client, client_state, remember)
            client.serve(connection)
            await self._closed.wait()
            own = connection.own_instance
            self._dismiss(client, own)
            if own is not None:
                # Waiting lets the host receive what the server writes to stderr as it ends.
                await supervisor.journal.until(lambda: own.record.generation is None)
        finally:
            client.close("the supervisor has stopped")
            self._leave_to_successor(client, open_requests, identity)
            errors.close()
            supervisor.on_ending.remove(on_ending)
            supervisor.remove_user(self)
            del supervisor.shims[self]
            listening.cancel()
            await asyncio.wait([listening])

    def _leave_to_successor(
        self, client: StdioClient, open_requests: Checkpoint, shim: str | None
    ) -> None:
        """Leaves the checkpoint and any half-sent messages for the next supervisor.

        This must happen before the control connection closes, which makes the shim look for that
        supervisor.
        """
        unfinished, client.unfinished = client.unfinished, None
        open_requests.detach(keep_file=not self._is_dismissed)
        if unfinished is not None and not self._is_dismissed:
            # If this fails, the next supervisor still has the checkpoint.
            with suppress(OSError):
                handover.send(
                    self._file_name, unfinished, shim, {**os.environb, MARKER: OWN_MARKER}
                )

    async def _listen(self, client: StdioClient) -> None:
        """Passes on the shim's own lines, and closes the client when the shim has gone."""
        with suppress(LineTooLong):
            while line := await self._control.read_line():
                self._shim.on_line(line)
        client.close("its shim has gone")

    def _dismiss(self, client: StdioClient, own: Instance | None) -> None:
        """Tells the shim to exit, unless it is to reconnect to the next supervisor.

        The exit code is 1 if the server crashed, or if a running supervisor hung up on the client.
        """
        ending = self._supervisor.ending
        if client.was_hung_up and ending in (Ending.RESTART, Ending.HANDOVER):
            return
        self._is_dismissed = True
        self._store.put(Table.SESSIONS, self._id, None)
        latest = own.latest if own else None
        crashed = latest is not None and latest.cause is Cause.CRASHED
        removed = client.was_hung_up and ending is None
        with suppress(OSError):
            self._control.socket.send(b"exit %d\n" % (crashed or removed))
