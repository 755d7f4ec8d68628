"""Answers the requests of one app or command on the control socket."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from mcptop import __version__
from mcptop.control import messages
from mcptop.control.messages import Refusal, Refused, Reply
from mcptop.control.status import LogLine
from mcptop.gateway.session.interfaces import UnknownServer
from mcptop.pipes.streams import Writer
from mcptop.redaction import masked, plain_text
from mcptop.supervisor.control import commands, history_queries, processes, removed
from mcptop.supervisor.control.calls import describe_calls
from mcptop.supervisor.control.connection import ControlConnection, LineTooLong
from mcptop.supervisor.control.definitions import describe_definition
from mcptop.supervisor.control.status import describe_with_jobs
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.state.store import Table
from mcptop.supervisor.supervisor import Supervisor

MAX_STATUS_AGE = 0.05
"""The measurements in an answer to `status` are at most this many seconds old."""
MIN_INTERVAL, MAX_INTERVAL = 0.1, 3600.0
LOG_POLL = 0.1
MERGED_LINES, LEAST_SHARE = 2000, 20
"""One answer to `all-logs` has about this many lines, but each server gets its least share."""
MAX_REQUEST = 2**17
"""A request is decoded in one piece, so its size in bytes bounds how long that holds up calls."""


def malformed(why: str) -> Refused:
    """Returns the refusal of a bad line. `why` may quote the line, so it is masked and cut."""
    message = f"{messages.UNDECODABLE}: {masked(why[:3000])[:300]}"
    return Refused(code=Refusal.MALFORMED, message=message)


async def _all_logs(
    supervisor: Supervisor, after: dict[str, int]
) -> dict[str, tuple[LogLine, ...]]:
    """Returns each server's new log lines. Masking takes time, so the servers share a limit."""
    rings = {name: server.saved.stderr for name, server in supervisor.registry.servers.items()}
    news = {name: ring for name, ring in rings.items() if ring.last_seq != after.get(name, 0)}
    # The log of a server that is only in the store does not change, so it is sent once.
    stored = set(supervisor.store.keys(Table.HISTORY)) - rings.keys() - after.keys()
    share = max(MERGED_LINES // max(len(news) + len(stored), 1), LEAST_SHARE)
    lines = {}
    for name in sorted(stored):
        if log := tuple(supervisor.registry.log_lines(name, 0))[-share:]:
            lines[name] = log
        await asyncio.sleep(0)
    for name, ring in news.items():
        lines[name] = await paced(ring.news_since(after.get(name, 0), share))
        await asyncio.sleep(0)
    return lines


class Conversation:
    """Serves one connection from the app or a command, one request after another."""

    def __init__(self, supervisor: Supervisor, connection: ControlConnection) -> None:
        self._supervisor = supervisor
        self._journal = supervisor.journal
        self._connection = connection
        self._read_only = False

    async def serve(self, line: bytes | None) -> None:
        """Answers `line` and then each further line, until the connection or the supervisor
        ends.
        """
        while line is not None:
            try:
                if len(line) > MAX_REQUEST:
                    raise msgspec.DecodeError(f"a request is longer than {MAX_REQUEST} bytes")
                reply = await self._answer(messages.request_decoder.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                reply = malformed(str(error))
            except UnknownServer as error:
                reply = Refused(code=Refusal.UNKNOWN, message=plain_text(str(error))[:1000])
            if reply is None:
                return
            await self._connection.send(reply)
            if self._supervisor.stopped.is_set():
                return
            # Many requests may have come in one read, so other tasks get a turn between them.
            await asyncio.sleep(0)
            line = await self._connection.read_line()

    async def _answer(self, request: messages.Request) -> Reply | None:
        """Returns the reply, or None once a streaming request has used up the connection."""
        supervisor = self._supervisor
        if isinstance(request, messages.Command) and self._read_only:
            message = "this connection is read-only: attach without --read-only to change anything"
            return Refused(code=Refusal.READ_ONLY, message=message)
        match request:
            case messages.Hello():
                self._read_only |= request.read_only
                return messages.Welcome(
                    release=__version__,
                    pid=os.getpid(),
                    config=supervisor.file.path,
                    on_demand=supervisor.on_demand,
                )
            case messages.GetStatus():
                await removed.forget_removed(supervisor.registry)
                return messages.Update(status=await describe_with_jobs(supervisor, MAX_STATUS_AGE))
            case messages.GetCalls():
                supervisor.registry.check_known(request.server)
                server = supervisor.registry.servers.get(request.server)
                return messages.Calls(calls=await describe_calls(server) if server else ())
            case messages.GetDefinition():
                server = supervisor.registry.servers.get(request.server)
                return await describe_definition(server, request.tool)
            case messages.GetEvents():
                # The journal also names unsupervised servers, which the registry does not know.
                if request.server is not None and not self._journal.since(0, request.server):
                    supervisor.registry.check_known(request.server)
                if not request.follow:
                    return messages.Events(events=self._journal.since(0, request.server))
                await self._stream(self._follow_events(request.server))
            case messages.GetLogs():
                supervisor.registry.check_known(request.server)
                if not request.follow:
                    lines = supervisor.registry.log_lines(request.server, request.after)
                    return messages.Logs(lines=await paced(lines))
                await self._stream(self._follow_logs(request))
            case messages.SaveHistory():
                with isolated():
                    await supervisor.recorder.save()
                return messages.Done(message=supervisor.recorder.notice)
            case messages.GetAllLogs():
                return messages.AllLogs(lines=await _all_logs(supervisor, request.after))
            case _ if isinstance(request, history_queries.Question):
                return await history_queries.answer(supervisor, request)
            case _ if isinstance(request, processes.Question):
                return await processes.answer(supervisor, request)
            case messages.Watch():
                await self._stream(self._stream_status(request))
            case messages.Hold():
                await self._stream(self._hold())
            case messages.WatchMachine() | messages.Reap():
                return await self._hand_to_census(request)
            case messages.Command():
                return await commands.perform(supervisor, request)
        return None

    async def _stream(
        self, replies: Coroutine[Any, Any, object], forward: Writer | None = None
    ) -> None:
        """Runs a coroutine that sends replies, until it ends, the caller goes or the supervisor
        stops. Any further lines from the caller are written to `forward`.
        """

        async def send() -> None:
            with suppress(OSError):
                await replies

        start = self._supervisor.tasks.start
        tasks = [
            start(send()),
            start(self._forward(forward) if forward else self._connection.wait_for_eof()),
            start(self._until_stopped()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            replies.close()

    async def _forward(self, writer: Writer) -> None:
        with suppress(LineTooLong):
            while line := await self._connection.read_line():
                # Only a flood fills the pipe, and none of that is worth keeping.
                if not writer.backlog:
                    writer.write(line)

    async def _until_stopped(self) -> None:
        await self._supervisor.stopped.wait()

    async def _hold(self) -> None:
        self._supervisor.add_user(self, is_app=True)
        try:
            await self._connection.send(messages.Done(message="held"))
            await self._until_stopped()
        finally:
            self._supervisor.remove_user(self)

    async def _stream_status(self, request: messages.Watch) -> None:
        """Sends the status at each interval and after each change.

        Unless the connection is read-only, opening the app also starts the configured servers.
        """
        supervisor, journal = self._supervisor, self._journal
        interval = min(max(request.interval, MIN_INTERVAL), MAX_INTERVAL)
        supervisor.add_user(self, is_app=True)
        try:
            if not self._read_only and supervisor.ending is None:
                supervisor.registry.start_configured()
            seq, next_check = 0, 0.0
            while True:
                if time.monotonic() >= next_check:
                    next_check = time.monotonic() + removed.CHECK_INTERVAL
                    await removed.forget_removed(supervisor.registry)
                # The count is read first, so that a change during the description is not missed.
                changes = journal.changes
                status = await describe_with_jobs(supervisor, 0.9 * interval)
                events, seq = journal.since(seq), journal.last_seq
                await self._connection.send(messages.Update(status=status, events=events))
                # The pause grows with the status, so that rapid changes cannot flood the caller.
                rest = MIN_INTERVAL + 0.002 * sum(len(s.generations) for s in status.servers)
                rested = time.monotonic() + rest
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await journal.change_after(changes)
                        await asyncio.sleep(rested - time.monotonic())
        finally:
            supervisor.remove_user(self)

    async def _follow_events(self, server: str | None) -> None:
        events, seq = self._journal.since(0, server), self._journal.last_seq
        while True:
            await self._connection.send(messages.Events(events=events))
            events = ()
            while not events:
                await self._journal.event_after(seq)
                events, seq = self._journal.since(seq, server), self._journal.last_seq

    async def _follow_logs(self, request: messages.GetLogs) -> None:
        # The server is looked up each time, because a reload may remove it and bring it back.
        registry, name = self._supervisor.registry, request.server
        lines, seq = await paced(registry.log_lines(name, request.after)), request.after
        while True:
            await self._connection.send(messages.Logs(lines=lines))
            if lines:
                seq = lines[-1].seq
            lines = ()
            while not lines:
                await asyncio.sleep(LOG_POLL)
                if (server := registry.servers.get(name)) and server.saved.stderr.last_seq != seq:
                    lines = await paced(server.saved.stderr.news_since(seq))

    async def _hand_to_census(self, request: messages.WatchMachine | messages.Reap) -> Reply | None:
        """Starts a census worker that writes its replies straight to the caller's socket.

        A scan takes long enough to delay a tool call, so it runs in another process. The worker
        exits when its stdin closes.
        """
        try:
            worker = self._supervisor.children.spawn(
                [sys.executable, "-P", "-m", "mcptop.census.worker"],
                stdin=subprocess.PIPE,
                stdout=self._connection.socket.fileno(),
                bufsize=0,
            )
        except OSError as error:
            return Refused(code=Refusal.FAILED, message=f"cannot start a scan: {error.strerror}")
        assert worker.process.stdin is not None
        lifeline = Writer(os.dup(worker.process.stdin.fileno()))
        worker.process.stdin.close()
        try:
            lifeline.write(messages.encode(request))
            is_watch = isinstance(request, messages.WatchMachine)
            await self._stream(worker.exited.wait(), lifeline if is_watch else None)
        finally:
            lifeline.close()
        return None
