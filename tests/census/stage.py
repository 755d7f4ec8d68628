"""Builds real process trees for the census to look at, and reads what it reports."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

from mcptop.census.census import Census
from mcptop.control.machine import Machine
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.waiting import until

HERE = Path(__file__).parent


class Stage:
    def __init__(self, sandbox, wiring="pipes"):
        self.sandbox = sandbox
        self.wiring = wiring
        self.env = sandbox.env | {"STAGE": str(sandbox.path)}
        (sandbox.path / "ready").touch()
        sandbox.cleanup.callback(sandbox.end_descendants)

    def program(self, path, *args, source="actor.py"):
        """The argv of an actor whose file is `path`."""
        file = self.sandbox.home / "bin" / path
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(HERE / source, file)
        return [sys.executable, "-I", "-S", str(file), *args]

    def script(self, name, *args, runs=None):
        """A shell script, for crowds. It runs that argv, or plays until its host has gone."""
        file = self.sandbox.home / name
        if not file.exists():
            idle = f'echo "$$ {name}" >> "$STAGE/ready"; read -r line'
            file.write_text(f"{shlex.join(runs) if runs else idle}\nexit\n")
        return ["/bin/sh", str(file), *args]

    def host(self, name="codex", **options):
        return StandIn(self, self.program(name, "app-server", source="host.py"), **options)

    def spawn(self, argv, part=None, **options):
        """Start an actor with no host, and wait until it plays."""
        before = len(self.ready())
        env = self.env | {"PART": json.dumps(part or {})}
        process = self.sandbox.spawn(argv, env=env, **options)
        until(lambda: len(self.ready()) > before, "the actor")
        return process

    def ready(self, name=None):
        lines = (self.sandbox.path / "ready").read_text().split("\n")[:-1]
        pairs = (line.split(" ", 1) for line in lines)
        return [int(pid) for pid, played in pairs if name in (None, played)]

    def configure(self, **servers):
        """Write the user's Codex config. A server is an argv."""
        file = self.sandbox.home / ".codex" / "config.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(
            "".join(
                f"[mcp_servers.{name}]\ncommand = {json.dumps(argv[0])}\n"
                f"args = {json.dumps(argv[1:])}\n"
                for name, argv in servers.items()
            )
        )

    def scan(self):
        return Census(os.getpid()).scan()

    def run(self, *arguments, under=None):
        return self.sandbox.run(*arguments, "--under", under or os.getpid())

    def doctor(self):
        result = self.run("doctor", "--json")
        machine = msgspec.json.decode(result.stdout, type=Machine)
        assert result.returncode == bool(machine.findings), result.stderr
        return machine


class StandIn:
    def __init__(self, stage, argv, **options):
        self.stage = stage
        self.process = stage.sandbox.spawn(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=stage.env, text=True, **options
        )
        self.pid = self.process.pid

    def order(self, *order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def start(self, argv, *, actors=1, cwd=None, **part):
        """Start a server on the stage's wiring, and wait for that many actors to play."""
        expected = len(self.stage.ready()) + actors
        pid = self.order("spawn", argv, self.stage.wiring, part, cwd and str(cwd))
        until(lambda: len(self.stage.ready()) >= expected, "the server")
        return pid

    def end_child(self, pid):
        kill(pid)
        self.order("wait", pid)

    def kill(self):
        self.process.kill()
        self.process.wait()


def child(argv, *, detached=False, **part):
    return {"argv": argv, "part": part, "detached": detached}


def copies(machine):
    """`{(host, server): [(pid, verdict), ...]}`"""
    return {
        (host.name, server.name): [(copy.pid, copy.verdict.value) for copy in server.generations]
        for host in machine.hosts
        for server in host.servers
    }


def findings(machine):
    return [(finding.kind.value, set(finding.pids)) for finding in machine.findings]


def doubts(machine):
    """By the pid of each leaked copy."""
    every = (c for host in machine.hosts for server in host.servers for c in server.generations)
    return {copy.pid: copy.doubt for copy in every if copy.verdict.value != "live"}


def only_copy(machine):
    (copy,) = (c for host in machine.hosts for server in host.servers for c in server.generations)
    return copy


def alive(pids):
    return [pid for pid in pids if is_live(pid)]
