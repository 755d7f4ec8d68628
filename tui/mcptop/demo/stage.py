"""Provides the demo's stage: a temporary folder with its own supervisor, config and programs.

Every process on the stage is started by one helper process, `stagehand.py`, which ends them all
when the demo ends.
"""

import asyncio
import json
import os
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import tomlkit

import mcptop
from mcptop import home
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from mcptop.control.status import Server, Status
from mcptop.demo import stagehand
from mcptop.process.system import identity

T = TypeVar("T")

MCPTOP = (sys.executable, "-m", "mcptop")
INHERITED = ("PYTHON", "LD_", "DYLD_", "LANG", "LC_", "TZ", "MCPTOP_BACKEND")
"""Only variables with these prefixes are passed on, since others can point at the user's files."""
POLL = 0.25
START_TIMEOUT = 30.0


class Stage:
    """A context manager that creates the stage, and removes it with all its processes on exit.

    Scenarios fill `servers` and `policies`, which become the config. `under` is the pid from which
    all the demo's processes descend. Every program also ends by itself after `lifetime` seconds.
    """

    def __init__(self, lifetime: int) -> None:
        self.lifetime = lifetime
        self.servers: dict[str, dict[str, Any]] = {}
        self.policies: dict[str, dict[str, Any]] = {}
        self._status: Status | None = None
        self._status_at = 0.0
        self._asking = asyncio.Lock()

    def __enter__(self) -> Self:
        temporary = os.path.realpath(tempfile.gettempdir())
        fits_a_socket = len(os.fsencode(temporary)) < home.MAX_SOCKET_PATH - 40
        parent = None if fits_a_socket else "/tmp"
        # The path is resolved as processes will report it: on macOS it leads through a symlink.
        self.folder = Path(tempfile.mkdtemp(prefix="mcptop-demo-", dir=parent)).resolve()
        self.socket = str(self.folder / "control.sock")
        self.client = ControlClient(self.socket)
        try:
            # This link is on PATH, so that command lines show `python3` and not a long path.
            (self.folder / "python3").symlink_to(os.path.realpath(sys.executable))
            self._stagehand = subprocess.Popen(
                [sys.executable, "-m", stagehand.__name__, self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd=self.folder,
                env=self._environment(),
                start_new_session=True,
            )
        except BaseException:
            stagehand.clear(None, str(self.folder))
            raise
        self.under = self._stagehand.pid
        self._identity = identity.identify_local(self.under)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._stagehand.stdin
        self._stagehand.stdin.close()
        while self._identity and identity.is_alive(self._identity):
            time.sleep(0.01)
        # The stagehand may have been killed before it cleared up. This runs before `wait`, because
        # until then no other process can get the stagehand's session id.
        stagehand.clear(self._identity, str(self.folder))
        self._stagehand.wait()

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        env |= {
            "HOME": str(self.folder),
            "MCPTOP_HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "PATH": f"{self.folder}:{os.environ.get('PATH', os.defpath)}",
            # Otherwise the new HOME would hide a `pip install --user`.
            "PYTHONUSERBASE": site.getuserbase(),
        }
        if paths := env.get("PYTHONPATH"):
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        return env

    def program(self, name: str, module: str, *flags: object) -> str:
        """Writes a script that runs `mcptop.demo.MODULE`, and returns its command line."""
        arguments = ["--lifetime", str(self.lifetime), *map(str, flags)]
        (self.folder / name).write_text(
            "import sys\n"
            f"sys.path.append({str(Path(mcptop.__file__).parents[1])!a})\n"
            f"from mcptop.demo.{module} import main\n"
            f"main({arguments!a} + sys.argv[1:])\n"
        )
        return f"python3 {name}"

    def shell_script(self, name: str, command: str) -> str:
        """Writes a script that stays as the parent of `command`, and returns its command line."""
        (self.folder / name).write_text(f"{command}\nexit $?\n")
        return f"sh {name}"

    def add_server(self, name: str, command: str, **keys: object) -> None:
        program, *args = command.split()
        self.servers[name] = {"name": name, "command": program, "args": args, **keys}

    def save_config(self) -> None:
        tables = {"servers": list(self.servers.values()), "policy": self.policies}
        draft = self.folder / "config.draft"
        draft.write_text(tomlkit.dumps({key: table for key, table in tables.items() if table}))
        draft.replace(self.folder / "config.toml")

    def start(self, *argv: str, orphan: bool = False) -> None:
        """Has the stagehand start a command. An `orphan` looks as if its host had died."""
        assert self._stagehand.stdin
        self._stagehand.stdin.write(json.dumps({"argv": argv, "orphan": orphan}).encode() + b"\n")

    async def start_supervisor(self) -> None:
        """Starts the demo's supervisor, and waits until it answers. Raises NoSupervisor."""
        self.save_config()
        with suppress(BrokenPipeError):
            options = ("--config", "config.toml", "--socket", self.socket)
            self.start(*MCPTOP, "serve", *options, "--under", str(self.under))
            deadline = time.monotonic() + START_TIMEOUT
            while time.monotonic() < deadline:
                with suppress(NoSupervisor):
                    await self.client.hello()
                    return
                await asyncio.sleep(0.03)
        log = self.folder / stagehand.LOG
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        raise NoSupervisor(": ".join(["the demo's supervisor did not start", *lines[-1:]]))

    async def until(self, name: str, condition: Callable[[Server], T | None]) -> T:
        """Waits until `condition` is true of the named server, and returns what it gave."""
        while True:
            server = find(await self._recent_status(), name)
            if server and (value := condition(server)):
                return value
            await asyncio.sleep(POLL)

    async def _recent_status(self) -> Status:
        """Returns a status at most POLL seconds old, so one request serves all scenarios."""
        async with self._asking:
            if self._status is None or time.monotonic() - self._status_at > POLL:
                self._status = (await self.client.ask(messages.GetStatus(), messages.Update)).status
                self._status_at = time.monotonic()
            return self._status


def find(status: Status, name: str) -> Server | None:
    return next((server for server in status.servers if server.name == name), None)
