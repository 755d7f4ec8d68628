"""What the Linux back end remembers of a process holds only until that process runs."""

import os
import signal
import subprocess
import sys

import pytest

from mcptop.measure.linux import ProcSystem
from tests.support.signals import kill
from tests.support.waiting import until

pytestmark = pytest.mark.linux


def test_a_process_is_read_again_once_it_has_run_and_not_before(sandbox, monkeypatch):
    script = "echo; read line; exec 5</dev/null; exec sleep 60"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = sandbox.spawn(["sh", "-c", script], **pipes)
    process.stdout.readline()
    system, links, readlink = ProcSystem(), [], os.readlink

    def counted(path, **options):
        links.append(path)
        return readlink(path, **options)

    def scan():
        links.clear()
        assert process.pid in system.pids()
        targets = system.open_files([process.pid]).targets(process.pid)
        return system.argv(process.pid)[:1], targets.get(5)

    monkeypatch.setattr(os, "readlink", counted)
    assert scan() == (("sh",), None) and links
    until(lambda: scan() == (("sh",), None) and not links, "a scan that reads no fd")
    process.stdin.write(b"\n")
    until(lambda: scan() == (("sleep",), "/dev/null"), "the exec and the new fd to be seen")


def test_a_process_that_never_runs_is_seen_to_lose_its_parent_and_to_stop(sandbox):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    parent = sandbox.spawn(["sh", "-c", "sleep 60 & echo $!; read line"], **pipes)
    pid, system = int(parent.stdout.readline()), ProcSystem()

    def scan():
        return {each: system.entry(each) for each in system.pids()}[pid]

    try:
        until(lambda: scan().name == "sleep" and scan() is scan(), "an entry that is used again")
        assert scan().ppid == parent.pid
        parent.stdin.close()
        parent.wait()
        assert scan().ppid == os.getpid()
        kill(pid, signal.SIGSTOP)
        until(lambda: scan().stopped, "the stop to be seen")
    finally:
        kill(pid)


@pytest.mark.parametrize("extra", [(), (3, 4), (4, 9), (200,), (5, 30, 31, 200)])
def test_every_fd_is_read_however_they_are_numbered(sandbox, extra):
    script = f"import os; [os.dup2(2, fd) for fd in {extra}]; print(flush=True); os.read(0, 1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = sandbox.spawn([sys.executable, "-IS", "-c", script], **pipes)
    process.stdout.readline()
    system = ProcSystem()
    system.pids()
    targets = system.open_files([process.pid]).targets(process.pid)
    assert targets == {fd: os.readlink(f"/proc/{process.pid}/fd/{fd}") for fd in (0, 1, 2, *extra)}


def test_an_fd_that_fills_a_gap_meanwhile_does_not_hide_the_last_one(sandbox, monkeypatch):
    script = "exec 4</dev/null; echo; read line; exec 3</dev/null; echo; read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = sandbox.spawn(["sh", "-c", script], **pipes)
    process.stdout.readline()
    system, fstat = ProcSystem(), os.fstat

    def then_it_opens_one(fd):
        status = fstat(fd)
        process.stdin.write(b"\n")
        process.stdout.readline()
        until(lambda: not system.entry(process.pid).runnable, "it to wait again")
        return status

    until(lambda: not system.entry(process.pid).runnable, "it to wait")
    system.pids()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", then_it_opens_one)
        targets = system.open_files([process.pid]).targets(process.pid)
    assert sorted(targets) == [0, 1, 2, 3, 4]
