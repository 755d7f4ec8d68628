"""One soak, in two halves.

In the storm the supervisor is killed again and again. In the calm everything else still is, but
one supervisor lives through it all, so that its fds and its memory can be seen to stay level.
With an upgrade, the storm begins on the release.
"""

import asyncio
import itertools
import math
import statistics
import time
from contextlib import asynccontextmanager, suppress

import msgspec

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.redaction import MASK
from tests.soak.account import Account
from tests.soak.chaos import Chaos
from tests.soak.clients import POOLS, Clients
from tests.soak.journal import Journal
from tests.soak.lists import Lists
from tests.soak.past import Past
from tests.soak.stage import (
    CHURNED,
    CONFIGURED,
    EXTRA,
    LISTED,
    LOOPS,
    ORDINARY,
    PATIENCE,
    POOLED,
    Stage,
)
from tests.soak.state import ROUTES
from tests.soak.upgrade import Upgrade
from tests.soak.web import check_cuts
from tests.soak.witness import OUTLIVES, Witness
from tests.support import leftovers
from tests.support.wire import LEGACY, MODERN

LEVEL = "fds and memory follow what is alive"
LASTING = {"shared-a": LEGACY, "shared-b": MODERN, "private-a": MODERN, "wrapped-a": LEGACY}
LASTING_ON_HTTP = {"private-b": LEGACY, "shared-a": MODERN}
EVERY_RUN = (
    "HTTP session results",
    "HTTP stateless results",
    "lists from the catalog",
    "list changes",
    "shared pools",
    "jobs survived",
    *(f"told through {route}" for route in ROUTES),
)
"""The calm goes on until each of these has been counted, however slow the machine is."""
SEARCHED = (*ORDINARY, *CHURNED, *LOOPS, *LISTED, POOLED, EXTRA)
LONGEST_ON_RELEASE = PATIENCE / 4
"""The call that is never answered waits twice this long for its supervisor to end."""
WARM_UP = 2000
"""Generations in which the bounded rings of events, lines and calls fill, and the heap settles."""
MEASURED = 1000
MAX_GROWTH = 200
"""Bytes a generation. One small object kept for each would be more."""


