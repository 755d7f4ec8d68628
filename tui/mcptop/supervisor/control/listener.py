"""Accepts connections on the control socket, and routes each one by its first line.

A keeper is the process that parents a server, and a shim is what a client launches in its place.

A keeper is handed to the supervisor's keepers, a shim to `serve_shim`, and anything else is taken
for the app or a command. Only the supervisor's own user may connect.
"""

import asyncio
import os
import socket
from contextlib import suppress

import msgspec

from mcptop.control.messages import Refusal, Refused
from mcptop.lifecycle.problems import ProblemKind
from mcptop.process.system.peer import peer_of
from mcptop.supervisor.control.connection import (
    MAX_LINE,
    ControlConnection,
    LineTooLong,
    envelope_of,
)
from mcptop.supervisor.control.fd_room import SpareFds
from mcptop.supervisor.control.queries import Conversation, malformed
from mcptop.supervisor.control.shim import ShimHello, serve_shim
from mcptop.supervisor.supervisor import Supervisor

FIRST_LINE_TIMEOUT = 30.0
ACCEPT_RETRY = 0.25


class ControlServer:
    """Runs one task for each accepted connection. The listening socket belongs to the caller."""

    def __init__(self, supervisor: Supervisor, listener: socket.socket) -> None:
        self._supervisor = supervisor
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self._spares = SpareFds()
        self._listen()

    def listen_on(self, listener: socket.socket) -> None:
        """Accepts connections on a new socket, after `close`."""
        self._listener = listener
        self._listen()

    def close(self) -> None:
        """Stops accepting connections. Those that are open stay open."""
        self._spares.close()
        if self._pause is not None:
            self._pause.cancel()
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener.fileno())

    def _listen(self) -> None:
        self._spares.refill()
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        """Accepts one connection.

        If the supervisor is out of fds, it frees its spares or pauses.
        """
        try:
            accepted, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            if self._spares.close():
                # The socket is still readable, so the loop calls this again.
                return
            self._supervisor.set_problem(
                ProblemKind.ACCEPT, f"cannot accept a connection: {error.strerror}"
            )
            self.close()
            self._pause = self._loop.call_later(ACCEPT_RETRY, self._listen)
            return
        self._supervisor.problems.clear(ProblemKind.ACCEPT)
        self._spares.refill()
        connection = ControlConnection(accepted)
        task = self._supervisor.tasks.start(self._serve(connection))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        # A callback closes it, because a task that is cancelled before it runs has no `finally`.
        task.add_done_callback(lambda _: connection.close())

    async def _serve(self, connection: ControlConnection) -> None:
        # The caller may disconnect at any moment.
        with suppress(OSError):
            try:
                await self._greet(connection)
            except LineTooLong:
                await connection.send(malformed(f"a line is longer than {MAX_LINE} bytes"))

    async def _greet(self, connection: ControlConnection) -> None:
        uid, pid = peer_of(connection.socket)
        if uid != os.getuid():
            message = f"this supervisor belongs to uid {os.getuid()}"
            await connection.send(Refused(code=Refusal.FAILED, message=message))
            return
        async with asyncio.timeout(FIRST_LINE_TIMEOUT):
            line = await connection.read_line()
        if line is None:
            return
        envelope = envelope_of(line)
        if envelope.op == "keeper":
            self._supervisor.keepers.admit(envelope.ticket, connection.socket, pid)
        elif envelope.op == "shim":
            try:
                hello = msgspec.json.decode(line, type=ShimHello)
                await serve_shim(self._supervisor, connection, pid, hello)
            except (ValueError, msgspec.DecodeError):
                await connection.send(malformed("it is no shim's greeting"))
        else:
            await Conversation(self._supervisor, connection).serve(line)
