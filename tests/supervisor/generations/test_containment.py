"""Nothing outlives its generation, however that ends and however its processes hide."""

import ctypes
import os
import resource
import signal
import sys
from pathlib import Path

import psutil
import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from tests.support.fixtures import (
    chain_argv,
    entry,
    install_docker,
    records,
    server_argv,
    server_entry,
    wrapper_argv,
)
from tests.support.signals import kill
from tests.support.supervised import (
    TINY,
    ended,
    fd_count,
    generations,
    logged_pids,
    messages_of,
    others,
    ready,
    send_request,
    survivors,
    wrapped,
)
from tests.support.waiting import until

ESCAPES = [
    "plain",
    "setsid,ignore-term",
    "setpgid,double-fork",
    "daemon",
    "double-fork,clear-env",
    "setsid,clear-env,retitle",
    "stopped,setsid",
    "forking,daemon",
]
# Without a subreaper, nothing ties this one to its generation.
UNTRACEABLE = "daemon,clear-env,retitle"


def escapee(sandbox, backend, **policy):
    """Starts a server behind a wrapper chain, with a helper for each way of escaping."""
    log = sandbox.path / "log"
    traits = ESCAPES + ([UNTRACEABLE, "hopping,daemon"] if backend == "linux" else [])
    helpers = [word for trait in traits for word in ("--helper", trait)]
    flags = ["--log", log, "--crash-once", sandbox.path / "crash", "--on-eof", "ignore", *helpers]
    server = entry("s", chain_argv(server_argv(*flags)), stop_timeout=0.5, **policy)
    sandbox.write_config([server])
    supervisor = sandbox.serve()
    until(lambda: len(records(log, "helper")) == len(traits), "every helper")
    generation = ready(sandbox, "s")
    return supervisor, generation, logged_pids(log) | {p.pid for p in generation.processes}


def test_nothing_is_left_after_a_crash(sandbox, backend):
    supervisor, _, pids = escapee(sandbox, backend, max_crashes=1)
    (sandbox.path / "crash").touch()
    assert ended(sandbox, "s").stragglers >= len(ESCAPES)
    assert survivors(pids) == []
    until(lambda: not others(sandbox, supervisor), "the keeper to exit")


@pytest.mark.parametrize("force", [False, True])
def test_nothing_is_left_after_a_kill_and_a_successor_starts(sandbox, backend, force):
    _, _, pids = escapee(sandbox, backend)
    done = sandbox.ask(messages.Kill(server="s", force=force))
    assert survivors(pids) == []
    assert done.message == "s: killed #1; #2 is ready"
    assert ended(sandbox, "s").cause == "killed"
    assert sandbox.server("s").breaker.crashes == 0


def test_nothing_is_left_after_a_pin(sandbox, backend):
    supervisor, _, pids = escapee(sandbox, backend)
    sandbox.ask(messages.Pin(server="s"))
    assert survivors(pids) == []
    until(lambda: not others(sandbox, supervisor), "the keeper to exit")


def test_nothing_is_left_after_a_reload(sandbox, backend):
    supervisor, _, pids = escapee(sandbox, backend)
    sandbox.write_config([])
    sandbox.ask(messages.Reload())
    assert survivors(pids) == []
    until(lambda: not others(sandbox, supervisor), "the keeper to exit")
    assert sandbox.status().servers == ()


def test_nothing_is_left_once_a_terminated_supervisor_has_exited(sandbox, backend):
    supervisor, _, _ = escapee(sandbox, backend)
    supervisor.terminate()
    assert supervisor.wait(30) == 0
    assert sandbox.descendants() == []


def test_nothing_is_left_after_the_supervisor_is_killed(sandbox, backend):
    supervisor, _, _ = escapee(sandbox, backend)
    supervisor.kill()
    until(lambda: not sandbox.descendants(), "the keeper to end them all")


