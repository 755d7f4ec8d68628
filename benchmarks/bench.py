"""A scratch home, and the owner of every process that a section starts in it."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import tomlkit

from benchmarks import installs
from benchmarks.errors import BenchmarkError
from tests.support import leftovers

ECHO = [installs.PYTHON, str(Path(__file__).with_name("echo_server.py"))]
MCPTOP = installs.program("mcptop")
SERVERS = 20
PATIENCE = 60
PR_SET_PDEATHSIG = 1


class Bench:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.cleanup = cleanup
        self.env = {
            "HOME": str(folder),
            "MCPTOP_HOME": str(folder / "state"),
            # This process is a subreaper, so the census sees only what the benchmark started.
            "MCPTOP_UNDER": str(os.getpid()),
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
        }
        self._log = cleanup.enter_context((folder / "log").open("ab"))
        self._children = []

    def spawn(self, argv, cwd=None, **streams):
        """For a process that ends by itself when the pipe or terminal that it is given closes."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log} | streams
        child = subprocess.Popen(
            argv, env=self.env, cwd=cwd or self.folder, start_new_session=True, **streams
        )
        self._children.append(child)
        return child

    def spawn_service(self, argv, **streams):
        """For one that would run for ever: the kernel ends it if the benchmark is killed."""
        ask = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
        return self.spawn(argv, preexec_fn=ask, **streams)

    def mcptop(self, *words):
        """Runs a command of mcptop that has to succeed, and returns its output."""
        command = self.spawn([MCPTOP, *words], stdout=subprocess.PIPE, text=True)
        output, _ = command.communicate()
        if command.returncode:
            raise BenchmarkError(f"`mcptop {words[0]}` exited {command.returncode}: {output}")
        return output

    def processes(self):
        """The command line of each that runs in this home, by pid."""
        found = {}
        for process in leftovers.descendants(None):
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.folder):
                    found[process.pid] = " ".join(process.cmdline())
        return found

    def configure(self, names, argv=ECHO):
        """Put servers of these names in mcptop's default config."""
        path = self.folder / ".config" / "mcptop" / "config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        servers = [{"name": name, "command": argv[0], "args": argv[1:]} for name in names]
        path.write_text(tomlkit.dumps({"servers": servers} if servers else {}))

    def serve(self, names, *flags, argv=ECHO):
        """A supervisor, once the echo servers of these names are ready."""
        self.configure(names, argv)
        supervisor = self.spawn_service([MCPTOP, "serve", *flags])
        self.until(lambda: self._running() == set(names), "the supervisor's servers", pause=0.3)
        return supervisor

    def _running(self):
        status = self.spawn([MCPTOP, "status", "--json"], stdout=subprocess.PIPE)
        output, _ = status.communicate()
        if status.returncode:
            return None
        return {s["name"] for s in json.loads(output)["servers"] if s["state"] == "running"}

    def until(self, predicate, what, pause=0.005):
        deadline = time.monotonic() + PATIENCE
        while not (value := predicate()):
            if time.monotonic() > deadline:
                raise BenchmarkError(f"waited {PATIENCE} s for {what}")
            time.sleep(pause)
        return value

    def last_output(self):
        return (self.folder / "log").read_bytes()[-2000:].decode(errors="replace")

    def end_children(self):
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()


@contextmanager
def scratch():
    """On leaving, it ends every process that descends from this one and was not there before."""
    leftovers.become_subreaper()
    earlier = set(leftovers.descendants(None))
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mcptop-bench-"))
        bench = Bench(Path(folder), cleanup)
        try:
            yield bench
        except (BenchmarkError, OSError) as error:
            raise BenchmarkError(f"{error}\n{bench.last_output()}".strip()) from error
        finally:
            # Children first: a shim that outlived its supervisor would start another.
            bench.end_children()
            leftovers.kill_all(lambda: set(leftovers.descendants(None)) - earlier)
            leftovers.reap_zombies()


def server_names(count=SERVERS):
    return [f"echo{number:02}" for number in range(count)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
