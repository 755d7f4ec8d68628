"""What all parts of a soak share: its servers, its config, its processes and its findings."""

import asyncio
import os
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from tests.support import leftovers
from tests.support.fixtures import entry, mcptop_argv

PATIENCE = 60.0
"""For anything that has to happen. It is well short of a server's self-destruct timer."""

SHARED = ("shared-a", "shared-b", "churn-shared")
CONFIGURED = (*SHARED, "private-a", "private-b", "churn-private")
ORDINARY = ("shared-a", "shared-b", "private-a", "private-b", "wrapped-a", "wrapped-b", "wrapped-c")
CHURNED = ("churn-shared", "churn-private", "churn-wrapped")
"""They are restarted without rest under lasting connections, the cheapest way to a generation."""
LOOPS = ("loop-shared", "loop-wrapped")
"""They crash after every handshake, and only a reset closes their circuit."""
EXTRA = "extra"
"""Reloads add and remove it."""

POLICY = {
    "max_crashes": 4,
    "crash_window": 2,
    "stable_after": 0.3,
    "cooldown": 0.3,
    "stop_timeout": 0.4,
    "drain_timeout": 1,
    "hang_timeout": 2,
    "unused_timeout": 0.3,
    "superseded_timeout": 0.3,
    "max_instances": 3,
}
LOOP_POLICY = {"max_crashes": 3, "crash_window": "1h", "stable_after": "1h", "cooldown": "off"}


class Stage:
    def __init__(self, sandbox, seed):
        self.sandbox = sandbox
        self.seed = seed
        self.control = ControlClient(sandbox.socket)
        self.counts = Counter()
        self.violations = defaultdict(list)
        self.folder = sandbox.path / "witness"
        self.serve_log = sandbox.path / "supervisor.log"
        self.host_log = sandbox.path / "hosts.log"
        self.secrets = [f"planted{self.random(n).getrandbits(48):x}" for n in ("argv", "env")]
        self.server_env = {"SOAK_API_KEY": self.secrets[1]}
        self.editions = dict.fromkeys(CONFIGURED, 0)
        self.has_extra = False
        self.supervisor_ends = []
        self.loop_resets = {name: [] for name in LOOPS}
        self._zombies = set()
        for name in ("generations", "instances"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "trace").touch()
        self.write_config()

    def random(self, purpose):
        return random.Random(f"{self.seed}/{purpose}")

    def violate(self, guarantee, evidence):
        if evidence not in self.violations[guarantee]:
            self.violations[guarantee].append(evidence)
            print(f"{time.time():.3f} violation: {guarantee}: {evidence}", file=sys.stderr)

    def check_for_secrets(self, place, data):
        for secret in self.secrets:
            if (at := data.find(secret.encode())) >= 0:
                self.violate("secrets stay out", f"{place}: {data[max(at - 40, 0) : at + 20]!r}")

    def server_argv(self, name):
        script = Path(__file__).with_name("server.py")
        flags = [*["--loop"] * (name in LOOPS), "--token", self.secrets[0]]
        return [sys.executable, "-I", "-S", str(script), str(self.folder), name, *flags]

    def shim(self, name):
        """The argv and env with which a host reaches that server."""
        if "wrapped" not in name:
            return mcptop_argv("connect", name), dict(os.environ)
        argv = mcptop_argv("run", "--name", name, "--", *self.server_argv(name))
        return argv, os.environ | self.server_env

    def write_config(self):
        def server(name, **policy):
            env = self.server_env | {"EDITION": str(self.editions.get(name, 0))}
            return entry(name, self.server_argv(name), env=env, **policy)

        servers = [server(name, share=name in SHARED) for name in CONFIGURED]
        servers += [server(LOOPS[0], **LOOP_POLICY), *[server(EXTRA)] * self.has_extra]
        self.sandbox.write_config(servers, defaults=POLICY, policy={LOOPS[1]: LOOP_POLICY})

    async def until(self, what, condition):
        """The first true value of the coroutine function. Raises TimeoutError."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(NoSupervisor):
                if value := await condition():
                    return value
            await asyncio.sleep(0.05)
        raise TimeoutError(f"waited {PATIENCE:.0f} s for {what}")

    async def status(self):
        return (await self.control.ask(messages.GetStatus(), messages.Update)).status

    async def supervisor(self):
        """The process that answers on the socket, once one does."""

        async def find():
            pid = (await self.control.hello()).pid
            return next((p for p in psutil.Process().children() if p.pid == pid), None)

        return await self.until("a supervisor to answer", find)

    async def serve(self):
        """Start `mcptop serve`, which takes over from a supervisor started on demand."""
        with open(self.serve_log, "ab") as log:
            process = self.sandbox.spawn(mcptop_argv("serve"), stderr=log, start_new_session=True)

        async def answers():
            return (await self.control.hello()).pid == process.pid

        await self.until("`mcptop serve` to answer", answers)
        return psutil.Process(process.pid)

    async def wait_for_exit(self, process):
        deadline = time.monotonic() + PATIENCE
        while leftovers.is_live(process):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{leftovers.describe(process)} does not exit")
            await asyncio.sleep(0.005)

    def reap(self):
        """Orphans come to this process. A child's own waiter gets one round's head start."""
        zombies = {child for child in psutil.Process().children() if not leftovers.is_live(child)}
        for zombie in zombies & self._zombies:
            with suppress(ChildProcessError):
                os.waitpid(zombie.pid, os.WNOHANG)
        self._zombies = zombies