@pytest.mark.linux
def test_a_keeper_whose_reads_fail_for_a_while_still_ends_everything(sandbox, backend):
    log, switch = sandbox.path / "log", sandbox.path / "switch"
    switch.write_text("none")
    sandbox.write_config([server_entry("s", "--log", log, "--helper", "daemon")])
    script = Path(__file__).with_name("failing_table.py")
    supervisor = sandbox.spawn([sys.executable, script, 1, switch, "serve"])
    until(lambda: len(logged_pids(log)) == 2)
    switch.write_text("short")
    supervisor.kill()
    until(lambda: not sandbox.descendants(), "the keeper to end them all")


def test_nothing_is_left_after_a_keeper_is_killed(sandbox, backend):
    supervisor, generation, pids = escapee(sandbox, backend, max_crashes=1)
    kill(psutil.Process(generation.pid).ppid())
    assert ended(sandbox, "s").reason == "its keeper was killed"
    assert survivors(pids) == []
    assert others(sandbox, supervisor) == []


def test_a_killed_keeper_takes_no_other_servers_processes_with_it(sandbox, backend):
    log = sandbox.path / "log"
    bystander = server_entry("bystander", "--helper", "daemon", "--log", log)
    sandbox.write_config([server_entry("s"), bystander])
    sandbox.serve()
    until(lambda: len(logged_pids(log)) == 2)
    kill(psutil.Process(ready(sandbox, "s").pid).ppid())
    ready(sandbox, "s", after=1)
    assert len(survivors(logged_pids(log))) == 2


def test_the_next_supervisor_sweeps_before_it_starts_a_successor(sandbox, backend):
    log, lock = sandbox.path / "log", sandbox.path / "lock"
    flags = ("--log", log, "--lock", lock, "--on-eof", "ignore", "--ignore-term")
    sandbox.write_config([server_entry("s", *flags, "--helper", "daemon", stop_timeout=0.5)])
    supervisor = sandbox.serve()
    until(lambda: len(logged_pids(log)) == 2)
    keeper, pids = psutil.Process(ready(sandbox, "s").pid).parent(), logged_pids(log)
    supervisor.send_signal(signal.SIGSTOP)
    keeper.kill()
    supervisor.kill()
    supervisor.wait()
    assert len(survivors(pids)) == 2

    sandbox.serve()
    assert ready(sandbox, "s").number == 2
    assert survivors(pids) == []
    assert records(log, "locked-out") == []
    assert ended(sandbox, "s").reason == "its supervisor was killed"


def test_a_wrapped_server_is_swept_when_its_keeper_is_killed(sandbox, backend):
    log = sandbox.path / "log"
    sandbox.serve()
    client = wrapped(sandbox, "--log", log, "--helper", "daemon", "--on-eof", "ignore").open()
    until(lambda: len(logged_pids(log)) == 2)
    pids = logged_pids(log)
    kill(client.whoami()["ppid"])
    ended(sandbox, "wrapped")
    assert survivors(pids) == []
    assert client.expect_loss().text("echo", text="healed") == "healed"
    sandbox.ask(messages.Kill(server="wrapped", force=True))


@pytest.mark.parametrize(
    "flags",
    [("--on-eof", "ignore"), ("--on-eof", "spin", "--ignore-term"), ("--stop-self",)],
    ids=["ignores-eof", "spins-and-ignores-term", "stopped"],
)
def test_a_stubborn_server_gets_term_and_then_kill(sandbox, backend, flags):
    sandbox.write_config([server_entry("s", *flags, stop_timeout=1)])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    if "--stop-self" in flags:
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    sandbox.ask(messages.Pin(server="s"))
    assert survivors([pid]) == []
    expected = signal.SIGKILL if "--ignore-term" in flags else signal.SIGTERM
    assert ended(sandbox, "s").signal == expected


def test_a_chain_that_goes_on_one_term_has_no_stragglers(sandbox, backend):
    argv = chain_argv(server_argv("--on-eof", "ignore"))
    sandbox.write_config([entry("s", argv, stop_timeout=2)])
    sandbox.serve()
    ready(sandbox, "s")
    sandbox.ask(messages.Pin(server="s"))
    assert (ended(sandbox, "s").stragglers, messages_of(sandbox, "warning")) == (0, [])


