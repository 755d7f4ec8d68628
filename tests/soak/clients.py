"""What the soak's clients do: on raw wires, in pools, over HTTP and through the SDK."""

import asyncio

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import Implementation

from tests.soak.connection import Wire, draw_call, new_name, route_of
from tests.soak.stage import CONFIGURED, LOOPS, ORDINARY, POOLED, SHARED, WAITING
from tests.soak.web import Web
from tests.support.wire import LEGACY, MODERN

REVISIONS = [LEGACY, LEGACY, MODERN, MODERN, "2025-06-18"]
ROUNDS = [0, 1, 1, 2, 2, 3, 4, 8]
ON_THE_PORT = [server for server in ORDINARY if server in CONFIGURED]
POOLS = [("red", LEGACY), ("red", MODERN), ("blue", LEGACY)]
"""Each is a variant and a revision."""


class Clients:
    def __init__(self, stage, account, witness):
        self.stopping = False
        self.lasting = set()
        """The wires that stay for a whole half of the soak."""
        self.cuts = []
        self.waiting_call = None
        self._stage = stage
        self._account = account
        self._witness = witness

    def wire(self, server, host=None, variant=None):
        return Wire(self._stage, self._account, server, host, variant)

    def web(self, server, host=None):
        return Web(self._stage, self._account, server, host, cuts=self.cuts)

    async def run_wires(self, number):
        """One connection after another, each to a random server and with a random end."""
        dice = self._stage.random(f"wire {number}")
        while not self.stopping:
            await self._visit(self.wire(dice.choice(ORDINARY)), dice.choice(REVISIONS), dice)

    async def run_webs(self):
        dice = self._stage.random("web")
        while not self.stopping:
            await self._visit(self.web(dice.choice(ON_THE_PORT)), dice.choice(REVISIONS), dice)
            await asyncio.sleep(0.4)

    async def run_pool_wires(self):
        """They join the pools of the lasting ones, or are the first and last of their own."""
        dice = self._stage.random("pools")
        while not self.stopping:
            variant, revision = dice.choice(POOLS)
            await self._visit(self.wire(POOLED, "pool-host", variant), revision, dice)
            await asyncio.sleep(0.4)

    async def _visit(self, connection, revision, dice):
        async with connection:
            if await connection.open(revision):
                await self._use(connection, dice, dice.choice(ROUNDS))
                await self._leave(connection, dice)
            else:
                await connection.close()
                await asyncio.sleep(0.1)

    async def run_lasting_wire(self, server, revision):
        """A connection that has to heal from everything, as a host's does."""
        self.lasting.add(wire := self.wire(server))
        await self._stay(wire, revision)
        self.lasting.remove(wire)

    async def run_lasting_pool_wire(self, variant, revision):
        await self._stay(self.wire(POOLED, "pool-host", variant), revision)

    async def run_lasting_web(self, server, revision):
        await self._stay(self.web(server), revision)

    async def _stay(self, connection, revision):
        dice = self._stage.random(f"lasting {connection.server} {revision}")
        async with connection:
            while not self.stopping and not await connection.open(revision):
                await asyncio.sleep(0.2)
            while not self.stopping and not connection.has_ended:
                await self._use(connection, dice, 1)
                await asyncio.sleep(dice.choice([0.02, 0.1, 0.1, 0.3, 1.5]))

    async def run_waiting_wire(self):
        """Its server answers no call. So one that has reached it is in transit at no SIGKILL."""
        dice = self._stage.random("waiting")
        async with self.wire(WAITING) as wire:
            while not self.stopping and not await wire.open(LEGACY):
                await asyncio.sleep(0.2)
            while not self.stopping:
                call = self.waiting_call = wire.draw_call(dice, "never")
                answer = wire.call(call, may_be_lost=lambda c=call: not self._has_run(c))
                await asyncio.sleep(0.05)
                while not (self.stopping or answer.done()):
                    await asyncio.sleep(0.05)
                answer.cancel()

    def _has_run(self, call):
        return self._witness.has_run(call.nonce)

    async def run_loop_wires(self):
        """A host that reconnects whenever its server has crashed."""
        while not self.stopping:
            async with self.wire(LOOPS[1]) as wire:
                await wire.open(LEGACY)
                await asyncio.sleep(0.7)

    async def _use(self, connection, dice, rounds):
        for _ in range(rounds):
            calls = [connection.draw_call(dice) for _ in range(dice.choice([1, 1, 2, 5]))]
            await asyncio.gather(*map(connection.call, calls))
            if dice.random() < 0.01 and connection.server not in SHARED:
                await asyncio.sleep(1.5)

    async def _leave(self, connection, dice):
        if dice.random() < 0.7:
            await connection.close()
            return
        self._stage.counts["client kills"] += 1
        call = connection.call(connection.draw_call(dice))
        await asyncio.sleep(dice.random() * 0.01)
        call.cancel()
        await connection.die(dice)

    async def run_sdk(self):
        dice = self._stage.random("sdk")
        while not self.stopping:
            server, mode = dice.choice(ORDINARY), dice.choice(["legacy", "auto"])
            await self._stage.may_launch.wait()
            await self._sdk_connection(server, mode, dice)
            await asyncio.sleep(0.2)

    async def _sdk_connection(self, server, mode, dice):
        stage, account = self._stage, self._account
        (command, *args), env = stage.shim(server)
        name, cwd = new_name(), stage.sandbox.path
        parameters = StdioServerParameters(command=command, args=args, env=env, cwd=cwd)
        info, what = Implementation(name=name, version="1"), f"the SDK's {name} of {server}"
        opened, done = asyncio.get_running_loop().create_future(), anyio.CancelScope()

        async def connect():
            with open(stage.host_log, "a") as log, done:
                transport = stdio_client(parameters, errlog=log)
                try:
                    async with Client(transport, mode=mode, client_info=info, cache=None) as client:
                        if not opened.done():
                            opened.set_result(client)
                        await anyio.sleep_forever()
                except* MCPError as errors:
                    while isinstance(errors, ExceptionGroup):
                        errors = errors.exceptions[0]
                    account.check_error(what, errors.code, errors.message)
                    if not opened.done():
                        opened.set_result(None)

        connection = asyncio.create_task(connect())
        try:
            client = await account.expect(opened, f"the handshake of {what}", name)
            for _ in range(dice.randrange(1, 12) if client else 0):
                await self._sdk_call(client, draw_call(dice, server, name), what, name)
                await asyncio.sleep(0.05)
        finally:
            done.cancel()
            await connection

    async def _sdk_call(self, client, call, what, name):
        account = self._account
        account.note_sent(call, route_of(call.server))
        try:
            result = await account.expect(client.call_tool(call.tool, call.arguments), what, name)
        except MCPError as error:
            # Not noted for the call: the SDK goes on to list the tools, and it may be that one's.
            account.check_error(what, error.code, error.message)
            account.state.read_error(call, error.code, error.message)
        else:
            if result is not None:
                account.check_result(call, result.content[0].text)
                self._stage.counts["SDK results"] += 1
