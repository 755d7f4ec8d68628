import ctypes
import os
import shutil
import signal
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.process.spawning import wire
from mcptop.process.spawning.container import find_run
from mcptop.process.spawning.launch import Launch
from mcptop.process.system import darwin
from mcptop.process.system.backend import system
from tests.support.waiting import until


def test_a_stopped_process_is_known_whatever_its_name_holds(sandbox):
    program = sandbox.path / "a) T (b"
    program.symlink_to(shutil.which("sh"))
    process = sandbox.spawn([program, "-c", "read line"], stdin=subprocess.PIPE)
    stat = system.stat(process.pid)
    assert (stat.ppid, stat.stopped) == (os.getpid(), False)
    process.send_signal(signal.SIGSTOP)
    until(lambda: system.stat(process.pid).stopped)


@given(
    st.lists(st.binary(), min_size=1),
    st.dictionaries(st.binary(min_size=1).filter(lambda name: b"=" not in name), st.binary()),
    st.binary(),
)
def test_a_launch_travels_unchanged(argv, env, cwd):
    sent = Launch(argv, env, cwd, 256)
    assert vars(Launch.from_fields(wire.decode(sent.encode())[1])) == vars(sent)


@pytest.mark.parametrize(
    ("line", "where"),
    [
        ("docker run -i image", (1, 2)),
        ("/usr/bin/podman container run image", (1, 3)),
        ("docker --context run -D run image", (4, 5)),
        ("docker compose run service", None),
        ("docker exec -i name run", None),
        ("npm run docker", None),
    ],
)
def test_only_a_containers_run_is_recognised(line, where):
    assert find_run(line.encode().split()) == where


def test_macos_process_arguments_are_split_as_the_kernel_packs_them():
    block = struct.pack("=i", 3) + b"/bin/tool\0\0\0tool\0\0last\0A=1\0B=2\0"
    arguments, environment = darwin.split_process_arguments(block)
    assert (arguments, environment[:2]) == ([b"tool", b"", b"last"], [b"A=1", b"B=2"])
    assert darwin.BSD_INFO.size == 136


class Libproc:
    """Stands in for macOS, for a process that is exiting. The offsets are those of its headers."""

    def __init__(self, status):
        self.status = status

    def proc_pidinfo(self, pid, flavor, even_if_exiting, buffer, size):
        if not even_if_exiting.value:
            return 0
        struct.pack_into("=IIII", buffer, 4, self.status, 0, pid, 77)
        struct.pack_into("=QQ", buffer, 120, 5, 6)
        return size

    def proc_pid_rusage(self, pid, flavor, buffer):
        assert ctypes.sizeof(buffer) == 96
        struct.pack_into("=QQQQ", buffer, 8, 1, 300, 20, 1)
        struct.pack_into("=QQQ", buffer, 64, 1, 4096, 2)
        return 0 if pid == os.getpid() else -1


@pytest.mark.parametrize(("status", "zombie"), [(2, False), (4, False), (5, True)])
def test_on_macos_an_exiting_process_lives_until_it_is_a_zombie(monkeypatch, status, zombie):
    monkeypatch.setattr(darwin, "_system", Libproc(status))
    stat = darwin.stat(os.getpid())
    assert (stat.ppid, stat.start, stat.zombie) == (77, 5_000_006, zombie)
    assert stat.stopped == (status == 4)


def test_on_macos_usage_that_is_refused_is_unknown(monkeypatch):
    monkeypatch.setattr(darwin, "_system", Libproc(2))
    assert (darwin.footprint(os.getpid()), darwin.footprint(1)) == (4096, None)
    assert (darwin.run_time(os.getpid()), darwin.run_time(1)) == (320, None)