class Soak:
    def __init__(self, sandbox, seed, *, wires=6, churned=CHURNED, launches_in_gaps=True):
        """`wires` raw clients come and go at once, and the `churned` servers add volume.

        Without `launches_in_gaps`, no client is launched between two supervisors. On a starved
        machine that gap can outlast a new shim's patience, and it then rightly goes without one.
        """
        self._wires = wires
        self._churned = churned
        self.stage = stage = Stage(sandbox, seed)
        self.account = Account(stage)
        self.witness = Witness(stage)
        self.clients = Clients(stage, self.account, self.witness)
        self.journal = Journal(stage)
        self.chaos = Chaos(stage, self.account, self.witness, launches_in_gaps=launches_in_gaps)
        self.upgrade = Upgrade(stage, self.clients, self.chaos)
        self._lists = [Lists(stage, self.clients, self.chaos, server) for server in LISTED]
        self._past = Past(stage, self.account, self.witness)
        self._calm_since = math.inf
        self.fds = None
        """The calm's supervisor at rest, before and after."""
        self.memory = []
        """Generations into the calm, each with the supervisor's resident bytes."""

    async def run(self, seconds, kills):
        """The storm goes on past its half of the time until it has had that many `kills`."""
        stage = self.stage
        stage.write_config()
        await stage.serve()
        async with asyncio.TaskGroup() as group:
            watching = (self.journal.follow(), self._watch(), stage.reap())
            watchers = [group.create_task(work) for work in watching]
            try:
                await self._storm(seconds / 2, kills)
                await self._calm(seconds / 2)
                await self.chaos.command(messages.Shutdown())
            except* TimeoutError as errors:
                stage.violate("it keeps working", str(errors.exceptions[0]))
            for watcher in watchers:
                watcher.cancel()
        await self._check_at_the_end()

    @asynccontextmanager
    async def _load(self, *more):
        clients, chaos = self.clients, self.chaos
        clients.stopping = chaos.stopping = False
        lasting = [*LASTING.items(), *itertools.product(self._churned, (LEGACY, MODERN))]
        async with asyncio.TaskGroup() as group:
            for work in (
                *(clients.run_wires(number) for number in range(self._wires)),
                *(clients.run_lasting_wire(*route) for route in lasting),
                *(clients.run_lasting_web(*route) for route in LASTING_ON_HTTP.items()),
                *(clients.run_lasting_pool_wire(*pool) for pool in POOLS[:2]),
                *(lists.run() for lists in self._lists),
                *more,
                clients.run_webs(),
                clients.run_pool_wires(),
                clients.run_loop_wires(),
                clients.run_sdk(),
                chaos.reset_loops(),
            ):
                group.create_task(work)
            troubles = [group.create_task(chaos.trouble_servers(number)) for number in range(2)]
            troubles += [group.create_task(chaos.churn(server)) for server in self._churned]
            yield
            # The clients last: a supervisor that was started on demand leaves with them.
            chaos.stopping = True
            await asyncio.wait(troubles)
            await chaos.take_over()
            clients.stopping = True

    async def _storm(self, seconds, kills):
        dice, end = self.stage.random("storm"), time.monotonic() + seconds
        async with self._load(self.clients.run_waiting_wire()):
            if not self.upgrade.skipped:
                await self.upgrade.run(min(seconds / 10, LONGEST_ON_RELEASE))
            while time.monotonic() < end or self.stage.counts["supervisor kills"] < kills:
                await asyncio.sleep(dice.uniform(0, min(4, seconds)))
                await self.chaos.end_supervisor(dice, sigkill=dice.random() < 0.9)
            await self.stage.until("an open circuit to outlast a kill", self._try_open_circuit)
            await self.stage.until("a call to be answered after a kill", self._try_open_call)

    async def _try_open_call(self):
        counts, call = self.stage.counts, self.clients.waiting_call
        if not counts["interrupted"] and call and self.witness.has_run(call.nonce):
            self.clients.waiting_call = None
            await self.chaos.end_supervisor(self.stage.random("open call"), sigkill=True)
        return counts["interrupted"]

    async def _try_open_circuit(self):
        if not self.stage.counts["open circuits kept"] and await self.chaos.open_loops():
            await self.chaos.end_supervisor(self.stage.random("circuit"), sigkill=True)
        return self.stage.counts["open circuits kept"]

    async def _calm(self, seconds):
        stage, end = self.stage, time.monotonic() + seconds
        supervisor = await stage.supervisor()
        async with self._at_rest():
            await self._past.note_calm()
            baseline = await self._fewest_fds(supervisor)
            self._calm_since = time.time()
        first = stage.counts["generations"]
        async with self._load():
            while time.monotonic() < end + (0 if self._has_seen_all() else PATIENCE):
                await asyncio.sleep(0.5)
                generations = stage.counts["generations"] - first
                self.memory.append((generations, supervisor.memory_info().rss))
        stage.counts["calm generations"] = stage.counts["generations"] - first
        async with self._at_rest():
            deadline = time.monotonic() + PATIENCE / 4
            while (fds := await self._fewest_fds(supervisor)) > baseline:
                if time.monotonic() > deadline:
                    stage.violate(LEVEL, f"{baseline} fds became {fds}")
                    break
            self.fds = baseline, fds
        if (growth := self.growth()) is not None and growth > MAX_GROWTH:
            stage.violate(LEVEL, f"memory grows by {growth:.0f} bytes a generation")

    def _has_seen_all(self):
        return all(self.stage.counts[kind] for kind in EVERY_RUN)

    @asynccontextmanager
    async def _at_rest(self):
        """With no client, no guard and the shared servers pinned, only the supervisor may stay."""
        servers = [*CONFIGURED, LOOPS[0], LISTED[1]]
        self.stage.has_extra = self.stage.is_guarded = False
        self.stage.write_config()
        await self.chaos.command(messages.Reload())
        # A crash that meets a pin is not counted, and the loop would seem to go on for too long.
        await self.stage.until(f"{LOOPS[0]} to trip", self._has_loop_tripped)
        for server in servers:
            await self.chaos.command(messages.Pin(server=server))
        await self._expect_processes([await self.stage.supervisor()])
        yield
        self.stage.is_guarded = True
        self.stage.write_config()
        for server in servers:
            await self.chaos.unpin(server)

    async def _has_loop_tripped(self):
        return LOOPS[0] in await self.chaos.open_loops()

    async def _expect_processes(self, expected):
        def others():
            known = {*expected, *self.stage.bystanders.roles}
            return [p for p in self.stage.sandbox.descendants() if p not in known]

        deadline = time.monotonic() + PATIENCE / 2
        while (left := others() or others()) and time.monotonic() < deadline:
            self._check_jobs()
            await asyncio.sleep(0.05)
        for process in left:
            self.stage.violate(OUTLIVES, leftovers.describe(process))
        return len(left)

    def _check_jobs(self):
        self.witness.read()
        self.witness.jobs.check(self.witness.alive, self.account.succeeded)

    async def _fewest_fds(self, supervisor):
        """Of several looks, since the soak's own requests come and go."""
        counts = []
        for _ in range(20):
            counts.append(supervisor.num_fds())
            await asyncio.sleep(0.02)
        return min(counts)

    def warm_memory(self):
        """The samples after the warm-up, or none if they span too few generations to judge."""
        warm = [sample for sample in self.memory if sample[0] >= WARM_UP]
        return warm if warm and warm[-1][0] >= WARM_UP + MEASURED else []

    def growth(self):
        warm = self.warm_memory()
        return statistics.linear_regression(*zip(*warm, strict=True)).slope if warm else None

    async def _watch(self):
        dice = self.stage.random("watch")
        while True:
            with suppress(NoSupervisor, RefusedError):
                status = await self.stage.status()
                self.witness.check_ended(status)
                self.stage.check_for_secrets("the status", msgspec.json.encode(status))
                if dice.random() < 0.2:
                    await self._search_outputs(dice.choice(SEARCHED))
            self._check_jobs()
            await asyncio.sleep(0.5)

    async def _search_outputs(self, server):
        self._search_files(self.stage.sandbox.state.rglob("*"))
        logs = await self.stage.control.ask(messages.GetLogs(server=server), messages.Logs)
        calls = await self.stage.control.ask(messages.GetCalls(server=server), messages.Calls)
        self.stage.check_for_secrets(f"the logs of {server}", msgspec.json.encode([logs, calls]))
        self.stage.counts["masked lines"] += sum(MASK in line.text for line in logs.lines)

    def _search_files(self, paths):
        for path in paths:
            with suppress(FileNotFoundError):
                if path.is_file():
                    self.stage.check_for_secrets(path.name, path.read_bytes())

    async def _check_at_the_end(self):
        stage = self.stage
        stage.counts["processes left"] = await self._expect_processes([])
        stage.check_bystanders()
        self._search_files([*stage.sandbox.state.rglob("*"), stage.serve_log])
        self.witness.check_at_the_end(self.account.succeeded)
        self.account.state.check_at_the_end(self.witness.calls)
        check_cuts(stage, self.clients.cuts, self.witness)
        self.journal.check_at_the_end(self.witness.starts)
        events = [event for _, event in sorted(self.journal.events.items())]
        await self._past.check_at_the_end([e for e in events if e.time >= self._calm_since])
        for log in (stage.serve_log, stage.host_log):
            if (at := (text := log.read_text(errors="replace")).find("Traceback")) >= 0:
                stage.violate("no internal error", f"{log.name}: {text[at : at + 1500]}")
        stage.sandbox.end_descendants()
