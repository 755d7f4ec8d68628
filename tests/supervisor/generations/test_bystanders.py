"""No process is signalled unless something proves that it is a generation's."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from mcptop.process.system.identity import identify
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store, Table
from tests.support.bystanders import PID_NAMESPACE, Bystanders, can_make_namespace
from tests.support.fixtures import CHECKOUT, entry, mcptop_argv, server_argv, server_entry
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.supervised import ended, messages_of, ready, wrapped
from tests.support.waiting import until

pytestmark = pytest.mark.linux


@pytest.fixture
def namespace():
    if not can_make_namespace():
        pytest.skip("needs a PID namespace")
    return PID_NAMESPACE


@pytest.mark.parametrize("seed", [1])
def test_no_bystander_gets_a_signal_whatever_is_killed_or_unreadable(namespace, backend, seed):
    argv = [*namespace, sys.executable, "-m", "tests.supervisor.generations.surrounded", str(seed)]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr + done.stdout
    outcome = json.loads(done.stdout.splitlines()[-1])
    assert (outcome["signalled"], outcome["left"]) == ([], [])
    assert outcome["roles"] == [
        "a member of a session with a reused id",
        "a process in session 0",
        "a process with a reused pid",
        "a session's leader",
        "an inherited job",
        "an inherited orphan",
        "the supervisor's parent",
    ]


def test_a_keeper_outside_the_supervisors_namespace_is_not_taken_for_session_0(sandbox, namespace):
    script = 'env --block-signal sleep 120 & "$@"; :'
    container = sandbox.spawn([*namespace, "sh", "-c", script, "sh", *mcptop_argv("serve")])
    sandbox.cleanup.callback(sandbox.end_descendants)
    until(sandbox.supervisor_pid, "the supervisor to answer")
    bystanders, inside = Bystanders(sandbox), psutil.Process(container.pid).children(recursive=True)
    bystanders.adopt("a process in session 0", next(p.pid for p in inside if p.name() == "sleep"))
    kill(wrapped(sandbox).open().whoami()["ppid"])
    assert ended(sandbox, "wrapped").reason == "its keeper was killed"
    assert bystanders.signalled() == []


async def test_what_0_2_0_saw_under_its_placeholder_is_not_swept(sandbox, backend):
    bystanders = Bystanders(sandbox)
    bystanders.add("a process that 0.2.0 took for a member")
    seen = tuple(identify(process.pid) for process in bystanders.roles)
    member = sandbox.spawn(["sleep", "120"], env={"MCPTOP_GENERATION": "c0ffee"})
    entry = LedgerEntry(server="s", number=1, instance=1, started=1, keeper="0:0:", seen=seen)
    sandbox.state.mkdir(mode=0o700)
    with closing(Store(str(sandbox.state))) as store:
        store.put(Table.LEDGER, "c0ffee", entry)
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    assert ended(sandbox, "s").reason == "its supervisor was killed"
    assert (bystanders.signalled(), is_live(member.pid)) == ([], False)


def test_an_inherited_orphan_is_left_and_reported(sandbox):
    bystanders = Bystanders(sandbox)
    sandbox.write_config([server_entry("s")])
    bystanders.start_with_job(mcptop_argv("serve"), under_parent=False)
    until(sandbox.supervisor_pid, "the supervisor to answer")
    keeper = psutil.Process(ready(sandbox, "s").pid).ppid()
    bystanders.add_orphan()
    kill(keeper)
    ended(sandbox, "s")
    assert bystanders.signalled() == []
    orphan = list(bystanders.roles)[-1].pid
    assert f"not ended: pid {orphan} " in " ".join(messages_of(sandbox, "warning"))


@pytest.mark.parametrize("then", ["exit", "exec sleep 120"])
def test_a_daemon_that_on_alert_started_is_left(sandbox, then):
    note = sandbox.path / "daemon"
    script = f"[ -e {note} ] && exit; (env -i --block-signal setsid sleep 120 & echo $! >{note})"
    servers = [server_entry("s"), server_entry("tripping", max_crashes=1)]
    sandbox.write_config(servers, supervisor={"on_alert": ["sh", "-c", f"{script}; {then}"]})
    sandbox.serve()
    sandbox.cleanup.callback(sandbox.end_descendants)
    keeper = psutil.Process(ready(sandbox, "s").pid).ppid()
    kill(ready(sandbox, "tripping").pid)
    daemon = psutil.Process(int(until(lambda: note.exists() and note.read_text())))
    until(lambda: daemon.name() == "sleep" and daemon.ppid() == sandbox.supervisor_pid())
    (bystanders := Bystanders(sandbox)).adopt("the daemon", daemon.pid)
    kill(keeper)
    ended(sandbox, "s")
    assert bystanders.signalled() == []


def test_an_unmarked_orphan_that_only_the_keeper_can_have_left_is_ended(sandbox):
    gate, note = sandbox.path / "gate", sandbox.path / "daemon"
    os.mkfifo(gate)
    daemon = f"env -i setsid sleep 120 & echo $! >{note}"
    script = f'(read line <{gate}; {daemon}) >/dev/null 2>&1 & exec "$@"'
    sandbox.write_config([entry("s", ["sh", "-c", script, "sh", *server_argv()], max_crashes=1)])
    supervisor = sandbox.serve()
    keeper = psutil.Process(ready(sandbox, "s").pid).ppid()
    # Stopped, the supervisor cannot see the daemon in a measurement.
    supervisor.send_signal(signal.SIGSTOP)
    gate.write_text("\n")
    orphan = psutil.Process(int(until(lambda: note.exists() and note.read_text())))
    until(lambda: orphan.name() == "sleep" and orphan.ppid() == keeper)
    kill(keeper)
    until(lambda: not is_live(keeper))
    supervisor.send_signal(signal.SIGCONT)
    ended(sandbox, "s")
    assert not is_live(orphan)
