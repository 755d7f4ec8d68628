"""The function that sends every signal refuses the targets that can never be right.

A target that must be refused is asked for with signal 0 or CONT, so a broken check harms nobody.
"""

import os
import signal
import struct
import subprocess
import sys

import pytest

from mcptop.process.command import run_briefly
from mcptop.process.system import darwin, identity
from mcptop.process.system.backend import system
from mcptop.process.system.signals import OwnChild, send_signal
from tests.support.leftovers import is_live
from tests.support.waiting import until


def test_a_reused_pid_is_never_signalled(sandbox, backend):
    process = sandbox.spawn(["sleep", "60"])
    real = identity.identify(process.pid)
    pid, start, boot = real.split(":")
    for impostor in (f"{pid}:{int(start) - 1}:{boot}", f"{pid}:{start}:another-boot", f"{pid}:0:"):
        assert not identity.is_alive(impostor)
        assert not send_signal(impostor, signal.SIGKILL)
    assert send_signal(real, signal.SIGTERM)
    until(lambda: not identity.is_alive(real), "a zombie to count as dead")
    assert process.wait() == -signal.SIGTERM
    assert not send_signal(real, signal.SIGTERM)


def test_init_the_caller_and_its_ancestors_are_refused(backend):
    code = "import os, sys; from mcptop.process.system import identity, signals\n"
    code += "for pid in (os.getpid(), os.getppid(), *map(int, sys.argv[1:])):\n"
    code += "    print(signals.send_signal(identity.identify(pid) or f'{pid}:0:', 0))"
    pids = [os.getpid(), os.getppid(), 1, 0, -1]
    argv = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", code, *map(str, pids)]
    assert subprocess.check_output(argv, text=True).split() == ["False"] * 7


def test_another_users_process_is_refused_even_to_root(sandbox, backend):
    try:
        process = sandbox.spawn(["sleep", "60"], user=os.geteuid() + 1, cwd="/")
    except OSError:
        pytest.skip("needs root")
    assert not send_signal(identity.identify(process.pid), signal.SIGCONT)


def test_nothing_is_sent_if_the_process_cannot_be_read(sandbox, backend, monkeypatch):
    target = identity.identify(sandbox.spawn(["sleep", "60"]).pid)
    with monkeypatch.context() as patch:
        patch.setattr(system, "stat", lambda pid: None)
        assert not send_signal(target, signal.SIGCONT)
    assert send_signal(target, signal.SIGCONT)


@pytest.mark.parametrize("group", [False, True])
def test_only_an_unreaped_child_is_signalled_by_its_pid(sandbox, group):
    script = "sleep 60 & echo $!; wait"
    child = sandbox.spawn(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
    grandchild = int(child.stdout.readline())
    for pid in (-1, 0, 1, os.getpid(), os.getppid(), grandchild):
        assert not send_signal(OwnChild(pid, group=group), 0)
    assert send_signal(OwnChild(child.pid, group=group), signal.SIGKILL)
    assert child.wait() == -signal.SIGKILL
    assert not send_signal(OwnChild(child.pid, group=group), 0)
    until(lambda: is_live(grandchild) is not group)
    sandbox.end_descendants()


def test_a_command_is_killed_at_its_time_limit(sandbox):
    assert run_briefly(["sh", "-c", "echo out; exit 3"], 60).stdout == b"out\n"
    with pytest.raises(subprocess.TimeoutExpired):
        run_briefly(["sleep", "60"], 0.01)
    assert sandbox.descendants() == []


def test_on_macos_the_parent_and_users_are_read_where_its_header_has_them(monkeypatch):
    class Libproc:
        def proc_pidinfo(self, pid, flavor, even_if_exiting, buffer, size):
            fields = (pid, 77, 1, 2, b"login", 3, 0, 20, 501, 21, 4, 5, 6)
            struct.pack_into("=4I16s8I", buffer, 0, *fields)
            return size if (pid, flavor, size) == (9, 13, 64) else 0

    monkeypatch.setattr(darwin, "_system", Libproc())
    assert (darwin.parent(9), darwin.users(9)) == (77, [0, 501])
    assert (darwin.parent(10), darwin.users(10)) == (None, [])
