"""What real processes are seen to do and to hold, on each back end."""

import os
import re
import shlex
import socket
import subprocess
import sys

import psutil
import pytest

from mcptop.measure import evidence, lsof
from mcptop.measure.evidence import look
from tests.support.waiting import until

PRELUDE = """
import ctypes, fcntl, os, signal, socket, subprocess, sys, time
signal.alarm(120)
SLEEPER = [sys.executable, "-c", "import time; print(flush=True); time.sleep(120)"]
def helper(**options):
    child = subprocess.Popen(SLEEPER, stdout=subprocess.PIPE, **options)
    child.stdout.readline()
    return child
for line in sys.stdin:
    exec(line)
    print(os.getpid(), flush=True)
"""


class Subject:
    """A process that runs each line of Python that it is given."""

    def __init__(self, folder, launcher, script):
        (folder / script).write_text(PRELUDE)
        command = shlex.join([sys.executable, str(folder / script)])
        argv = ["sh", "-c", launcher.format(command)] if launcher else shlex.split(command)
        self.process = subprocess.Popen(
            argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.orphans = []
        self.pid = self.run("pass")

    def run(self, line):
        print(line, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def members(self):
        first = psutil.Process(self.process.pid)
        return [first, *first.children(recursive=True), *self.orphans]

    def look(self):
        return look([member.pid for member in self.members()], self.process.pid)

    def end(self):
        members = self.members()
        for member in members:
            member.kill()
        self.process.communicate()
        psutil.wait_procs(members, timeout=10)


@pytest.fixture
def start(tmp_path, any_backend):
    subjects = []

    def start(launcher=None, script="notes.py"):
        subjects.append(Subject(tmp_path, launcher, script))
        return subjects[-1]

    yield start
    for subject in subjects:
        subject.end()


INOTIFY = "libc = ctypes.CDLL(None); fd = libc.inotify_init()"
READ_ONLY = "open('index.db', 'w').close(); f = open('index.db')"
LISTENER = "s = socket.create_server(('127.0.0.1', 0))"
UNIX = "s = socket.socket(socket.AF_UNIX)"
linux = pytest.mark.linux


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        pytest.param(
            f"{INOTIFY}; libc.inotify_add_watch(fd, b'.', 2)", "holds a file watch", marks=linux
        ),
        (f"{READ_ONLY}; fcntl.flock(f, fcntl.LOCK_EX)", "holds a lock on index.db"),
        pytest.param(
            f"{READ_ONLY}; fcntl.lockf(f, fcntl.LOCK_SH)", "holds a lock on index.db", marks=linux
        ),
        ("f = open('sync.log', 'a')", "has sync.log open for writing"),
        ("f = open('a\\x1b[2Jb', 'a')", "has a[^\x1b]*b open for writing"),
        (
            "os.mkfifo('jobs'); os.open('jobs', os.O_RDONLY | os.O_NONBLOCK)",
            "listens on the named pipe jobs",
        ),
        (LISTENER, r"listens on port \d+"),
        (
            "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('127.0.0.1', 0))",
            r"listens on port \d+",
        ),
        (f"{UNIX}; s.bind('hub.sock'); s.listen()", "listens on hub.sock"),
        ("child = helper(start_new_session=True)", r"has a detached process \(python.*\)"),
    ],
)
def test_what_sleep_would_lose_is_named(start, code, phrase):
    subject = start()
    assert subject.look().holds is None
    subject.run(code)
    assert re.fullmatch(phrase, subject.look().holds or "")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(INOTIFY, marks=linux),
        pytest.param("os.memfd_create('heap')", marks=linux),
        READ_ONLY,
        "f = open(os.devnull, 'w'); copy = os.dup(1); ends = os.pipe()",
        "import asyncio; loop = asyncio.new_event_loop()",
        "a, b = socket.socketpair(); child = helper(pass_fds=[b.fileno()]); b.close()",
        f"{LISTENER}; a = socket.create_connection(s.getsockname()); b = s.accept(); s.close()",
        "child = helper(process_group=0)",
    ],
)
def test_what_stays_inside_the_tree_is_not_held(start, code):
    subject = start()
    subject.run(code)
    assert subject.look().holds is None


def test_a_connection_is_held_until_its_peer_closes_it_but_a_bridge_may_keep_one(start):
    server, bridge = start(), start(script="mcp-remote")
    with socket.create_server(("127.0.0.1", 0)) as outside:
        host, port = outside.getsockname()
        for subject in (server, bridge):
            subject.run(f"s = socket.create_connection({(host, port)})")
        assert server.look().holds == f"is connected to {host}:{port}"
        assert bridge.look().holds is None
        outside.accept()[0].close()
        until(lambda: server.look().holds is None)
    bridge.run(LISTENER)
    assert bridge.look().holds.startswith("listens on port")


