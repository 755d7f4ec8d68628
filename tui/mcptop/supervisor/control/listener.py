"""The control socket: accepts this user's apps, commands, shims and keepers."""

import asyncio
import os
import socket
from contextlib import suppress

import msgspec
from msgspec import Struct

from mcptop.control.messages import Refusal, Refused
from mcptop.lifecycle.problems import ProblemKind
from mcptop.process.peer import peer_of
from mcptop.supervisor.control.connection import MAX_LINE, LineTooLong, Link
from mcptop.supervisor.control.fd_room import SpareFds
from mcptop.supervisor.control.queries import Conversation, malformed
from mcptop.supervisor.control.shim import ShimHello, serve_shim
from mcptop.supervisor.supervisor import Supervisor

FIRST_LINE_PATIENCE = 30.0
ACCEPT_RETRY = 0.25


class _Opening(Struct, frozen=True):
    op: str
    ticket: str = ""


class ControlServer:
    def __init__(self, supervisor: Supervisor, listener: socket.socket) -> None:
        self._supervisor = supervisor
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self._spares = SpareFds()
        self._listen()

    def listen_on(self, listener: socket.socket) -> None:
        """In place of the one that was closed."""
        self._listener = listener
        self._listen()

    def close(self) -> None:
        """Stop accepting. Whoever is connected stays."""
        self._spares.release()
        if self._pause is not None:
            self._pause.cancel()
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener.fileno())

    def _listen(self) -> None:
        self._spares.refill()
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:
            if self._spares.release():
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
        link = Link(connection)
        task = self._supervisor.tasks.start(self._serve(link))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        # Not in the task: one that is cancelled before it has run does not reach its `finally`.
        task.add_done_callback(lambda _: link.close())

    async def _serve(self, link: Link) -> None:
        # A caller may go at any moment.
        with suppress(OSError):
            try:
                await self._greet(link)
            except LineTooLong:
                await link.send(malformed(f"a line is longer than {MAX_LINE} bytes"))

    async def _greet(self, link: Link) -> None:
        uid, pid = peer_of(link.socket)
        if uid != os.getuid():
            message = f"this supervisor belongs to uid {os.getuid()}"
            await link.send(Refused(code=Refusal.FAILED, message=message))
            return
        async with asyncio.timeout(FIRST_LINE_PATIENCE):
            line = await link.read_line()
        if line is None:
            return
        try:
            opening = msgspec.json.decode(line, type=_Opening)
        except (ValueError, RecursionError, msgspec.DecodeError):
            opening = _Opening("")
        if opening.op == "keeper":
            self._supervisor.keepers.admit(opening.ticket, link.socket, pid)
        elif opening.op == "shim":
            try:
                hello = msgspec.json.decode(line, type=ShimHello)
                await serve_shim(self._supervisor, link, pid, hello)
            except (ValueError, msgspec.DecodeError):
                await link.send(malformed("it is no shim's greeting"))
        else:
            await Conversation(self._supervisor, link).serve(line)
