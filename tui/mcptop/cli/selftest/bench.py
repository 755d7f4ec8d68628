"""Gives one check a scratch folder and its subjects, and removes all of them afterwards."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from mcptop import home
from mcptop.cli.setup import installation, trial
from mcptop.control.client import ControlClient
from mcptop.process.containment.wardens import Wardens
from mcptop.process.system.identity import identify, is_alive
from mcptop.process.system.signals import OwnChild, send_signal
from mcptop.shim.environment import minimal_env

T = TypeVar("T")

SUBJECT = str(Path(__file__).with_name("subject.py"))
GRACE = 3.0


class Failure(Exception):
    """Says which assumption is wrong. The message is printed, so it holds no text from outside."""


class Skip(Exception):
    """Says why a check cannot be made on this machine."""


class Refusal(Failure):
    """Raised when a subject's client gets an error in place of an answer."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def until(condition: Callable[[], T | None], otherwise: str, seconds: float = 10.0) -> T:
    """Returns the first true value of the condition. Raises Failure if none comes in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        expect(time.monotonic() < deadline, otherwise)
        time.sleep(0.02)
    return value


class Subject:
    """Talks to one subject as its MCP client. `process` is the subject, or a launcher of it."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.process, self.stdin, self.stdout = process, process.stdin, process.stdout
        self._last_id = 0
        client = {"name": "mcptop selftest", "version": "1"}
        opening = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self.pid = int(self._request("initialize", opening)["serverInfo"]["version"])
        self._send({"method": "notifications/initialized"})

    def ask(self, action: str, *arguments: object) -> Any:
        """Has the subject perform an action of `subject.py`, and returns the action's value."""
        call = {"name": action, "arguments": {"all": arguments}}
        return self._request("tools/call", call)["value"]

    def tell(self, action: str, *arguments: object) -> None:
        """Has the subject perform an action without answering."""
        call = {"name": action, "arguments": {"all": arguments}}
        self._send({"method": "tools/call", "params": call})

    def _send(self, message: Mapping[str, object]) -> None:
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()

    def _request(self, method: str, params: Mapping[str, object]) -> Any:
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        for answer in map(json.loads, self.stdout):
            if answer.get("id") == self._last_id:
                if "error" in answer:
                    raise Refusal(f"a request got error {int(answer['error']['code'])}")
                return answer["result"]
        raise Failure("a test process ended without an answer")


class Bench:
    """Owns all that one check starts. The folder is the home of every process that is started."""

    def __init__(self, parent: str) -> None:
        self.folder = os.path.realpath(tempfile.mkdtemp(dir=parent))
        self.state = self.folder + home.DEFAULT_PLACE
        self.client = ControlClient(home.socket_path(self.state))
        self.env = {
            os.fsdecode(n): os.fsdecode(v) for n, v in minimal_env(dict(os.environb)).items()
        }
        self.env |= {"HOME": self.folder, "TMPDIR": self.folder, "MCPTOP_HOME": self.state}
        self.cleanup = ExitStack()
        """This is unwound first, before any process is ended."""
        self._children: list[subprocess.Popen[bytes]] = []
        self._tracked: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as steps:
            # These run last to first, and each runs even if an earlier one has failed.
            steps.callback(shutil.rmtree, self.folder, ignore_errors=True)
            steps.callback(until, self._is_empty, "a test process did not end", trial.EXIT_TIMEOUT)
            steps.callback(self._stop_supervisor)
            steps.callback(self._end_processes)
            steps.enter_context(self.cleanup)

    def argv(self, *actions: str) -> list[str]:
        """Returns the command of a subject that performs these actions as it starts."""
        return [sys.executable, "-I", "-S", SUBJECT, self.folder, *actions]

    def spawn(self, argv: Sequence[str]) -> "subprocess.Popen[bytes]":
        """Starts a command on pipes, in a session of its own."""
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.folder,
            env=self.env,
            start_new_session=True,
        )
        self._children.append(process)
        return process

    def open(self, argv: Sequence[str]) -> Subject:
        """Runs a command that leads to a subject, and shakes hands with the subject."""
        subject = Subject(self.spawn(argv))
        self.track(subject.pid)
        return subject

    def start(self, *actions: str) -> Subject:
        return self.open(self.argv(*actions))

    def wrap(self, name: str, argv: Sequence[str]) -> Subject:
        """Starts a subject through `mcptop run`, under a supervisor of this bench's own."""
        return self.open([*installation.program(), "run", "--name", name, "--", *argv])

    def track(self, pid: int) -> str:
        """Returns the identity of a process that the check has just caused, and ends it later."""
        if (identity := identify(pid)) is None:
            raise Failure("a running test process is not in the process table")
        self._tracked.append(identity)
        return identity

    def write(self, name: str, text: str) -> str:
        """Writes an executable file in the folder, and returns its path."""
        path = Path(self.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o700)
        return str(path)

    def _end_processes(self) -> None:
        for child in self._children:
            for pipe in filter(None, (child.stdin, child.stdout)):
                with suppress(OSError):
                    pipe.close()
        # A shim is given time, since it may be in the middle of starting a supervisor.
        deadline = time.monotonic() + GRACE
        for child in self._children:
            try:
                child.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                send_signal(OwnChild(child.pid), signal.SIGKILL)
        for identity in self._tracked:
            send_signal(identity, signal.SIGKILL)

    def _stop_supervisor(self) -> None:
        asyncio.run(asyncio.wait_for(trial.stop_supervisor(self.client), trial.EXIT_TIMEOUT))

    def _is_empty(self) -> bool:
        """True if the children, the tracked processes and the wardens of their jobs have gone."""
        if any(child.poll() is None for child in self._children) or any(
            map(is_alive, self._tracked)
        ):
            return False
        has_supervised = os.path.isdir(self.state)
        wardens = Wardens().all() if has_supervised else []
        return not any(each.left and each.left.home == self.state for each in wardens)
