"""The report is up to date wherever it is asked for, and quotes a server only on request."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from mcptop import home
from mcptop.control import messages
from mcptop.control.client import ControlClient
from mcptop.control.status import EventKind
from mcptop.history.figures import PastEvent
from mcptop.history.released_events import detail_of
from tests.support.fixtures import mcptop_argv, server_argv
from tests.support.supervised import ended, wrapped


def test_the_apps_report_has_the_latest_calls_of_a_supervisor_with_its_own_socket(sandbox):
    own = str(sandbox.home / "own.sock")
    argv = mcptop_argv("run", "--name", "shop", "--socket", own, "--", *server_argv())
    client = sandbox.wire(argv).open()
    for _ in range(3):
        client.text("echo")
    report = asyncio.run(ControlClient(own).ask(messages.GetReport(), messages.Report)).text
    [row] = (line for line in report.splitlines() if line.startswith("| `shop` |"))
    assert "| 3 | 0 |" in row


def test_no_report_quotes_a_server_unless_it_is_asked_to(sandbox):
    client = wrapped(sandbox, "--banner", "serving Ada Lovelace", name="s").open()
    client.call("crash", message="no rows for Grace Hopper")
    ended(sandbox, "s")
    for report in (sandbox.run("report").stdout, sandbox.ask(messages.GetReport()).text):
        assert "Lovelace" not in report and "Hopper" not in report
        assert "`exit 1 (while running crash)`" in report and "what is not MCP" in report
        assert "`mcptop report --with-logs` quotes it" in report
    report = sandbox.run("report", "--with-logs").stdout
    assert "serving Ada Lovelace" in report and "left out" not in report
    assert "`exit 1: no rows for Grace Hopper (while running crash)`" in report


def test_a_list_of_tools_that_was_cut_is_said_to_be(sandbox):
    for name, number in (("long", 1100), ("short", 3)):
        aliases = [f"--alias=t{index}=echo" for index in range(number)]
        wrapped(sandbox, *aliases, name=name).open().request("tools/list")
    for command in ("tools", "report"):
        assert "first 1,024 tools are recorded" in sandbox.run(command, "long").stdout
    long, short = json.loads(sandbox.run("tools", "--json").stdout)["servers"]
    assert "1,024" in long["incomplete"] and short["incomplete"] is None


@pytest.mark.parametrize(
    ("reason", "own"),
    [
        ("killed by SIGKILL", "killed by SIGKILL"),
        ("103 fds, over max_fds (100)", "103 fds, over max_fds (100)"),
        ("refused the handshake: Ada has no seat", "refused the handshake"),
        ("exit 1: Error: no Ada (while running a, b)", "exit 1 (while running a, b)"),
        ("exit 1: timeout (while running SELECT Ada)", "exit 1"),
        ("exit 1: x (while running Ada) (while running a)", "exit 1 (while running a)"),
    ],
)
def test_only_mcptops_own_part_of_a_crashs_reason_is_kept(reason, own):
    crash = PastEvent(0.0, "s", 1, EventKind.CRASHED.value, reason)
    assert detail_of(crash, {"a", "b"}).own_words == own


def test_a_tool_whose_only_call_was_refused_is_not_said_to_be_never_called(sandbox):
    client = wrapped(sandbox, name="s").open()
    client.request("tools/list")
    sandbox.ask(messages.Pin(server="s"))
    assert "error" in client.call("crash")
    never_called = sandbox.run("report").stdout.partition("## Never called")[2]
    assert "`echo`" in never_called and "`crash`" not in never_called


def test_removing_a_server_is_advised_only_after_days_without_a_call(sandbox):
    supervisor = sandbox.serve()
    wrapped(sandbox, name="s").open().request("tools/list")
    report = sandbox.run("report").stdout
    assert "`s`: the whole server" in report and "Removing" not in report
    supervisor.terminate()
    supervisor.wait()
    with closing(sqlite3.connect(f"{home.state_folder()}/history.db")) as history, history:
        history.execute("UPDATE generations SET started = started - 4 * 86400")
    assert "`s` has had no call in 4 d. Removing it" in sandbox.run("report").stdout
