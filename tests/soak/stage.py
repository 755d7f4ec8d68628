"""What all parts of a soak share: its servers, its config, its processes and its findings."""

import asyncio
import os
import random
import shutil
import socket
import sys
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from tests.support import leftovers
from tests.support.bystanders import Bystanders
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
POOLED = "pooled-wrapped"
LISTED = ("listed-wrapped", "listed-private")
"""Their lists change between connections, and with `lazy = true` the catalog answers."""
WAITING = "waiting-wrapped"
"""It always has a call open, so that every SIGKILL leaves one to the next supervisor."""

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
BYSTANDERS, BYSTANDER_LIFETIME = 12, 1800
UNSEEN = 2.0
"""Seconds around a supervisor's end in which a crash may happen without it."""
SCRIPT = Path(__file__).with_name("server.py")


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
        self.is_guarded = True
        self.supervisor_ends = []
        self.kills = []
        """For each SIGKILL of the supervisor: when it was sent, and when the next one answered."""
        self.program = mcptop_argv()
        self.is_upgraded = True
        """False under a supervisor of 0.2.0, which tells no client of lost state, ends what a tool
        has launched, and can signal a bystander once a keeper has been killed."""
        self.forced_kills = defaultdict(list)
        """By server: when each `kill --force` was sent, and when it had been answered."""
        self.may_launch = asyncio.Event()
        self.port = _reserve_port(sandbox)
        self.loop_resets = {name: [] for name in LOOPS}
        self.bystanders = Bystanders(sandbox, BYSTANDER_LIFETIME)
        """Only Linux shows what they were sent, so there are none elsewhere."""
        for name in ("generations", "instances", "installed"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "trace").touch()
        # The catalog of 0.2.0 does not answer for a script in a work tree.
        self._installed_script = shutil.copy(SCRIPT, self.folder / "installed")
        self.may_launch.set()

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
        script, flags = SCRIPT, [*["--loop"] * (name in LOOPS), "--token", self.secrets[0]]
        if name in (*LISTED, POOLED):
            script = self._installed_script
        if name in LISTED:
            flags = ["--file", str(self.folder / name), *flags]
        return [sys.executable, "-I", "-S", str(script), str(self.folder), name, *flags]

    def shim(self, name, variant=None):
        """The argv and env with which a host reaches that server."""
        if "wrapped" not in name:
            return [*self.program, "connect", name], dict(os.environ)
        argv = [*self.program, "run", "--name", name, "--", *self.server_argv(name)]
        return argv, os.environ | self.server_env | ({"VARIANT": variant} if variant else {})

    def write_config(self):
        def server(name, **policy):
            env = self.server_env | {"EDITION": str(self.editions.get(name, 0))}
            return entry(name, self.server_argv(name), env=env, **policy)

        servers = [server(name, share=name in SHARED) for name in CONFIGURED]
        servers += [server(LOOPS[0], **LOOP_POLICY), *[server(EXTRA)] * self.has_extra]
        servers.append(server(LISTED[1], share=False, lazy=True))
        policy = {LOOPS[1]: LOOP_POLICY, POOLED: {"pool": "project"}, LISTED[0]: {"lazy": True}}
        settings = {"http": self.port} | ({} if self.is_guarded else {"scan": "off"})
        self.sandbox.write_config(servers, defaults=POLICY, policy=policy, supervisor=settings)

    def was_killed(self, began, ended):
        """Whether a supervisor may have got SIGKILL in that time."""
        return any(sent <= ended and began <= over for sent, over in self.kills)

    def was_replaced(self, began, ended):
        """Whether a supervisor may have ended in that time, in any way."""
        return any(first <= ended and began <= over for first, over in self.supervisor_ends)

    async def until(self, what, condition):
        """The first true value of the coroutine function. Raises TimeoutError."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(NoSupervisor):
                if value := await condition():
                    return value
            await asyncio.sleep(0.05)
        raise TimeoutError(f"waited {PATIENCE:.0f} s for {what}")

    async def ask_if(self, question):
        """What the coroutine function gives, or None if no supervisor answers."""
        with suppress(NoSupervisor):
            return await question()
        return None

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
            argv = [*self.program, "serve"]
            options = {"stderr": log, "start_new_session": True}
            if sys.platform == "linux":
                pid = self.bystanders.start_with_job(argv, under_parent=False, **options)
            else:
                pid = self.sandbox.spawn(argv, **options).pid

        async def answers():
            return (await self.control.hello()).pid == pid

        await self.until("`mcptop serve` to answer", answers)
        return psutil.Process(pid)

    @asynccontextmanager
    async def without_launches(self):
        """Every shim has reached a supervisor, and no client starts another."""

        async def all_have_arrived():
            await self.control.hello()
            return not any(map(_is_new_shim, psutil.Process().children()))

        self.may_launch.clear()
        try:
            await self.until("every shim to reach the supervisor", all_have_arrived)
            yield
        finally:
            self.may_launch.set()

    async def wait_for_exit(self, process):
        deadline = time.monotonic() + PATIENCE
        while leftovers.is_live(process):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{leftovers.describe(process)} does not exit")
            await asyncio.sleep(0.005)

    def add_bystanders(self):
        """They are younger than every keeper, as a process must be for a sweep to consider it."""
        if sys.platform == "linux":
            self.check_bystanders()
            self.bystanders.dismiss_oldest(keep=BYSTANDERS)
            self.bystanders.add("a process in the soak's session")
            self.bystanders.add_orphan()
            self.counts["bystanders"] += 2

    def check_bystanders(self):
        for evidence in self.bystanders.signalled():
            self.violate("no bystander is signalled", evidence)

    async def reap(self):
        """Orphans come to this process. A child's own waiter gets one round's head start.

        This waits for no supervisor, since zombies slow one down and would then pile up.
        """
        earlier = set()
        while True:
            zombies = {each for each in psutil.Process().children() if not leftovers.is_live(each)}
            for zombie in zombies & earlier:
                with suppress(ChildProcessError):
                    os.waitpid(zombie.pid, os.WNOHANG)
            earlier = zombies
            await asyncio.sleep(1)


def _is_new_shim(process):
    """One that has been taken in is a shell."""
    with suppress(psutil.Error):
        return not {"run", "connect"}.isdisjoint(process.cmdline()[2:4])
    return False


def _reserve_port(sandbox):
    """Bound, so that nothing else is given it between supervisors. Only Linux lets them share."""
    holder = sandbox.cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform != "linux":
        holder.close()
    return port
