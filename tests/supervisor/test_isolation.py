"""No fault of one server, or in the supervisor's work for it, reaches another."""

import json
import pty
import resource
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from tests.support.fixtures import mcptop_argv, records, server_argv, server_entry
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.supervised import (
    connected,
    ended,
    generations,
    messages_of,
    ready,
    wrapped,
)
from tests.support.waiting import until
from tests.support.wire import LEGACY, result_of, text_of

HELLO = {"protocolVersion": LEGACY, "capabilities": {}}
MAX_ROUNDS = 12
CALLS = ("open", "read", "write", "pipe", "stat", "socketpair", "fork_exec", "send", "execute")
FAILURES = {(call, error) for call in CALLS for error in ("EMFILE", "ENOSPC", "ESRCH", "EPERM")}


@contextmanager
def without_fds(supervisor):
    process = psutil.Process(supervisor.pid)
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.linux
def test_a_supervisor_out_of_fds_answers_a_first_call_and_lives_through_a_due_sleep(sandbox):
    sandbox.write_config(defaults={"idle_timeout": 0.1}, policy={"first": {"idle_timeout": "off"}})
    supervisor = sandbox.serve()
    first, sleepy = wrapped(sandbox, name="first").open(), wrapped(sandbox).open()
    gate = sandbox.path / "gate"
    call = sleepy.begin_call("wait", path=str(gate))
    until(lambda: ready(sandbox, "wrapped") and sandbox.server("wrapped").traffic.in_flight)
    with without_fds(supervisor):
        assert first.text("echo", text="first call") == "first call"
        gate.touch()
        assert text_of(sleepy.response(call)) == "done"
        # Long enough for the tick that finds the sleep due.
        assert first.text("slow", seconds=2.5) == "done"
    assert supervisor.poll() is None
    until(lambda: generations(sandbox, "wrapped", "ended"), "the sleep")
    assert sleepy.expect_loss().text("echo", text="again") == "again"


class Bystander(threading.Thread):
    def __init__(self, client):
        super().__init__(daemon=True)
        self.client, self.answers, self.enough = client, [], threading.Event()

    def run(self):
        while not self.enough.wait(0.01):
            self.answers.append(self.client.call("echo", text=str(len(self.answers))))


def use_roughly(sandbox, name, client):
    """Each request gets one answer, unless the failure was that of writing to this client."""
    with suppress(EOFError, BrokenPipeError):
        client.initialize()
        client.call("spawn", traits="daemon,hold-stderr")
        client.call("crash")
        with suppress(KeyError, psutil.Error, ProcessLookupError):
            keeper = json.loads(client.call("whoami")["result"]["content"][0]["text"])["ppid"]
            if "keeper.py" in " ".join(psutil.Process(keeper).cmdline()):
                kill(keeper)
        for command in (messages.Restart(server=name), messages.Kill(server=name)):
            client.call("echo")
            with suppress(RefusedError):
                sandbox.ask(command)
        sandbox.ask(messages.Reset(server=name))
        assert [message for message in client.inbox if "method" not in message] == []
    client.close()


def failures_in(log):
    return {(failure["call"], failure["error"]) for failure in records(log)}


@pytest.mark.linux
@pytest.mark.parametrize("seed", [1])
def test_a_bystander_is_answered_while_each_system_call_fails_in_turn(sandbox, seed):
    armed, log = sandbox.path / "armed", sandbox.path / "failures"
    policy = {"stop_timeout": 0.5, "max_crashes": 1000, "idle_timeout": 0.5, "spare": ["nothing"]}
    sandbox.write_config(
        [server_entry("shared", **policy)],
        policy={"victim": policy},
        supervisor={"on_alert": ["true"]},
    )
    script = Path(__file__).with_name("failing_calls.py")
    supervisor = sandbox.spawn([sys.executable, script, seed, armed, log])
    until(sandbox.supervisor_pid)
    client = wrapped(sandbox, name="bystander").open()
    pid = client.whoami()["pid"]
    bystander = Bystander(client)
    bystander.start()
    armed.touch()
    try:
        for _ in range(MAX_ROUNDS):
            known = len(records(log))
            use_roughly(sandbox, "victim", wrapped(sandbox, name="victim"))
            use_roughly(sandbox, "shared", connected(sandbox, "shared"))
            if len(records(log)) == known and failures_in(log) >= FAILURES:
                break
        answered = len(bystander.answers)
        until(lambda: len(bystander.answers) > answered, "the bystander to go on")
    finally:
        bystander.enough.set()
        bystander.join()
    armed.unlink()

    texts = list(map(text_of, bystander.answers))
    assert texts == [str(number) for number in range(len(texts))]
    assert (client.whoami()["pid"], client.inbox, supervisor.poll()) == (pid, [], None)
    assert failures_in(log) >= FAILURES
    until(lambda: not sandbox.server("victim").instances, "the victim's generations to be gone")
    assert connected(sandbox, "shared").open().text("echo", text="healed") == "healed"


