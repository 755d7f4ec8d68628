"""Relays one shim's client, from taking its stdio until dismissing the shim."""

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
from mcptop.lifecycle.states import Cause
from mcptop.pipes.streams import StderrWriter
from mcptop.process.identity import identify, is_alive
from mcptop.process.launch import MARKER
from mcptop.supervisor.control.connection import LineTooLong, Link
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
    checkpoint.sweep(_checkpoints())
    handover.sweep()
    for id, saved in store.all(Table.SESSIONS, SavedSession).items():
        if saved.shim is None or not is_alive(saved.shim):
            store.put(Table.SESSIONS, id, None)


class Relay:
    def __init__(self, supervisor: Supervisor, link: Link, shim: WaitingShim, id: str) -> None:
        """`id` is the one that the shim chose, and gives every supervisor."""
        self._supervisor = supervisor
        self._store = supervisor.store
        self._link = link
        self._shim = shim
        self._id = id
        self._name = hashlib.sha256(id.encode()).hexdigest()[:16]
        """Of its files."""
        self._is_dismissed = False
        self._closed = asyncio.Event()

    async def run(
        self, connect: Connect, pid: int | None, opened: float, secrets: tuple[str, ...]
    ) -> None:
        supervisor, link = self._supervisor, self._link
        host = host_of(pid) if pid else ("unknown", None)
        identity = identify(pid) if pid else None
        saved = self._store.get(Table.SESSIONS, self._id, SavedSession)
        (stdin, stdout, stderr), link.fds = link.fds, []
        errors = self._shim.stderr = StderrWriter(stderr)
        kept = Checkpoint(os.path.join(_checkpoints(), self._name), identity)
        client = StdioClient(host, opened, stdin, stdout, self._closed.set, kept)

        def remember(client_state: ClientState) -> None:
            if not self._closed.is_set():
                row = SavedSession.of(identity, client_state, secrets)
                client.unstored = client_state if row.read().withheld else None
                self._store.put(Table.SESSIONS, self._id, row)
                self._store.flush()

        def on_ending(ending: Ending) -> None:
            if ending is not Ending.FINAL:
                client.stop_reading()

        supervisor.add_user(self)
        supervisor.on_ending.append(on_ending)
        listening = supervisor.tasks.start(self._listen(client))
        try:
            client_state = saved.read() if saved else ClientState()
            unfinished = handover.receive(self._name)
            if unfinished is not None and unfinished.script is not None:
                client_state = client.unstored = from_text(unfinished.script)
            client.resume(client_state, unfinished)
            if notice := notice_of_loss(client_state):
                errors.write(f"{text_of(notice.params['data'])}\n".encode())
                if client_state.initialize is not None:
                    client.deliver(notice)
                remember(client_state := replace(client_state, withheld=()))
            connection = connect(client, client_state, remember)
            client.serve(connection)
            await self._closed.wait()
            self._dismiss(client, own := connection.own_instance)
            if own is not None:
                # Its host still gets what the server says on its way out.
                await supervisor.journal.until(lambda: own.record.generation is None)
        finally:
            client.close("the supervisor has stopped")
            self._leave_to_successor(client, kept, identity)
            errors.close()
            supervisor.on_ending.remove(on_ending)
            supervisor.remove_user(self)
            listening.cancel()
            await asyncio.wait([listening])

    def _leave_to_successor(self, client: StdioClient, kept: Checkpoint, shim: str | None) -> None:
        """Before the link closes, which is the shim's cue to look for one."""
        unfinished, client.unfinished = client.unfinished, None
        kept.release(keep_file=not self._is_dismissed)
        if unfinished is not None and not self._is_dismissed:
            # The checkpoint is what is left if this fails.
            with suppress(OSError):
                handover.send(self._name, unfinished, shim, {**os.environb, MARKER: OWN_MARKER})

    async def _listen(self, client: StdioClient) -> None:
        with suppress(LineTooLong):
            while line := await self._link.read_line():
                self._shim.on_line(line)
        client.close("its shim has gone")

    def _dismiss(self, client: StdioClient, own: Instance | None) -> None:
        ending = self._supervisor.ending
        if client.was_hung_up and ending in (Ending.RESTART, Ending.HANDOVER):
            return
        self._is_dismissed = True
        self._store.put(Table.SESSIONS, self._id, None)
        latest = own.latest if own else None
        crashed = latest is not None and latest.cause is Cause.CRASHED
        removed = client.was_hung_up and ending is None
        with suppress(OSError):
            self._link.socket.send(b"exit %d\n" % (crashed or removed))
