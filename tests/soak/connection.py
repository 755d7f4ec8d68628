"""A client's connection in either era, and its raw form on stdio."""

import asyncio
import itertools
import json
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

from tests.http.web import META, message
from tests.soak.account import ONE_ANSWER
from tests.soak.stage import PATIENCE, POOLED
from tests.support.wire import MODERN

TOOLS = {"echo": 300, "slow": 12, "helper": 30, "stray": 2, "crash": 3, "answer-and-crash": 3}
TOOLS |= {"launch": 5}
TRAITS = {"plain": 10, "daemon": 10, "holds-stdio": 1, "ignores-term": 2}
HANG_CHANCE = 0.002

_numbers = itertools.count(1)


class Call(NamedTuple):
    server: str
    tool: str
    nonce: str
    trait: str

    @property
    def connection(self):
        return self.nonce.partition("/")[0]

    @property
    def arguments(self):
        return {"nonce": self.nonce, "trait": self.trait}


def new_name():
    return f"client{next(_numbers)}"


def draw_call(dice, server, connection, tool=None):
    tool = tool or ("hang" if dice.random() < HANG_CHANCE else _draw(dice, TOOLS))
    return Call(server, tool, f"{connection}/{next(_numbers)}", _draw(dice, TRAITS))


def route_of(server):
    """Returns how a client on stdio reaches that server."""
    return "a pool" if server == POOLED else "run" if "wrapped" in server else "connect"


def _draw(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


class Connection:
    """A subclass has `_ask`, which gives a task for the answer or None, and `_tell`."""

    has_ended = hears_of_changes = False
    route = None
    """The way to the server, as `state.ROUTES` names it. None if the client has no session."""

    def __init__(self, stage, account, server, host=None, variant=None):
        """Connections of one `host` and `variant` share a pool, or an entry of the catalog."""
        self.server = server
        self.name = new_name()
        self.host = host or self.name
        self.variant = variant
        self.revision = None
        self.results = 0
        self._stage = stage
        self._account = account
        self._meta = None
        self._ids = itertools.count(1)

    async def open(self, revision):
        self.revision, info = revision, {"name": self.host, "version": self.name}
        if revision == MODERN:
            meta = {"protocolVersion": MODERN, "clientCapabilities": {}, "clientInfo": info}
            self._meta = {META + key: value for key, value in meta.items()}
            return "result" in (await self.request("server/discover", {}) or {})
        params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": info}
        if "result" not in (await self.request("initialize", params) or {}):
            return False
        await self._tell(message("notifications/initialized"))
        return True

    def draw_call(self, dice, tool=None):
        return draw_call(dice, self.server, self.name, tool)

    def call(self, call, **options):
        self._account.note_sent(call, self.route)
        arguments = call.arguments | {"variant": self.variant or "-"}
        params = {"name": call.tool, "arguments": arguments}
        return self.request("tools/call", params, call, **options)

    def request(self, method, params, call=None, **options):
        params = params | ({"_meta": self._meta} if self._meta else {})
        return self._ask(message(method, params, next(self._ids)), call, **options)

    def _check(self, answer, call):
        if error := answer.get("error"):
            self._account.check_error(self, error["code"], error["message"], call)
        elif call is not None:
            self.results += 1
            self._account.check_result(call, answer["result"]["content"][0]["text"])


class Wire(Connection):
    """Through a shim. Every answer is matched to a request that lacks one."""

    async def __aenter__(self):
        await self._stage.may_launch.wait()
        self.is_leaving = False
        self.list_changes = 0
        self._unanswered = {}
        argv, env = self._stage.shim(self.server, self.variant)
        ours, theirs = socket.socketpair()
        with theirs, open(self._stage.host_log, "ab") as log:
            stdio = {"stdin": theirs, "stdout": theirs, "stderr": log}
            self.process = subprocess.Popen(
                argv, env=env, cwd=self._stage.sandbox.path, start_new_session=True, **stdio
            )
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        self._reading = asyncio.create_task(self._read(reader))
        self._stage.counts["connections"] += 1
        return self

    async def __aexit__(self, *_):
        self._reading.cancel()
        self._writer.close()
        self.process.poll()

    def __str__(self):
        return f"{self.name} of {self.server} (shim {self.process.pid})"

    @property
    def route(self):
        return route_of(self.server)

    @property
    def has_ended(self):
        return self._reading.done()

    @property
    def hears_of_changes(self):
        """A modern client would have to listen."""
        return self.revision != MODERN

    async def close(self):
        self.is_leaving = True
        with suppress(OSError):
            self._writer.write_eof()
        await self._wait_for_eof()

    async def die(self, dice):
        self.is_leaving = True
        # A host that dies closes its pipes. One that gives up on a server signals the shim alone.
        if (end := dice.choice([None, self.process.kill, self.process.terminate])) is not None:
            end()
            await self._wait_for_eof()

    async def _wait_for_eof(self):
        await asyncio.wait([self._reading], timeout=PATIENCE)
        if not self.has_ended:
            self._stage.violate("a connection ends with its client", f"{self} stays open")

    def _ask(self, request, call, **options):
        pending = asyncio.get_running_loop().create_future()
        self._unanswered[request["id"]] = pending, call
        self._write(request)
        what = f"{request['method']} {request['id']} from {self}"
        return self._account.expect(pending, what, self.name, **options)

    async def _tell(self, notification):
        self._write(notification)

    def _write(self, fields):
        self._writer.write(json.dumps(fields).encode() + b"\n")

    async def _read(self, reader):
        with suppress(ConnectionError):
            while line := await reader.readline():
                try:
                    self._on_message(json.loads(line))
                except (ValueError, LookupError):
                    self._stage.violate(ONE_ANSWER, f"{self} did not ask for {line!r}")
        if not self.is_leaving:
            self._stage.violate(ONE_ANSWER, f"{self} was hung up on")

    def _on_message(self, fields):
        if "method" in fields:
            self.list_changes += fields["method"] == "notifications/tools/list_changed"
            return
        pending, call = self._unanswered.pop(fields["id"])
        self._check(fields, call)
        if not pending.done():
            pending.set_result(fields)
