"""Reads the lines of one accepted control connection, and the fds that are passed with them."""

import asyncio
import os
import socket

import msgspec
from msgspec import Struct

from mcptop.control import messages
from mcptop.process.spawning import wire

MAX_LINE = 4 * 2**20
"""The limit is high because a shim's first line holds its whole environment."""


class LineTooLong(Exception):
    """The caller has sent more than MAX_LINE bytes without a newline."""


class Envelope(Struct, frozen=True):
    """Holds the fields that tell what kind of line a caller has sent."""

    op: str = ""
    ticket: str = ""
    """This is a keeper's proof that this supervisor asked for it."""


def envelope_of(line: bytes) -> Envelope:
    """Returns a line's envelope, which is empty if the line is malformed."""
    try:
        return msgspec.json.decode(line, type=Envelope)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return Envelope()


class ControlConnection:
    """Owns an accepted socket, and the fds received over it until a caller empties `fds`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.fds: list[int] = []
        self._buffer = bytearray()
        self._loop = asyncio.get_running_loop()

    async def read_line(self) -> bytes | None:
        """Returns the next line, or None at EOF. Raises LineTooLong."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if searched > MAX_LINE:
                raise LineTooLong
            if not (data := await self._receive()):
                line, self._buffer = bytes(self._buffer), bytearray()
                return line or None
            self._buffer += data
        line = bytes(self._buffer[: end + 1])
        del self._buffer[: end + 1]
        return line

    async def wait_for_eof(self) -> None:
        while await self._receive():
            pass

    async def _receive(self) -> bytes:
        """Returns the next bytes, or b"" at EOF or on an error. Fds that came along go to `fds`."""
        while True:
            # This yields even when data is waiting, so that a busy caller starves no other task.
            await self._readable()
            try:
                data, fds = wire.receive_with_fds(self.socket)
            except BlockingIOError:
                continue
            except OSError:
                return b""
            self.fds += fds
            while len(self.fds) > wire.MAX_FDS:
                os.close(self.fds.pop())
            return data

    async def _readable(self) -> None:
        readable, fd = asyncio.Event(), self.socket.fileno()
        self._loop.add_reader(fd, readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(fd)

    async def send(self, reply: messages.Reply) -> None:
        await self._loop.sock_sendall(self.socket, messages.encode(reply))

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())
        self.socket.close()
