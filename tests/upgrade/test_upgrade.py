"""The latest release is running, with clients, when the working tree is installed over it."""

import json
import os
import signal
import subprocess

import pytest

from mcptop.control.client import NoSupervisor
from tests.support import sharing
from tests.support.fixtures import CHECKOUT, server_argv, server_entry
from tests.support.leftovers import is_live
from tests.support.supervised import ended, ready, survivors
from tests.support.waiting import until
from tests.upgrade.fields import plain, released_part
from tests.upgrade.installation import Installation

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

CRASHER = server_entry("crasher", "--exit-at-start", "--reason", "no key", max_crashes=2)
ROOTS = {"roots": {}}


class Mcptop(Installation):
    def wrapped(self, name, era="legacy"):
        return self.wrap(name, server_argv()).open(era, ROOTS)

    def refused(self):
        """The error of a wrapped server that cannot start, in a terminal of tmux."""
        env = os.environ | {"TMUX_PANE": "%1"}
        client = self.wrap("broken", server_argv("--exit-at-start"), env=env)
        error = client.request("initialize", {"protocolVersion": "2025-11-25"})["error"]
        client.close_stdin()
        client.process.wait(60)
        return error["message"]

    def connected(self, name):
        return self._sandbox.wire([self.program, "connect", name]).open()


def sources(package):
    return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}


def pids(clients):
    """Of the servers that answer a call from each."""
    return [client.whoami()["pid"] for client in clients]


def assert_pinned_and_tripped(mcptop):
    servers = {each["name"]: each for each in json.loads(mcptop.run("status", "--json"))["servers"]}
    assert (servers["pinned"]["state"], servers["crasher"]["state"]) == ("pinned", "tripped")
    assert servers["crasher"]["breaker"]["reason"] == "exit 1: no key"
    assert [each["number"] for each in servers["crasher"]["generations"]] == [1, 2]
    assert "no key" in mcptop.run("logs", "crasher")


def assert_its_age_is_explained(sandbox, mcptop):
    def said(*arguments):
        done = subprocess.run([mcptop.program, *arguments], capture_output=True, text=True)
        return done.stdout + done.stderr

    until(lambda: not is_new_supervisor(sandbox), "the supervisor to notice the new files")
    status = " ".join(said("status").split())
    assert status.count("is older") == 1 and "It hands over" in status
    assert "cannot do this. Restart `mcptop serve`" in said("sleep")
    assert "rejects the whole config" in said("set", "legacy", "stateless", "true")
    assert "rejects the whole config" in said("reload")
    assert "Applied." in said("set", "legacy", "stateless", "unset")


