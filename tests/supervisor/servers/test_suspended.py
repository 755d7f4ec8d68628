"""A client that is suspended, as by Ctrl-Z, delays nobody else's start."""

import signal
import sys
from pathlib import Path

import psutil
import pytest

from mcptop.control import messages
from tests.support.fixtures import server_argv
from tests.support.signals import kill
from tests.support.supervised import messages_of, ready, wrapped
from tests.support.waiting import until

DEAF_SHIM = """import sys
from mcptop.__main__ import main
from mcptop.shim import entry
entry.WAIT = "exec /bin/cat <&{fd} >/dev/null"
sys.exit(main())"""


def is_stopped(client):
    return psutil.Process(client.process.pid).status() == psutil.STATUS_STOPPED


def suspend(client):
    kill(client.process.pid, signal.SIGSTOP)
    until(lambda: is_stopped(client))


def open_pool(sandbox):
    """Returns the first client of a pool."""
    if sys.platform == "linux" and "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("the tests run in a sandbox that cannot be compared")
    sandbox.write_config(defaults={"pool": "project", "start_timeout": "off"})
    sandbox.serve()
    return wrapped(sandbox).open()


def test_a_pool_starts_through_a_client_that_is_not_suspended(sandbox):
    first = open_pool(sandbox)
    newest = wrapped(sandbox).open()
    assert newest.whoami()["pid"] == first.whoami()["pid"]
    suspend(newest)
    assert "#2 is ready" in sandbox.ask(messages.Restart(server="wrapped")).message
    assert is_stopped(newest)


def test_a_pool_passes_over_a_shim_that_does_not_react(sandbox):
    first = open_pool(sandbox)
    argv = [sys.executable, "-c", DEAF_SHIM, "run", "--name", "wrapped", "--", *server_argv()]
    assert sandbox.wire(argv).open().whoami()["pid"] == first.whoami()["pid"]
    assert "#2 is ready" in sandbox.ask(messages.Restart(server="wrapped")).message


def test_a_suspended_clients_own_start_neither_hangs_nor_counts_as_a_crash(sandbox):
    sandbox.write_config(defaults={"start_timeout": "off"})
    sandbox.serve()
    running, suspended = wrapped(sandbox).open(), wrapped(sandbox).open()
    ready(sandbox, "wrapped", after=1)
    suspend(suspended)
    assert sandbox.ask(messages.Restart(server="wrapped")).message.count("is ready") == 2
    assert running.text("echo", text="here") == "here"
    assert messages_of(sandbox, "crashed") == []
