"""A detached process that others are connected to outlives its generation, but not its peers."""

import json
import signal

import psutil
import pytest

from mcptop.control import messages
from tests.support import sharing
from tests.support.fixtures import entry, server_argv
from tests.support.leftovers import is_live
from tests.support.sharing import echoes, sharing_argv
from tests.support.signals import kill
from tests.support.supervised import TINY, ended, messages_of, others, ready, survivors, wrapped
from tests.support.waiting import until


def server(sandbox, name="s", daemon="d", kind="unix", traits="setsid", **policy):
    argv = sharing_argv(sandbox.path, ["/bin/sh", "-c", TINY, "tiny", "/no"], daemon, kind, traits)
    return entry(name, argv, **{"stop_timeout": 0.5} | policy)


def dial(sandbox, name="d"):
    """The test itself is the outside peer."""
    pid = until(lambda: sharing.pid_of(sandbox.path, name), "the daemon")
    return pid, sandbox.cleanup.enter_context(sharing.dial(sandbox.path, name))


def in_use(sandbox, name="s"):
    return [each.pid for each in sandbox.server(name).in_use]


def wardens(sandbox):
    def is_warden(process):
        try:
            return any(word.endswith("warden.py") for word in process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_warden, sandbox.descendants()))


def start(sandbox, **options):
    sandbox.write_config([server(sandbox, **options)])
    supervisor = sandbox.serve()
    return supervisor, *measured(sandbox)


def measured(sandbox):
    """Without a subreaper, a daemon with no environment is known only once it has been seen."""
    daemon, link = dial(sandbox)
    until(lambda: daemon in [process.pid for process in ready(sandbox, "s").processes])
    return daemon, link


def kept(sandbox, **options):
    """Its generation is over, and no successor is connected to it."""
    supervisor, daemon, link = start(sandbox, **options)
    sandbox.write_config([server(sandbox, **options, enabled=False)])
    sandbox.ask(messages.Reload())
    ended(sandbox, "s")
    assert in_use(sandbox) == [daemon]
    return supervisor, daemon, link


@pytest.mark.parametrize(
    ("kind", "traits"),
    [("unix", "setsid,child,clear-env"), ("tcp", "setpgid,child,deaf"), ("tcp6", "setsid,child")],
)
def test_it_is_kept_and_shown_until_its_last_peer_has_gone(sandbox, backend, kind, traits):
    supervisor, daemon, link = kept(sandbox, kind=kind, traits=traits)
    (child,) = psutil.Process(daemon).children()
    _, last = dial(sandbox)
    link.close()
    until(lambda: sandbox.server("s").in_use[0].processes, "it to be measured")
    assert f"s: pid {daemon} of #1 is in use (2 processes, " in sandbox.run("status", "-v").stdout
    (shown,) = json.loads(sandbox.run("status", "--json").stdout)["servers"][0]["in_use"]
    assert [process["pid"] for process in shown["processes"]] == [daemon, child.pid]
    assert (echoes(last), ended(sandbox, "s").stragglers) == (True, 0)

    last.close()
    until(lambda: not in_use(sandbox), "it to be ended")
    assert others(sandbox, supervisor) == []
    assert messages_of(sandbox, "kept")[-1] == f"pid {daemon} has ended: it was no longer in use"


@pytest.mark.parametrize("why", ["not detached", "only its own server", "only dials out"])
def test_nothing_else_is_kept(sandbox, backend, why):
    outsider = sandbox.spawn([*sharing.SCRIPT, "daemon", sandbox.path, "o", "tcp", "none"])
    until(lambda: sharing.pid_of(sandbox.path, "o"))
    supervisor, _, link = start(sandbox, traits="none" if why == "not detached" else "setsid")
    if why == "only dials out":
        assert echoes(link, b"o")
    if why != "not detached":
        link.close()
    sandbox.write_config([])
    sandbox.ask(messages.Reload())
    assert messages_of(sandbox, "kept") == []
    until(lambda: not others(sandbox, supervisor, outsider), "the keeper to exit")


def test_it_holds_up_neither_its_shims_next_start_nor_its_exit(sandbox, backend):
    sandbox.serve()
    client = wrapped(sandbox, argv=sharing_argv(sandbox.path, server_argv())).open()
    daemon, link = dial(sandbox)
    assert "error" in client.call("crash")
    assert client.text("echo", text="healed") == "healed"
    client.close()
    assert client.process.wait(30) == 0
    assert (in_use(sandbox, "wrapped"), echoes(link)) == ([daemon], True)