def is_new_supervisor(sandbox):
    """True if a supervisor answers that has loaded the files that are installed now."""
    try:
        return not any("older" in warning for warning in sandbox.status().supervisor.warnings)
    except NoSupervisor:
        return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_clients_and_state_come_through_an_upgrade(sandbox, ending):
    mcptop = Mcptop(sandbox)
    servers = [CRASHER, server_entry("pinned"), server_entry("shared")]
    policy = {"broken": {"max_crashes": 1}}
    sandbox.write_config(servers, defaults={"cooldown": "off", "drain_timeout": 1}, policy=policy)
    old_supervisor = mcptop.serve()
    ready(sandbox, "pinned")
    mcptop.run("pin", "pinned")
    ended(sandbox, "crasher", 2)
    mcptop.refused()
    old = [mcptop.wrapped("legacy"), mcptop.wrapped("modern", "modern"), mcptop.connected("shared")]
    old[0].request("logging/setLevel", {"level": "debug"})
    first = pids(old)
    assert_pinned_and_tripped(mcptop)

    mcptop.install(CHECKOUT)
    assert sources(mcptop.package) == sources(CHECKOUT / "tui/mcptop")
    assert pids(old) == first
    assert_its_age_is_explained(sandbox, mcptop)

    # New keepers under the old supervisor: one from an old shim, and one of its own.
    for client in (old[0], old[2]):
        assert "crashed" in client.call("crash")["error"]["message"]
    second = pids(old)
    assert [pid in first for pid in second] == [False, True, False]

    new = [mcptop.wrapped("later"), mcptop.connected("shared")]
    before = pids(old + new)
    assert before[:3] == second
    assert_pinned_and_tripped(mcptop)
    assert sandbox.supervisor_pid() == old_supervisor.pid
    events = list(map(json.loads, mcptop.run("events", "--json").splitlines()))

    # The waiting shims start its successor, from the new files.
    interrupted = old[0].begin_call("slow", seconds=100)
    old[0].request("ping")
    old_supervisor.send_signal(ending)
    assert old_supervisor.wait(60) == (0 if ending == signal.SIGTERM else -ending)
    until(sandbox.supervisor_pid, "a new supervisor")
    assert old[0].response(interrupted)["error"]["code"] == -31000
    assert [client.call("whoami")["error"]["code"] for client in old + new] == [-31008] * 5
    assert not set(pids(old + new)) & set(before)
    until(lambda: not survivors(before), "the old servers to go")
    resumed = old[0].whoami()
    assert (resumed["initialize"]["capabilities"], resumed["log_level"]) == (ROOTS, "debug")
    assert old[1].whoami()["era"] == "modern"
    assert_pinned_and_tripped(mcptop)
    assert "is tripped" in mcptop.refused()
    assert len(sandbox.server("broken").generations) == 1
    assert released_part(plain(sandbox.events()[: len(events)]), events) == events
    assert [sandbox.server(name).breaker.crashes for name in ("legacy", "modern")] == [1, 0]
    assert [each.number for each in sandbox.server("legacy").generations] == [1, 2, 3]
    assert not [event for event in sandbox.events() if "internal error" in event.message]

    for client in old + new:
        client.close_stdin()
    assert [client.process.wait(60) for client in old + new] == [0] * 5
    mcptop.run("shutdown")


@pytest.mark.parametrize("kind", ["on demand", "serve"])
def test_the_release_hands_over_by_itself_and_its_daemons_stay_while_in_use(sandbox, kind):
    mcptop = Mcptop(sandbox)
    served = mcptop.serve() if kind == "serve" else None
    unused = mcptop.wrapped("unused")
    unused.request("tools/list")
    clients, links, daemons = {}, {}, {}
    for name in ("early", "late"):
        argv = sharing.sharing_argv(sandbox.path, server_argv(), name)
        clients[name] = mcptop.wrap(name, argv).open()
        clients[name].whoami()
        links[name] = sandbox.cleanup.enter_context(sharing.dial(sandbox.path, name))
        daemons[name] = sharing.pid_of(sandbox.path, name)
    # This daemon gets a warden of the release. The other one's old keeper starts a new warden.
    clients["early"].close_stdin()
    until(lambda: sandbox.server("early").in_use)

    mcptop.install(CHECKOUT)
    until(lambda: not is_new_supervisor(sandbox), "the supervisor to notice the new files")
    assert clients["late"].text("echo", text="still up") == "still up"
    clients["late"].close_stdin()
    until(lambda: is_new_supervisor(sandbox), "the handover", timeout=90)

    if served is not None:
        # While `serve` loads the new files, a shim may start a supervisor, which `serve` replaces.
        until(lambda: sandbox.supervisor_pid() == served.pid, "serve to answer again")
    # A client that had called nothing has lost nothing, and gets no error.
    assert unused.whoami()["initialize"]["capabilities"] == ROOTS
    for name, pid in daemons.items():
        assert [each.pid for each in sandbox.server(name).in_use] == [pid]
        assert sharing.echoes(links[name])
        links[name].close()
    until(lambda: not any(map(is_live, daemons.values())), "the daemons to end with their peers")
    assert not [event for event in sandbox.events() if "internal error" in event.message]
    unused.close_stdin()
    assert unused.process.wait(60) == 0
