"""Sends requests to the supervisor over its control socket."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TypeVar

import msgspec

from mcptop.control import messages, older, stopped
from mcptop.control.messages import Hello, Refusal, Refused, Reply, Request, Welcome

R = TypeVar("R", bound=Reply)

MAX_REPLY = 256 * 2**20
WELCOME_TIMEOUT = 20.0
STOPPED_CHECK_INTERVAL = 0.5


class NoSupervisor(Exception):
    """Nothing answers on the socket, or the supervisor went away mid-request."""

    @property
    def is_absent(self) -> bool:
        """True if nothing listens on the socket, unlike a supervisor that is silent or was lost."""
        return isinstance(self.__cause__, FileNotFoundError | ConnectionRefusedError)


class SupervisorStopped(NoSupervisor):
    """The supervisor is suspended, as by SIGSTOP. It holds its lock, so no other can start."""


class RefusedError(Exception):
    """The supervisor refused a request. The message is written for the user."""

    def __init__(self, code: Refusal, message: str) -> None:
        super().__init__(message)
        self.code = code


class ControlClient:
    """Opens a new connection for each request, so that a slow request delays no other."""

    def __init__(self, path: str, *, read_only: bool = False) -> None:
        self.path = path
        self.read_only = read_only
        self._supervisor: str | None = None
        """This is the identity of the process that was last connected to."""
        self._welcome: Welcome | None = None
        """This is the latest greeting, which tells the supervisor's release."""

    def check_not_stopped(self) -> None:
        """Raises SupervisorStopped if the supervisor that was last connected to is suspended."""
        if notice := stopped.notice_if_stopped(self._supervisor):
            raise SupervisorStopped(notice)

    async def hello(self) -> Welcome:
        return await self.ask(Hello(read_only=self.read_only), Welcome)

    async def ask(self, request: Request, reply: type[R]) -> R:
        """Sends a request and returns its first reply. Raises RefusedError or NoSupervisor."""
        async with aclosing(self.stream(request, reply)) as replies:
            return await anext(replies)

    async def stream(
        self, request: Request, reply: type[R], later: asyncio.Queue[Request] | None = None
    ) -> AsyncGenerator[R, None]:
        """Sends a request, and yields replies until the caller closes the generator.

        Requests that are put in `later` follow on the same connection. Raises NoSupervisor when the
        connection closes.
        """
        # A stopped supervisor accepts nothing, so every further attempt would fill its queue.
        self.check_not_stopped()
        try:
            reader, writer = await asyncio.open_unix_connection(self.path, limit=MAX_REPLY)
        except OSError as error:
            raise NoSupervisor(f"no supervisor answers at {self.path}") from error
        sending = asyncio.create_task(_send_each(later, writer)) if later else None
        try:
            self._supervisor = stopped.listener_of(writer.get_extra_info("socket"))
            # This check precedes the request, which the supervisor would perform once resumed.
            self.check_not_stopped()
            writer.write(messages.encode(Hello(read_only=self.read_only)))
            writer.write(messages.encode(request))
            try:
                await asyncio.wait_for(self._read_unless_stopped(reader, Welcome), WELCOME_TIMEOUT)
            except TimeoutError:
                raise NoSupervisor(f"the supervisor at {self.path} does not answer") from None
            yield await self._read_unless_stopped(reader, reply)
            while True:
                yield await self._read(reader, reply)
        finally:
            if sending:
                sending.cancel()
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()

    async def _read_unless_stopped(self, reader: asyncio.StreamReader, expected: type[R]) -> R:
        """Reads one reply, and checks meanwhile that the supervisor has not been suspended."""
        while True:
            # The timeout loses nothing: a partial line stays in the reader.
            with suppress(TimeoutError):
                async with asyncio.timeout(STOPPED_CHECK_INTERVAL):
                    return await self._read(reader, expected)
            self.check_not_stopped()

    async def _read(self, reader: asyncio.StreamReader, expected: type[R]) -> R:
        try:
            reply = messages.reply_decoder.decode(await reader.readuntil(b"\n"))
        except (OSError, asyncio.IncompleteReadError) as error:
            raise NoSupervisor(f"the supervisor at {self.path} has gone") from error
        except (msgspec.DecodeError, UnicodeDecodeError, asyncio.LimitOverrunError) as error:
            raise NoSupervisor(f"what answers at {self.path} is no supervisor: {error}") from error
        if isinstance(reply, Refused):
            message = older.explain(reply, self._welcome) if self._welcome else reply.message
            raise RefusedError(reply.code, message)
        if isinstance(reply, Welcome):
            self._welcome = reply
        if not isinstance(reply, expected):
            raise NoSupervisor(f"the supervisor at {self.path} answered out of turn")
        return reply


async def _send_each(requests: asyncio.Queue[Request], writer: asyncio.StreamWriter) -> None:
    while True:
        writer.write(messages.encode(await requests.get()))