def test_a_copy_that_sleeps_leaves_its_daemon_to_the_newer_one(sandbox, backend):
    sandbox.write_config(defaults={"unused_timeout": "0.2s", "lazy": False})
    sandbox.serve()
    argv = sharing_argv(sandbox.path, server_argv())
    first = wrapped(sandbox, argv=argv).open()
    # The first may fall asleep before the second has connected to the daemon.
    with dial(sandbox)[1]:
        second = wrapped(sandbox, argv=argv).open()
    assert ended(sandbox, "wrapped").cause == "slept"
    assert in_use(sandbox, "wrapped") == [sharing.pid_of(sandbox.path)]
    for client in (first, second):
        client.close()
    until(lambda: not is_live(sharing.pid_of(sandbox.path)), "the daemon to be ended")


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=["ends", "is-killed"])
def test_it_is_known_to_the_next_supervisor_and_ends_with_none(sandbox, backend, signum):
    supervisor, daemon, link = start(sandbox, traits="setsid,clear-env")
    supervisor.send_signal(signum)
    supervisor.wait(30)
    sandbox.write_config([])
    supervisor = sandbox.serve()
    (shown,) = until(lambda: [e for e in sandbox.server("s").in_use if e.processes])
    assert (shown.pid, len(wardens(sandbox))) == (daemon, 1)
    # Its server's secrets are not stored, so its arguments cannot be masked.
    assert " " not in shown.processes[0].command
    assert "1 process in use" in sandbox.ask(messages.Shutdown()).message
    supervisor.wait(30)
    assert echoes(link)
    link.close()
    until(lambda: not sandbox.descendants(), "its warden to end it")


@pytest.mark.parametrize("when", ["running", "kept"])
@pytest.mark.parametrize(
    "command",
    [messages.Pin(server="s"), messages.Kill(server="s", force=True)],
    ids=["pin", "kill"],
)
def test_pin_and_a_forced_kill_end_it_before_they_return(sandbox, backend, command, when):
    _, daemon, _ = (kept if when == "kept" else start)(sandbox, traits="setsid,deaf,child")
    pids = [daemon, psutil.Process(daemon).children()[0].pid]
    sandbox.ask(command)
    assert (survivors(pids), in_use(sandbox)) == ([], [])


@pytest.mark.parametrize("when", ["running", "kept"])
def test_a_broken_budget_ends_it(sandbox, backend, when):
    _, daemon, link = (kept if when == "kept" else start)(sandbox, max_memory="100MB")
    echoes(link, b"!")
    until(lambda: not is_live(daemon), "it to be ended")
    until(lambda: any("over max_memory" in event.message for event in sandbox.events()))


def test_a_server_keeps_eight_at_most(sandbox, backend):
    sandbox.write_config([server(sandbox, daemon="d+")])
    sandbox.serve()
    daemons = []
    for number in range(9):
        ready(sandbox, "s", after=number)
        daemons.append(dial(sandbox, f"d{number}")[0])
        sandbox.ask(messages.Kill(server="s"))
    until(lambda: in_use(sandbox) == daemons[1:], "the oldest to be ended")
    assert survivors(daemons) == daemons[1:]
    assert sandbox.ask(messages.Kill(server="s", generation=2, force=True))
    assert survivors(daemons) == daemons[2:]


def test_two_leftovers_do_not_keep_each_other(sandbox, backend):
    sandbox.write_config([server(sandbox, "s", "a"), server(sandbox, "t", "b", "tcp")])
    supervisor = sandbox.serve()
    (a, to_a), (b, to_b) = dial(sandbox, "a"), dial(sandbox, "b")
    assert (echoes(to_a, b"b"), echoes(to_b, b"a")) == (True, True)
    sandbox.write_config([])
    sandbox.ask(messages.Reload())
    assert (in_use(sandbox, "s"), in_use(sandbox, "t")) == ([a], [b])
    to_a.close()
    to_b.close()
    until(lambda: not others(sandbox, supervisor), "both to be ended")


def test_the_sweep_after_another_keeper_leaves_it(sandbox, backend):
    older = entry("older", server_argv())
    sandbox.write_config([older])
    sandbox.serve()
    keeper = psutil.Process(ready(sandbox, "older").pid).parent()
    sandbox.write_config([older, server(sandbox, traits="setsid,clear-env,child")])
    sandbox.ask(messages.Reload())
    daemon, link = measured(sandbox)
    sandbox.ask(messages.Kill(server="s"))
    pids = [daemon, psutil.Process(daemon).children()[0].pid, wardens(sandbox)[0].pid]
    keeper.kill()
    ended(sandbox, "older")
    assert (survivors(pids), echoes(link)) == (pids, True)


def test_it_outlives_its_own_killed_keeper_and_a_killed_warden(sandbox, backend):
    supervisor, daemon, link = start(sandbox, max_crashes=1)
    kill(psutil.Process(ready(sandbox, "s").pid).ppid())
    ended(sandbox, "s")
    assert in_use(sandbox) == [daemon]
    (warden,) = wardens(sandbox)
    warden.kill()
    until(lambda: len(messages_of(sandbox, "kept")) == 2, "another warden")
    assert (in_use(sandbox), echoes(link)) == ([daemon], True)
    link.close()
    until(lambda: not others(sandbox, supervisor), "it to be ended")


def test_its_servers_secrets_stay_masked(sandbox):
    argv = sharing_argv(sandbox.path, ["/bin/sh", "-c", TINY, "tiny", "hunter2hunter2"])
    sandbox.write_config([entry("s", argv, env={"API_TOKEN": "hunter2hunter2"})])
    sandbox.serve()
    ready(sandbox, "s")
    daemon, _ = dial(sandbox)
    sandbox.ask(messages.Kill(server="s"))
    (process,) = until(lambda: sandbox.server("s").in_use[0].processes)
    assert "hunter2hunter2" in psutil.Process(daemon).cmdline()
    assert ("daemon" in process.command, "hunter2" in process.command) == (True, False)
