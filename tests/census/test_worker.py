"""The process that answers the app's requests for the census."""

import os
import socket
import subprocess
import sys

import pytest

from mcptop.control import messages
from mcptop.control.messages import Done, Reap, Refusal, Refused, WatchMachine
from tests.census.stage import alive, copies


class Worker:
    def __init__(self, sandbox, request):
        self.app, theirs = socket.socketpair()
        self.lines = self.app.makefile("rb")
        sandbox.cleanup.callback(self.hang_up)
        with theirs:
            argv = [sys.executable, "-m", "mcptop.census.worker"]
            self.process = sandbox.spawn(argv, stdin=subprocess.PIPE, stdout=theirs, bufsize=0)
        self.process.stdin.write(
            request if isinstance(request, bytes) else messages.encode(request)
        )

    def reply(self):
        return messages.reply_decoder.decode(self.lines.readline())

    def hang_up(self):
        self.lines.close()
        self.app.close()


@pytest.mark.parametrize("ending", ["stdin", "stdout"])
def test_a_watch_streams_scans_at_low_priority_until_either_side_leaves(plain_stage, ending):
    pid = plain_stage.host().start(plain_stage.program("fin.py"))
    worker = Worker(plain_stage.sandbox, WatchMachine(under=os.getpid(), interval=0.2))

    first, second = worker.reply().machine, worker.reply().machine

    assert copies(first) == copies(second) == {("codex", "fin"): [(pid, "live")]}
    assert second.time > first.time
    assert os.getpriority(os.PRIO_PROCESS, worker.process.pid) >= 10
    worker.process.stdin.close() if ending == "stdin" else worker.hang_up()
    assert worker.process.wait(30) == 0


def test_a_further_watch_sets_the_pace_and_any_other_line_is_ignored(plain_stage):
    host = plain_stage.host()
    older, newer = (host.start(plain_stage.program("fin.py")) for _ in range(2))
    worker = Worker(plain_stage.sandbox, WatchMachine(under=os.getpid(), interval=3600))
    [server] = worker.reply().machine.hosts[0].servers
    reap = Reap(identities=(server.generations[0].identity,), under=os.getpid())
    worker.process.stdin.write(b"\xff{\n" + messages.encode(reap))
    worker.process.stdin.write(messages.encode(WatchMachine(interval=0.2)))
    assert [worker.reply().machine.under for _ in range(4)] == [os.getpid()] * 4
    assert alive([older, newer]) == [older, newer]


def test_a_reap_ends_only_the_named_copies_that_are_still_leaked(plain_stage):
    host = plain_stage.host()
    pids = [host.start(plain_stage.program("fin.py")) for _ in range(4)]
    listed = plain_stage.scan().hosts[0].servers[0].generations
    host.end_child(pids[3])
    request = Reap(identities=(listed[0].identity, listed[2].identity), under=os.getpid())

    reply = Worker(plain_stage.sandbox, request).reply()

    assert isinstance(reply, Done)
    assert "Left alone: 1 copy" in reply.message
    assert alive(pids) == pids[1:3]
    assert isinstance(Worker(plain_stage.sandbox, request).reply(), Refused)


def test_a_watch_ends_with_the_tree_that_it_is_limited_to(plain_stage):
    host = plain_stage.host()
    worker = Worker(plain_stage.sandbox, WatchMachine(under=host.pid, interval=0.2))
    worker.reply()
    host.kill()
    while not isinstance(reply := worker.reply(), Refused):
        pass
    assert (reply.code, str(host.pid) in reply.message) == (Refusal.UNKNOWN, True)


@pytest.mark.parametrize("line", [b"{\n", b"\xff\n", b'{"op":"status"}\n'])
def test_a_bad_request_is_refused(sandbox, line):
    assert Worker(sandbox, line).reply().code is Refusal.MALFORMED
