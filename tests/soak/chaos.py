"""What befalls the servers, the keepers and the supervisor, at random."""

import asyncio
import math
import os
import signal
import time
from contextlib import nullcontext, suppress
from functools import partial

import psutil

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.control.status import BreakerState
from tests.soak.stage import (
    CONFIGURED,
    LOOPS,
    ORDINARY,
    PATIENCE,
    POOLED,
    UNSEEN,
    WAITING,
)

PACE = 9
"""Generations a second."""
TROUBLED = (*ORDINARY, POOLED)
SPARED = (*LOOPS, WAITING)
"""Their keepers are not killed."""


class Chaos:
    def __init__(self, stage, account, witness, *, launches_in_gaps):
        self.stopping = False
        self._stage = stage
        self._account = account
        self._witness = witness
        self._loop_turn = asyncio.Lock()
        self._gap = nullcontext if launches_in_gaps else stage.without_launches

    async def command(self, command):
        """Whether it took effect. A refusal is an answer too; silence is not."""
        try:
            async with asyncio.timeout(PATIENCE):
                text = (await self._stage.control.ask(command, messages.Done)).message
        except RefusedError as refusal:
            self._stage.check_for_secrets("a refusal", str(refusal).encode())
            return False
        except NoSupervisor:
            return False
        except TimeoutError:
            self._stage.violate("a command returns", f"{command} did not")
            return False
        self._stage.check_for_secrets("a command's answer", text.encode())
        self._stage.counts[type(command).__name__] += 1
        return True

    async def trouble_servers(self, number):
        dice = self._stage.random(f"trouble {number}")
        troubles = {self._kill: 6, self._restart: 5, self._kill_keeper: 3, self._reset: 3}
        troubles |= {self._reload: 2, self._pin: 1}
        while not self.stopping:
            await dice.choices(list(troubles), list(troubles.values()))[0](dice)
            await asyncio.sleep(dice.random() * 0.6)

    async def churn(self, server):
        """Restart it whenever the soak is behind its pace."""
        counts, began = self._stage.counts, time.monotonic()
        first = counts["generations"]
        while not self.stopping:
            if counts["generations"] - first < PACE * (time.monotonic() - began):
                await self.command(messages.Restart(server=server))
            await asyncio.sleep(0.05)

    async def _kill(self, dice):
        server, force = dice.choice(TROUBLED), dice.random() < 0.3
        spans = self._stage.forced_kills[server] if force else []
        spans.append(span := [time.time(), math.inf])
        await self.command(messages.Kill(server=server, force=force))
        span[1] = time.time()

    async def _restart(self, dice):
        await self.command(messages.Restart(server=dice.choice(TROUBLED)))

    async def _reset(self, dice):
        await self.command(messages.Reset(server=dice.choice(TROUBLED)))

    async def _reload(self, dice):
        self._stage.editions[dice.choice(CONFIGURED)] += 1
        self._stage.has_extra = dice.random() < 0.5
        self._stage.write_config()
        # Otherwise the supervisor has to notice the file by itself.
        if dice.random() < 0.7:
            await self.command(messages.Reload())

    async def _pin(self, dice):
        server = dice.choice(TROUBLED)
        await self.command(messages.Pin(server=server))
        await asyncio.sleep(dice.random() * 0.5)
        await self.unpin(server)

    async def unpin(self, server):
        async def is_unpinned():
            servers = (await self._stage.status()).servers
            if not any(s.name == server and s.state == "pinned" for s in servers):
                return True
            return await self.command(messages.Unpin(server=server))

        await self._stage.until(f"{server} to be unpinned", is_unpinned)

    async def _kill_keeper(self, dice):
        self._witness.read()
        starts = [s for s in self._witness.alive.values() if s.keeper and s.server not in SPARED]
        if starts and self._stage.is_upgraded:
            keeper = dice.choice(starts).keeper
            self._stage.add_bystanders()
            with suppress(psutil.NoSuchProcess):
                keeper.send_signal(dice.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
                self._stage.counts["keeper kills"] += 1
            if os.getpid() == 1:
                # By now its server has gone, and a sweep may be waiting for a stubborn helper.
                reuse = partial(self._reuse, keeper.pid, dice.random() < 0.5)
                asyncio.get_running_loop().call_later(dice.uniform(0.1, 0.9), reuse)

    def _reuse(self, pid, leader_stays):
        if not self.stopping:
            is_reused = self._stage.bystanders.reuse(pid, leader_stays=leader_stays)
            self._stage.counts["pids reused"] += is_reused

    async def open_loops(self):
        async def look():
            return await self._stage.status()

        servers = (await self._stage.until("a status", look)).servers
        return {s.name for s in servers if s.name in LOOPS and s.breaker.state == BreakerState.OPEN}

    async def reset_loops(self):
        dice = self._stage.random("loops")
        while not self.stopping:
            await asyncio.sleep(1)
            if dice.random() < 0.1:
                async with self._loop_turn:
                    for server in await self.open_loops():
                        self._stage.loop_resets[server].append(time.time())
                        await self.command(messages.Reset(server=server))

    async def end_supervisor(self, dice, *, sigkill):
        """The shims start the next one, and now and then `serve` takes over from that."""
        stage = self._stage
        async with self._loop_turn, self._gap():
            were_open, supervisor = await self.open_loops(), await stage.supervisor()
            began = time.time()
            if sigkill:
                supervisor.kill()
                for _ in range(dice.choice([0, 0, 1, 3])):
                    await self._kill_keeper(dice)
            else:
                supervisor.terminate()
            await stage.wait_for_exit(supervisor)
            if sigkill:
                self._account.note_kill()
            stage.counts["supervisor kills" if sigkill else "supervisor stops"] += 1
            stage.supervisor_ends.append((began - UNSEEN, time.time() + UNSEEN))
            for server in were_open - await self.open_loops():
                stage.violate("a crash loop ends", f"{server} lost its open circuit at {began:.3f}")
            stage.counts["open circuits kept"] += len(were_open)
            if sigkill:
                stage.kills.append((began, time.time()))
        if dice.random() < 0.15:
            await self.take_over()

    async def take_over(self):
        """Returns the process of a supervisor that runs until it is stopped."""
        if not (await self._stage.control.hello()).on_demand:
            return await self._stage.supervisor()
        began = time.time()
        async with self._gap():
            supervisor = await self._stage.serve()
        self._stage.counts["takeovers"] += 1
        self._stage.supervisor_ends.append((began - UNSEEN, time.time()))
        return supervisor