def test_a_wrapper_that_exits_while_its_child_serves_is_no_crash(sandbox, backend):
    sandbox.serve()
    client = wrapped(sandbox, argv=wrapper_argv(server_argv(), "--exit-first")).open()
    until(lambda: not survivors([ready(sandbox, "wrapped").pid]), "the wrapper to exit")
    pid = client.whoami()["pid"]
    until(lambda: [p.pid for p in ready(sandbox, "wrapped").processes] == [pid], "it alone")
    assert messages_of(sandbox, "crashed") == []
    assert "error" in client.call("crash")
    assert ended(sandbox, "wrapped").cause == "crashed"


def test_a_server_that_closes_stdout_is_ended(sandbox, backend):
    sandbox.write_config([server_entry("s", "--close-stdout", max_crashes=1, stop_timeout=0.5)])
    sandbox.serve()
    generation = ended(sandbox, "s")
    assert (generation.cause, generation.reason) == ("crashed", "closed its stdout")
    assert survivors([generation.pid]) == []


@pytest.mark.parametrize("traits", ["hold-stdout", "hold-stdout,hold-stdin,hold-stderr"])
def test_a_death_is_seen_while_a_helper_holds_the_pipes(sandbox, backend, traits):
    log = sandbox.path / "log"
    flags = ("--helper", traits, "--exit-after-handshake", "--exit-code", 7, "--log", log)
    sandbox.write_config([server_entry("s", *flags, max_crashes=1)])
    sandbox.serve()
    generation = ended(sandbox, "s")
    assert (generation.cause, generation.exit_code, generation.stragglers) == ("crashed", 7, 1)
    assert survivors(logged_pids(log)) == []


def test_a_spared_daemon_stays_and_nothing_else_does(sandbox, backend):
    log = sandbox.path / "log"
    flags = ("--log", log, "--helper", "daemon", "--helper", "setsid")
    sandbox.write_config([server_entry("s", *flags, spare=["*helper.py daemon*"])])
    supervisor = sandbox.serve()
    sandbox.cleanup.callback(sandbox.end_descendants)
    until(lambda: len(logged_pids(log)) == 3)
    ready(sandbox, "s")
    sandbox.ask(messages.Pin(server="s"))
    supervisor.terminate()
    supervisor.wait(30)
    (daemon,) = sandbox.descendants()
    assert "daemon" in daemon.cmdline()


@pytest.mark.parametrize("victim", ["server", "keeper", "supervisor"])
def test_a_container_is_stopped_by_id_and_never_removed(sandbox, victim):
    folder = sandbox.path / "bin"
    docker = install_docker(folder)
    sandbox.write_config([entry("s", [docker, "run", "-i", "image"], max_crashes=1)])
    supervisor = sandbox.serve()
    process = psutil.Process(ready(sandbox, "s").pid)
    (container,) = folder.glob("*.running")
    {"server": process, "keeper": process.parent(), "supervisor": supervisor}[victim].kill()
    until(lambda: not container.exists(), "the container to be stopped")
    calls = [line.split() for line in (folder / "docker.log").read_text().splitlines()]
    assert [call[0] for call in calls] == ["run", "stop"]
    assert calls[1][-1] == container.stem
    until(lambda: not list(sandbox.state.glob("container-*")), "its id file to go")


def test_a_server_gets_the_original_limit_default_signals_and_no_stray_fds(sandbox):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 4096))
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    listing = "for fd in 0 1 2 3 4 5 6 7 8 9; do [ -e /dev/fd/$fd ] && echo $fd >&2; done"
    script = f"ulimit -n >&2; {listing}; kill -USR1 $$"
    sandbox.write_config([entry("s", ["sh", "-c", script], max_crashes=1)])
    sandbox.serve(preexec_fn=lower_limit)
    assert ended(sandbox, "s").signal == signal.SIGUSR1
    limit, *fds = sandbox.logs("s")
    assert limit == "300"
    assert fds == ["0", "1", "2"]
    assert sandbox.status().supervisor.fds.limit == 4096


