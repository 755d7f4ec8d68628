"""A server whose list changes between connections, and the check that no client gets a wrong one.

A list has to be what a start would give for that client, revision, variable and file. Only a change
that mcptop cannot see may be missed, and only until a call or `restart`.
"""

import asyncio
import time

from mcptop.control import messages
from tests.support.wire import LEGACY, MODERN

RIGHT_LIST = "no client gets a wrong list"
OPENINGS = {"host": ("ann", "bob"), "revision": (LEGACY, MODERN), "variant": ("red", "blue")}


class Lists:
    def __init__(self, stage, clients, chaos, server):
        self._stage = stage
        self._clients = clients
        self._chaos = chaos
        self._server = server
        self._dice = stage.random(server)
        self._opening = {key: values[0] for key, values in OPENINGS.items()}
        self._file = self._unseen = 0
        self._oldest_unseen = 0
        """The earliest edition of the unseen file that the catalog may still have."""
        (stage.folder / server).write_text("0")
        (stage.folder / f"{server}.unseen").write_text("0")

    async def run(self):
        dice = self._dice
        while not self._clients.stopping:
            # The second connection after a change is the first that the catalog can answer.
            for _ in range(dice.choice([2, 2, 3])):
                if not self._clients.stopping:
                    await self._visit()
                    await asyncio.sleep(0.2)
            await dice.choice([self._change_opening] * 2 + [self._change_files] * 3)()

    async def _change_opening(self):
        key = self._dice.choice(list(OPENINGS))
        [self._opening[key]] = set(OPENINGS[key]) - {self._opening[key]}
        self._stage.counts["list changes"] += 1

    async def _change_files(self):
        stage = self._stage

        async def is_over():
            servers = (await stage.status()).servers
            return not any(server.name == self._server and server.instances for server in servers)

        # A file that changes while its server starts or stops is taken for the server's own.
        while not self._clients.stopping and not await stage.ask_if(is_over):
            await asyncio.sleep(0.2)
        if self._clients.stopping:
            return
        stage.counts["list changes"] += 1
        if self._dice.random() < 0.4:
            self._file += 1
            self._oldest_unseen = self._unseen
            self._write(self._server, self._file)
            return
        self._unseen += 1
        self._write(f"{self._server}.unseen", self._unseen)
        restart = messages.Restart(server=self._server)
        if self._dice.random() < 0.4 and await self._chaos.command(restart):
            self._oldest_unseen = self._unseen

    def _write(self, name, edition):
        (draft := self._stage.folder / f"{name}.draft").write_text(str(edition))
        draft.replace(self._stage.folder / name)

    def _connect(self):
        host = self._opening["host"]
        if "wrapped" in self._server:
            return self._clients.wire(self._server, host, self._opening["variant"])
        return self._dice.choice([self._clients.wire, self._clients.web])(self._server, host)

    async def _visit(self):
        async with self._connect() as connection:
            if await connection.open(self._opening["revision"]):
                await self._use(connection)
            await connection.close()

    async def _use(self, connection):
        stage, began = self._stage, time.time()
        first = await self._list(connection, self._oldest_unseen)
        if first is None or (first == self._unseen and self._dice.random() < 0.7):
            return
        supervisor = await stage.ask_if(stage.control.hello)
        answer = await connection.call(connection.draw_call(self._dice, "echo"))
        # A supervisor that is killed just then has not yet stored what the start taught it.
        if "result" not in (answer or {}) or not await self._is_still(supervisor):
            return
        if await self._list(connection, self._unseen) is None or first == self._unseen:
            return
        stage.counts["lists corrected"] += 1
        if connection.hears_of_changes and not connection.list_changes:
            stage.violate(RIGHT_LIST, f"{connection} was not told of a change at {began:.3f}")

    async def _is_still(self, supervisor):
        now = await self._stage.ask_if(self._stage.control.hello)
        return supervisor and now and now.pid == supervisor.pid

    async def _list(self, connection, oldest_unseen):
        """The edition of the unseen file that it shows, or None if there was no list."""
        if not (result := (await connection.request("tools/list", {}) or {}).get("result")):
            return None
        self._stage.counts["lists"] += 1
        self._stage.counts["lists from the catalog"] += result["_meta"]["for"] != connection.name
        given, _, unseen = result["tools"][0]["description"].rpartition(" ")
        due = f"{connection.variant or '-'} {connection.host} {connection.revision} {self._file}"
        if given != due or not oldest_unseen <= int(unseen) <= self._unseen:
            evidence = f"'{given} {unseen}' for '{due} {self._unseen}' at {time.time():.3f}"
            self._stage.violate(RIGHT_LIST, f"{connection} got {evidence}")
        return int(unseen)
