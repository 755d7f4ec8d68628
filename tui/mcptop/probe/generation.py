"""Runs one server under a keeper, for a command that has no supervisor.

The keeper is a small process that parents the server, and ends all of its descendants when told to
stop. The server with those descendants is one generation.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import BinaryIO

from mcptop.config.model import ServerSpec
from mcptop.lifecycle.last_words import JUST_BEFORE
from mcptop.lifecycle.reasons import describe_exit, is_signal
from mcptop.process.containment.family import Family
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch
from mcptop.process.spawning.lifeline import Orders, ReportHandler, start_keeper
from mcptop.process.system.backend import is_portable
from mcptop.process.system.identity import identify_local, pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask

STDERR_LINES = 200
STDERR_LINE_BYTES = 8192
SURVIVOR_TIMEOUT = 2.0
"""After a wrapper script has failed, its child gets this many seconds to answer instead."""


class ProbeGeneration(ReportHandler):
    """Holds a running server's pipes, and what its keeper has reported about it."""

    def __init__(
        self, family: Family, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader
    ) -> None:
        self.stdin = stdin
        self.stdout = stdout
        self.stderr: deque[str] = deque(maxlen=STDERR_LINES)
        """These are the latest lines, as plain text with secrets masked."""
        self.failure: str | None = None
        """This is the reason why the server could not start, or how it ended by itself."""
        self.died_by_signal = False
        self.has_failed = asyncio.Event()
        self.stuck: list[int] = []
        """These are the pids that KILL did not end."""
        self._family = family
        self._spoke_at = self._exited_at = 0.0

    @property
    def has_exited_silently(self) -> bool:
        """True if the server has exited, and wrote nothing to stderr just before."""
        return self._exited_at - self._spoke_at > JUST_BEFORE

    def pids(self) -> list[int]:
        search = is_portable() or self._family.keeper is None
        members = self._family.members(Snapshot(), by_session=search, by_marker=search)
        return [pid_of(member) for member in members]

    async def follow_keeper(self, reports: asyncio.StreamReader) -> None:
        """Takes the keeper's reports until the generation is empty or is known to be stuck."""
        with suppress(ConnectionError):
            while not self.stuck and (line := await reports.readline()):
                self.take_report(*wire.decode(line))
        self.has_failed.set()

    def on_failed(self, reason: str) -> None:
        self.failure = reason

    def on_exited(self, code: int) -> None:
        if not self.has_failed.is_set():
            self.failure, self.died_by_signal = describe_exit(code), is_signal(code)
            self._exited_at = time.monotonic()
            if code:
                asyncio.get_running_loop().call_later(SURVIVOR_TIMEOUT, self.has_failed.set)

    def on_stuck(self, pids: list[int]) -> None:
        self.stuck = pids

    async def drain_stderr(self, stream: asyncio.StreamReader, secrets: Iterable[str]) -> None:
        mask, partial = Mask(secrets), b""
        while True:
            data = await stream.read(2**16)
            if data:
                self._spoke_at = time.monotonic()
            *lines, partial = (partial + (data or b"\n")).split(b"\n")
            partial = partial[:STDERR_LINE_BYTES]
            for line in filter(None, lines[-STDERR_LINES:]):
                self.stderr.append(mask(line[:STDERR_LINE_BYTES]))
            if not data:
                return


@asynccontextmanager
async def contained(spec: ServerSpec, secrets: Iterable[str]) -> AsyncIterator[ProbeGeneration]:
    """Starts the server, and ends it when the block is left.

    Even on cancellation, this waits until the keeper has proven that no process is left, or reports
    one as stuck.
    """
    async with AsyncExitStack() as stack:
        marker, policy, definition = os.urandom(8).hex(), spec.policy, spec.definition
        server_in, stdin = _pipe(stack)
        stdout, server_out = _pipe(stack)
        stderr, server_error = _pipe(stack)
        keeper, lifeline = start_keeper()
        stack.enter_context(lifeline)
        loop = asyncio.get_running_loop()
        writer, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
        stack.callback(writer.close)
        generation = ProbeGeneration(
            Family(identify_local(keeper.pid), marker.encode(), []),
            writer,
            await _reader(stdout, policy.max_message or 2**31, stack),
        )
        errors = await _reader(stderr, 2**16, stack)
        reports, to_keeper = await asyncio.open_unix_connection(sock=lifeline)
        stack.callback(to_keeper.close)
        orders = Orders(to_keeper.write)
        with server_in, server_out, server_error:
            stdio = [end.fileno() for end in (server_in, server_out, server_error)]
            orders.start(lifeline, stdio, marker, policy.stop_timeout, policy.spare)
        orders.launch(Launch.inheriting(definition.argv, definition.env, definition.cwd))
        draining = asyncio.create_task(generation.drain_stderr(errors, secrets))
        stack.callback(draining.cancel)
        following = asyncio.create_task(generation.follow_keeper(reports))
        try:
            yield generation
        finally:
            generation.has_failed.set()
            writer.close()
            if not following.done():
                orders.stop(policy.stop_timeout / 2, policy.stop_timeout)
            await asyncio.shield(following)
            if not generation.stuck:
                await asyncio.to_thread(keeper.wait)
            # A spared daemon may hold stderr open for ever.
            await asyncio.wait([draining], timeout=0.5)


def _pipe(stack: AsyncExitStack) -> tuple[BinaryIO, BinaryIO]:
    read, write = os.pipe()
    return stack.enter_context(open(read, "rb", 0)), stack.enter_context(open(write, "wb", 0))


async def _reader(pipe: BinaryIO, limit: int, stack: AsyncExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(limit)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    stack.callback(transport.close)
    return reader