def test_starts_that_hang_give_up_their_slots_and_the_wait_is_shown(sandbox):
    sandbox.write_config(supervisor={"max_starting": 2})
    sandbox.serve()
    for _ in range(6):
        wrapped(sandbox, "--never-answer", name="login").begin("initialize", HELLO)
    until(lambda: len(generations(sandbox, "login", "starting")) >= 2)
    other = wrapped(sandbox, name="other")
    handshake = other.begin("initialize", HELLO)
    waits = "waits for a start slot: login is starting (max_starting is 2)"
    until(lambda: waits in sandbox.server("login").warnings, "the wait to be shown")
    result_of(other.response(handshake))
    until(lambda: len(generations(sandbox, "login", "starting")) == 6)
    starts = [event for event in sandbox.events() if event.kind == "started"]
    assert starts[-1].server == "login", "it had to wait behind all of them"
    assert "for a start slot" in starts[-1].message
    assert sandbox.server("login").warnings == ()


def test_wrapped_gateways_that_launch_wrapped_servers_do_not_deadlock(sandbox):
    sandbox.write_config(supervisor={"max_starting": 2})
    sandbox.serve()
    inner = mcptop_argv("run", "--name", "inner", "--", *server_argv())
    gateways = [wrapped(sandbox, name="gateway", argv=inner) for _ in range(3)]
    for gateway, id in [(gateway, gateway.begin("initialize", HELLO)) for gateway in gateways]:
        result_of(gateway.response(id))


def test_ctrl_z_does_not_freeze_the_servers(sandbox):
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        # In a group of its own, as under a shell. An orphaned group would ignore the signal.
        supervisor = sandbox.serve(stdin=terminal, process_group=0)
        client = wrapped(sandbox).open()
        supervisor.send_signal(signal.SIGTSTP)
        until(lambda: "would freeze every server" in sandbox.serve_log())
        assert client.text("echo", text="awake") == "awake"


@pytest.mark.linux
@pytest.mark.parametrize("owners_end", ["pinned", "its keeper is killed too"])
def test_a_spared_daemon_is_not_ended_with_another_servers_keeper(sandbox, owners_end):
    def daemons(count):
        live = filter(is_live, sandbox.descendants())
        return len(found := [p for p in live if p.cmdline() == ["sleep", "77"]]) == count and found

    daemon = "env -i setsid sleep 77"
    sandbox.write_config(
        [server_entry("other"), server_entry("owner", "--child", daemon, spare=["sleep 77"])]
    )
    supervisor = sandbox.serve()
    keepers = [psutil.Process(connected(sandbox, "other").open().whoami()["ppid"])]
    until(lambda: daemons(1))
    # Only what is younger than a keeper can be taken for its orphan.
    sandbox.ask(messages.Restart(server="owner"))
    ready(sandbox, "owner", after=1)
    spared = until(lambda: daemons(2))
    if owners_end == "pinned":
        sandbox.ask(messages.Pin(server="owner"))
    else:
        keepers.append(psutil.Process(connected(sandbox, "owner").open().whoami()["ppid"]))
    # So that it learns of the one end only when the other has happened.
    supervisor.send_signal(signal.SIGSTOP)
    for keeper in keepers:
        keeper.kill()
    until(lambda: not any(map(is_live, keepers)))
    supervisor.send_signal(signal.SIGCONT)
    assert ended(sandbox, "other").reason == "its keeper was killed"
    assert all(map(is_live, spared))
    assert "straggler" not in " ".join(messages_of(sandbox, "warning", "other"))
    sandbox.ask(messages.Pin(server="owner"))
    sandbox.end_descendants()
