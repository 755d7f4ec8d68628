"""`mcptop selftest` passes here, leaves nothing, and each of its checks can fail."""

import getpass
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from mcptop.cli.selftest import bench, command, descriptors, macos, processes, servers, sleep
from mcptop.cli.setup import installation
from mcptop.measure import evidence
from mcptop.measure.backend import current_system, kernel
from mcptop.pipes.streams import StderrWriter
from mcptop.process.system import channels, coalition, signals
from mcptop.process.system.backend import system
from mcptop.ui.panes import logs
from tests.support.fixtures import mcptop_argv
from tests.support.waiting import until

COPY = logs.copy_with_pbcopy
MEASURED = type(current_system())
LAUNCHCTL = f"""#!{sys.executable} -IS
import os, plistlib, resource, subprocess, sys
if sys.argv[1] == "bootstrap" and os.fork() == 0:
    os.closerange(1, 3)
    agent = plistlib.load(open(sys.argv[3], "rb"))
    limit = agent.get("SoftResourceLimits", {{}}).get("NumberOfFiles", 256)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    env = agent["EnvironmentVariables"] | {{"XPC_SERVICE_NAME": agent["Label"]}}
    os.chdir(agent.get("WorkingDirectory", "/"))
    argv = agent["ProgramArguments"]
    if "KeepAlive" in agent:
        subprocess.run(argv, env=env)
    os.execve(argv[0], argv, env)
"""
STAND_INS = {
    "launchctl": LAUNCHCTL,
    "sandbox-exec": '#!/bin/sh\nshift 2; exec env CONFINED=1 "$@"',
    "pbcopy": '#!/bin/sh\ncat > "$0.${2:?}"',
    "pbpaste": '#!/bin/sh\ncat "${0%paste}copy.$2"',
}


def has_variable(pid, name):
    return any(entry.startswith(name + b"=") for entry in system.environment(pid))


