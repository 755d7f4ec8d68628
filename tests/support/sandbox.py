"""A scratch home in which a test runs mcptop, and the proof that the test left nothing."""

import gc
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import tomlkit

from mcptop import home
from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from tests.support import leftovers
from tests.support.fixtures import mcptop_argv
from tests.support.waiting import until
from tests.support.wire import Wire


class Sandbox:
    grace = 20.0
    """Seconds in which what is left, such as an on-demand supervisor, may exit by itself."""

    def __enter__(self):
        leftovers.become_subreaper()
        # Not pytest's tmp_path, which is too long for a socket.
        self.path = Path(tempfile.mkdtemp(prefix="box-", dir="/tmp")).resolve()
        self.home = self.path / "home"
        self.state = self.path / "state"
        self.home.mkdir()
        self._patch = pytest.MonkeyPatch()
        self._patch.setenv("HOME", str(self.home))
        self._patch.setenv("MCPTOP_HOME", str(self.state))
        self._patch.setenv("MCPTOP_UNDER", str(os.getpid()))
        self.socket = home.socket_path()
        self.config = Path(home.default_config())
        self.cleanup = ExitStack()
        """Unwound first at the end, before anything is looked for."""
        self._spawned = []
        self._supervisors = []
        self._earlier = set(leftovers.descendants(str(self.state)))
        self._fds = leftovers.open_fds()
        return self

    def __exit__(self, *_):
        try:
            try:
                self.cleanup.close()
            finally:
                left = self._end_processes() + self._gained_fds()
                if log := self.serve_log():
                    print(f"mcptop serve:\n{log[-20_000:]}")
        finally:
            self._patch.undo()
            shutil.rmtree(self.path, ignore_errors=True)
        if left:
            pytest.fail("the test left behind:\n  " + "\n  ".join(left), pytrace=False)

    @property
    def env(self):
        """A copy of the environment as it is now. Change it with `monkeypatch.setenv`."""
        return dict(os.environ)

    def run(self, *arguments, **options):
        """Run `mcptop ARGUMENTS` to its end and capture its text."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.path}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        defaults |= {"text": True, "timeout": 90}
        return subprocess.run(mcptop_argv(*arguments), **defaults | options)

    def spawn(self, argv, **options):
        """A Popen that is ended with the test. Its descendants have to go by themselves."""
        defaults = {"stdin": subprocess.DEVNULL, "cwd": self.path}
        process = subprocess.Popen([str(word) for word in argv], **defaults | options)
        self._spawned.append(process)
        return process

    def wire(self, argv, wiring="pipes", **options):
        """Spawn `argv` as a host would, and return a raw client that talks to it."""
        log = self.path / f"stderr-{len(self._spawned)}.log"
        wire = Wire(self.spawn, argv, wiring, log, **options)
        self.cleanup.callback(wire.close)
        return wire

    def write_config(self, servers=(), **tables):
        """Replace the default config in one step, as an editor that saves by rename does."""
        self.config.parent.mkdir(parents=True, exist_ok=True)
        draft = self.config.with_suffix(".draft")
        draft.write_text(tomlkit.dumps(tables | ({"servers": list(servers)} if servers else {})))
        return draft.replace(self.config)

    def serve(self, *arguments, **options):
        """Start `mcptop serve` and wait until it, and no other supervisor, answers."""
        with open(self.path / "serve.log", "ab") as log:
            process = self.spawn(mcptop_argv("serve", *arguments), **{"stderr": log} | options)
        self._supervisors.append(self._spawned.pop())

        def answers():
            assert process.poll() is None, f"serve exited {process.returncode}: {self.serve_log()}"
            return self.supervisor_pid() == process.pid

        until(answers, "the supervisor to answer")
        return process

    def serve_log(self):
        log = self.path / "serve.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def ask(self, request, *, read_only=False, timeout=60):
        """The first reply to `request`. Raises RefusedError or NoSupervisor, as the client does."""
        hello = messages.Hello(read_only=read_only)
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as lines:
            link.settimeout(timeout)
            try:
                link.connect(self.socket)
                link.sendall(messages.encode(hello) + messages.encode(request))
                _, line = lines.readline(), lines.readline()
            except (FileNotFoundError, ConnectionError) as error:
                raise NoSupervisor(f"no supervisor answers at {self.socket}") from error
        if not line:
            raise NoSupervisor(f"the supervisor at {self.socket} has gone")
        reply = messages.reply_decoder.decode(line)
        if isinstance(reply, messages.Refused):
            raise RefusedError(reply.code, reply.message)
        return reply

    def supervisor_pid(self):
        """None while no supervisor answers."""
        with suppress(NoSupervisor):
            return self.ask(messages.Hello()).pid
        return None

    def status(self):
        return self.ask(messages.GetStatus()).status

    def server(self, name):
        """None while the supervisor does not know it."""
        return next((server for server in self.status().servers if server.name == name), None)

    def server_in(self, name, state):
        """Wait until the server is in `state`, and return it."""
        return until(
            lambda: (server := self.server(name)) and server.state == state and server,
            f"{name} to be {state}",
        )

    def events(self, server=None):
        return list(self.ask(messages.GetEvents(server=server)).events)

    def logs(self, server):
        return [line.text for line in self.ask(messages.GetLogs(server=server)).lines]

    def descendants(self):
        """Every live process that the test has caused, as psutil processes."""
        return [p for p in leftovers.descendants(str(self.state)) if p not in self._earlier]

    def end_descendants(self):
        """For a test that leaves processes on purpose, such as a spared daemon."""
        leftovers.kill_all(self.descendants)

    def _end_processes(self):
        # Clients first: a shim that outlived its supervisor would start another.
        _stop(self._spawned, patience=2)
        stubborn = _stop(self._supervisors, patience=30)
        deadline = time.monotonic() + self.grace
        # Twice, since a scan can miss a process that is being reparented.
        while (left := self.descendants() or self.descendants()) and time.monotonic() < deadline:
            time.sleep(0.02)
        report = [f"supervisor {pid}, which ignored SIGTERM" for pid in stubborn]
        report += map(leftovers.describe, left)
        self.end_descendants()
        leftovers.reap_zombies()
        return report

    def _gained_fds(self):
        if leftovers.open_fds() - self._fds:
            gc.collect()
        return [leftovers.describe_fd(fd) for fd in sorted(leftovers.open_fds() - self._fds)]


def _stop(processes, patience):
    """TERM, then KILL. Returns the pids that needed KILL."""
    for process in processes:
        process.terminate()
        process.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + patience
    killed = []
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            killed.append(process.pid)
            process.kill()
            process.wait()
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            with suppress(OSError):
                stream.close()
    return killed