def test_a_connection_to_a_local_daemon_is_held(start, tmp_path, monkeypatch):
    subject = start()
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind("db.sock")
        daemon.listen()
        subject.run(f"{UNIX}; s.connect('db.sock')")
        with daemon.accept()[0]:
            assert subject.look().holds == "is connected to db.sock"


@linux
def test_a_connection_from_another_network_namespace_is_not_missed(start, tmp_path, monkeypatch):
    # lsof stands in for macOS, which has no namespaces.
    monkeypatch.setenv("MCPTOP_BACKEND", "linux")
    subject = start()
    subject.run("ctypes.CDLL(None).unshare(0x50000000)  # A user and a network namespace.")
    if os.readlink(f"/proc/{subject.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        pytest.skip("needs user namespaces")
    subject.run("pair = socket.socketpair()")
    assert subject.look().holds is None
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind("db.sock")
        daemon.listen()
        subject.run(f"{UNIX}; s.connect('db.sock')")
        with daemon.accept()[0]:
            assert subject.look().holds.startswith("cannot be inspected")


def test_an_orphan_is_detached(start, tmp_path):
    subject = start()
    subject.run("os.system('sleep 120 >/dev/null & echo $! >orphan')")
    subject.orphans.append(psutil.Process(int((tmp_path / "orphan").read_text())))
    until(lambda: subject.look().holds == "has a detached process (sleep)")


def test_a_launcher_and_its_log_are_left_out(start):
    subject = start("exec 5>launcher.log; (exec {} 5>&- 2>errors.log); true")
    activity = subject.look()
    assert subject.pid != subject.process.pid
    assert (activity.pids, activity.holds) == ({subject.pid}, None)


def test_a_launchers_background_loop_is_judged(start):
    subject = start("(exec 5>sync.log; sleep 120 5>&-; true) & {}; true")
    until(lambda: subject.look().holds == "has sync.log open for writing")


@pytest.mark.parametrize("client", ["docker", "ssh"])
def test_work_behind_a_remote_client_counts_as_held(start, client):
    subject = start()
    subject.run(f"child = subprocess.Popen(['{client}', '120'], executable='sleep')")
    until(lambda: subject.look().holds == f"cannot be inspected (it runs behind {client})")


def test_cpu_counts_reaped_children(start):
    subject = start()
    before = subject.look()
    spin = "import time\\nwhile time.process_time() < 0.2: pass"
    subject.run(f"subprocess.run([sys.executable, '-c', '{spin}'])")
    after = subject.look()
    assert after.pids == before.pids
    assert 0.15 < after.cpu - before.cpu < 2


def test_a_file_counts_as_written_and_an_answer_does_not(start):
    subject = start()
    before = subject.look().written
    subject.run("pass")
    assert subject.look().written == before
    subject.run("f = open('beat', 'w'); f.write('1'); f.close()")
    assert subject.look().written > before


def test_a_process_that_has_gone_is_left_out(start):
    subject = start()
    with subprocess.Popen(["true"]) as zombie:
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        with_zombie = look([subject.pid, zombie.pid], subject.pid)
    for activity in (with_zombie, look([subject.pid, zombie.pid], subject.pid)):
        assert (activity.pids, activity.holds) == ({subject.pid}, None)


@pytest.mark.parametrize("error", [PermissionError(13, "refused"), RuntimeError("refused")])
def test_a_refusal_counts_as_held(start, monkeypatch, error):
    def refuse(pid):
        raise error

    subject = start()
    monkeypatch.setattr(evidence.kernel, "counters", refuse)
    assert subject.look().holds == "cannot be inspected (refused)"


def test_without_lsof_the_portable_back_end_counts_everything_as_held(start, monkeypatch):
    subject = start()
    monkeypatch.setenv("MCPTOP_BACKEND", "portable")
    monkeypatch.setattr(lsof, "find_program", lambda: None)
    assert subject.look().holds.startswith("cannot be inspected (lsof is not installed")


@linux
@pytest.mark.parametrize("data", ["12345", "sixteen bytes..."])
def test_rewriting_a_dirty_page_is_told_from_waking_a_thread(start, tmp_path, data):
    subject = start()
    subject.run("wake, beat = os.eventfd(0), os.open('beat', os.O_WRONLY | os.O_CREAT)")
    subject.run("os.write(beat, b'0'); os.mkfifo('go'); os.mkfifo('done')")

    def writes_data(code):
        """Opening a named pipe lets the subject wait and report without writing anything."""
        wait, report = "open('go').close()", "open('done').close()"
        print(f"{report}; {wait}; {code}; {report}; {wait}", file=subject.process.stdin, flush=True)
        looks = []
        for _ in range(2):
            (tmp_path / "done").write_bytes(b"")
            looks.append(subject.look())
            (tmp_path / "go").write_bytes(b"")
        subject.process.stdout.readline()
        return evidence.has_written_data(*looks)

    assert not writes_data("os.eventfd_write(wake, 1); os.write(2, b'')")
    assert writes_data(f"os.pwrite(beat, b'{data}', 0)")