@pytest.fixture
def like_a_mac(sandbox, monkeypatch):
    """Puts stand-ins in the place of the programs and calls that only macOS has."""
    for name, text in STAND_INS.items():
        (sandbox.home / name).write_text(text)
        (sandbox.home / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{sandbox.home}:{os.environ['PATH']}")
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setattr(system, "is_filtered", lambda pid: has_variable(pid, b"CONFINED"))
    monkeypatch.setattr(macos, "responsible_for", lambda pid: 7)

    def coalition_of(pid):
        return 8 if pid != os.getpid() and has_variable(pid, b"XPC_SERVICE_NAME") else 7

    monkeypatch.setattr(coalition, "coalition_of", coalition_of)


def giving(value):
    return lambda *_, **__: value


UNWRAPPED = (bench.Bench, "wrap", lambda self, name, argv: self.open(argv))
HOLDS_ALL = (evidence.OpenResources, "files", giving(["holds a file watch"]))
AT_REST = evidence.Activity(pids=frozenset(), cpu=0, written=0, holds=None)
# Each row breaks one thing, and has words of the complaint that must follow.
BREAKAGES = {
    processes.table: ((system, "terminal", giving(None)), "terminal is wrong"),
    processes.identity: ((channels.kernel, "moment", giving((0, 0))), "not between"),
    processes.environment: ((system, "environment", giving([])), "variables are missing"),
    processes.signals: ((signals, "_is_child", giving(True)), "passed for a child"),
    processes.cpu: ((kernel, "counters", giving((0.005, 0))), "were read as 0.01 s"),
    processes.memory: ((MEASURED, "unshared_memory", giving(1)), "were read as 0"),
    descriptors.fd_counts: ((MEASURED, "fd_room", giving(400)), "room for 400"),
    descriptors.pipes: ((channels.kernel, "pipes_of", lambda pid: {}), "shared pipe"),
    descriptors.connections: ((channels.sockets, "describe", giving({})), "user of a port"),
    descriptors.sockets: ((descriptors, "has_hung_up", giving(False)), "not show a hang-up"),
    descriptors.folder_lock: ((descriptors.fcntl, "flock", giving(None)), "locked again"),
    descriptors.terminal: ((StderrWriter, "_write", lambda _, data: len(data)), "held back"),
    sleep.idle: (HOLDS_ALL, "seems to hold"),
    sleep.idle_node: (HOLDS_ALL, "seems to hold"),
    sleep.holding: ((kernel, "dialled_path", giving("")), "not seen: is connected to daemon"),
    sleep.heartbeat: ((evidence, "look", giving(AT_REST)), "first beat"),
    sleep.sleep: (UNWRAPPED, "did not sleep"),
    servers.adopt: ((installation, "program", giving(("/missing",))), "trial failed"),
    servers.containment: (UNWRAPPED, "keeper is not recognised"),
    servers.jobs: (UNWRAPPED, "helper outlived"),
    servers.crash: (UNWRAPPED, "without an answer"),
    servers.npx: (UNWRAPPED, "npm stayed"),
    macos.agent: ((macos, "_launchctl", lambda verb, *_: verb != "bootstrap"), "refused"),
    macos.launched: ((coalition, "coalition_of", giving(7)), "opened app would be ended"),
    macos.sandbox: ((system, "is_filtered", giving(False)), "sandbox does not show"),
    macos.privacy: ((macos, "responsible_for", lambda pid: pid), "another app"),
    macos.clipboard: ((logs, "copy_with_pbcopy", lambda text: COPY(ascii(text))), "changed"),
}


def name_of(check):
    return check.__name__


@pytest.mark.parametrize("check", command.EVERYWHERE + command.ON_MACOS, ids=name_of)
def test_each_check_fails_when_its_assumption_is_broken(check, sandbox, like_a_mac, monkeypatch):
    breakage, complaint = BREAKAGES[check]
    monkeypatch.setattr(*breakage)
    if check in (descriptors.sockets, sleep.sleep, servers.jobs):
        monkeypatch.setattr(bench.until, "__defaults__", (0.5,))
    before = set(os.listdir(sandbox.path))
    outcome, why = command.run(check, str(sandbox.path))
    if outcome == command.SKIPPED:
        pytest.skip(why)
    assert (outcome, complaint in why) == (command.WRONG, True), why
    assert set(os.listdir(sandbox.path)) == before


@pytest.mark.parametrize("check", command.ON_MACOS, ids=name_of)
def test_the_checks_for_macos_pass_on_stand_ins(check, sandbox, like_a_mac):
    assert command.run(check, str(sandbox.path)) == (command.PASSED, "")


def test_a_check_that_hangs_is_ended_with_its_processes(sandbox, monkeypatch):
    monkeypatch.setattr(command, "CHECK_TIMEOUT", 0.3)
    monkeypatch.setattr(bench, "GRACE", 0)
    outcome, why = command.run(lambda own: own.start("linger"), str(sandbox.path))
    assert (outcome, why.startswith("it did not finish")) == (command.WRONG, True)
    assert sandbox.descendants() == []


def test_an_errors_own_words_are_not_printed(sandbox):
    outcome, why = command.run(lambda own: own.spawn(["/home/secret"]), str(sandbox.path))
    assert outcome == command.WRONG
    assert re.fullmatch(r"FileNotFoundError ENOENT at cli/selftest/bench\.py:\d+", why)


def start_selftest(sandbox):
    """Returns the running command, once it is at work, and its scratch folder."""
    env = os.environ | {"API_TOKEN": "canary-value"}
    process = sandbox.spawn(mcptop_argv("selftest"), env=env, stdout=subprocess.PIPE, text=True)

    def scratch():
        for child in psutil.Process(process.pid).children():
            with suppress(psutil.Error):
                if found := re.match(r".*/mcptop-selftest-\w+", child.cwd()):
                    return found[0]
        return None

    return process, until(scratch, "a check to begin")


def test_it_passes_says_nothing_private_and_leaves_nothing(any_backend, sandbox):
    process, folder = start_selftest(sandbox)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, " 0 failed" in output) == (0, True), output
    named = re.findall(r"(?m)^(?:ok|skipped) +(\w+)", output)
    assert named[: len(command.EVERYWHERE)] == list(map(name_of, command.EVERYWHERE))
    private = {getpass.getuser(), socket.gethostname(), "canary-value"}
    # A user may be called `nobody` or `terminal`, which the fixed sentences say to everyone.
    fixed = " ".join(f"{check.__name__} {check.__doc__}" for check in command.EVERYWHERE).split()
    assert private.isdisjoint({*output.split()} - {*fixed}) and "/" not in output
    assert (sandbox.descendants(), os.path.exists(folder)) == ([], False)
    assert os.listdir(sandbox.home) == [] and not sandbox.state.exists()


def test_an_interrupt_leaves_nothing(sandbox):
    process, folder = start_selftest(sandbox)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGINT
    until(lambda: not sandbox.descendants(), "its processes to end")
    assert not os.path.exists(folder)
