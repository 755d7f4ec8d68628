"""What is deleted under a running supervisor is made again from its memory."""

import shutil
import signal

import psutil
import pytest

from mcptop.control import messages
from tests.support.fixtures import server_entry
from tests.support.signals import kill
from tests.support.supervised import messages_of, survivors, wrapped
from tests.support.waiting import until


def delete(sandbox, what):
    shutil.rmtree(sandbox.state) if what == "folder" else (sandbox.state / what).unlink()


def has_repaired(sandbox, pid):
    is_back = sandbox.supervisor_pid() == pid
    return is_back and any("made again" in text for text in messages_of(sandbox, "warning"))


@pytest.mark.parametrize(
    "what", ["control.sock", "supervisor.lock", "state.db", "state.db-wal", "folder"]
)
def test_restarts_pins_and_handshakes_outlive_a_deletion(sandbox, what):
    sandbox.write_config([server_entry("off")])
    client = wrapped(sandbox).open()
    pid = sandbox.supervisor_pid()
    sandbox.ask(messages.Pin(server="off"))
    delete(sandbox, what)
    client.call("crash")
    assert client.whoami()["initialized"]
    until(lambda: has_repaired(sandbox, pid), "the repair")

    kill(pid)
    until(lambda: sandbox.supervisor_pid() not in (None, pid), "a successor")
    assert client.expect_loss().whoami()["initialized"]
    assert sandbox.server("off").state == "pinned"


@pytest.mark.parametrize("rival", ["shim", "serve"])
def test_a_supervisor_that_starts_in_the_gap_loses_no_session(sandbox, rival):
    client = wrapped(sandbox).open()
    first = psutil.Process(sandbox.supervisor_pid())
    pid = client.whoami()["pid"]
    first.send_signal(signal.SIGSTOP)
    delete(sandbox, "folder")
    sandbox.serve() if rival == "serve" else None
    other = wrapped(sandbox, name="other").open()
    second = sandbox.supervisor_pid()
    first.send_signal(signal.SIGCONT)
    until(lambda: len(survivors([first, second])) == 1, "one of them to leave")
    assert survivors([first.pid, second]) == [second if rival == "serve" else first.pid]
    assert (client.whoami()["pid"] == pid) == (rival == "shim")
    assert client.whoami()["initialized"] and other.whoami()["initialized"]