def test_cancelled_starts_behind_a_wrapper_leave_no_pipe(sandbox, backend):
    """The signal reaches `npm` but not its grandchild, which pins the pipes."""
    flags = ("--never-answer", "--on-eof", "ignore")
    sandbox.write_config([entry("s", chain_argv(server_argv(*flags)), stop_timeout=0.2)])
    supervisor = sandbox.serve()
    sandbox.ask(messages.Pin(server="s"))
    before = fd_count(sandbox, supervisor)
    for depth in (0, 1, 2, 3, 3):
        unpin = send_request(sandbox, messages.Unpin(server="s"))
        until(
            lambda depth=depth: any(
                len(g.processes) >= depth for g in generations(sandbox, "s", "starting")
            )
        )
        sandbox.ask(messages.Pin(server="s"))
        unpin.close()
        until(lambda: not others(sandbox, supervisor), "the keeper to exit")
    until(lambda: fd_count(sandbox, supervisor) == before, "the fds to be back")


def test_500_generations_leave_the_fds_that_it_began_with(sandbox):
    gate, names = sandbox.path / "gate", ["a", "b", "c", "d"]
    argv = ["sh", "-c", TINY, "tiny", gate]
    sandbox.write_config([entry(name, argv, stop_timeout=0.1) for name in names])
    supervisor = sandbox.serve()

    def for_all(request, wait=True):
        links = [send_request(sandbox, request(server=name)) for name in names]
        for link in links:
            with link, link.makefile("rb") as lines:
                assert not wait or (lines.readline() and b'"done"' in lines.readline())

    for_all(messages.Pin)
    before, first = fd_count(sandbox, supervisor), sandbox.server("a").generations[-1].number
    cancelled = 0
    for _ in range(42):
        gate.touch()
        for_all(messages.Unpin, wait=False)
        until(lambda: all(server.state == "starting" for server in sandbox.status().servers))
        for_all(messages.Pin)
        cancelled += sum(s.generations[-1].ready is None for s in sandbox.status().servers)
        gate.unlink()
        for_all(messages.Unpin)
        for_all(messages.Kill)
        for_all(messages.Pin)
    assert sandbox.server("a").generations[-1].number - first == 126
    assert cancelled == 168
    until(lambda: fd_count(sandbox, supervisor) == before, "the fds to be back")
    until(lambda: not others(sandbox, supervisor), "the keepers to exit")


@pytest.mark.linux
def test_a_process_that_outlasts_kill_is_stuck_and_not_replaced(sandbox):
    """A tracer can hold a killed process at its exit, as heavy swapping does."""
    seize, trace_exit, proceed = 0x4206, 0x40, 7
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    if ptrace(seize, pid, 0, trace_exit) != 0:
        pytest.skip("ptrace is not allowed here")
    try:
        with pytest.raises(RefusedError, match="#1 is stuck"):
            sandbox.ask(messages.Kill(server="s", force=True))
        server = sandbox.server("s")
        assert [generation.state for generation in server.generations] == ["stuck"]
        assert "stuck" in server.warnings[0]
        assert "outlasts KILL" in sandbox.serve_log()
    finally:
        kill(pid)
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            ptrace(proceed, pid, 0, 0)
    assert ready(sandbox, "s").number == 2


def test_the_event_about_stragglers_names_their_programs(sandbox, backend):
    argv = ["/bin/sh", "-c", 'sleep 100 & sleep 101 & exec "$@"', "sh", *server_argv()]
    sandbox.write_config([entry("s", argv)])
    sandbox.serve()
    ready(sandbox, "s")
    sandbox.ask(messages.Pin(server="s"))
    assert messages_of(sandbox, "warning") == ["2 stragglers ended: sleep"]
