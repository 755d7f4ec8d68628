"""What a tool launched for the user outlives its generation, and the server's helpers do not."""

import json
import os
import shlex
import shutil
import signal
import socket
import sys
from contextlib import suppress

import psutil
import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from tests.support import launching_server
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.supervised import (
    ended,
    generations,
    messages_of,
    others,
    ready,
    survivors,
    wrapped,
)
from tests.support.waiting import until

QUIET = "</dev/null >/dev/null 2>&1"
# Each line prints the pid of a `sleep 100`.
EDITOR = f"setsid sleep 100 {QUIET} & echo $!"
NOHUP = "nohup sleep 100 & echo $!"
PLAIN = f"sleep 100 {QUIET} & echo $!"
ON_PIPES = "setsid sleep 100 & echo $!; wait"
DIAL = (
    "import os, socket, sys; link = socket.socket(socket.AF_UNIX); link.connect(sys.argv[1]); "
    "link.set_inheritable(True); os.execvp('sleep', ['sleep', '100'])"
)

pytestmark = pytest.mark.linux


@pytest.fixture
def sandbox(sandbox):
    sandbox.write_config(defaults={"stop_timeout": 0.5})
    yield sandbox
    # Only the jobs are ended here, so the sandbox still proves that their wardens go.
    for process in sandbox.descendants():
        with suppress(ProcessLookupError):
            if is_sleep(process.pid):
                kill(process.pid)


def command_of(pid):
    try:
        return " ".join(psutil.Process(pid).cmdline())
    except psutil.Error:
        return ""


def is_sleep(pid):
    return command_of(pid) == "sleep 100"


def connect(sandbox, *start_up, prefix=()):
    argv = [*prefix, sys.executable, "-I", "-S", launching_server.__file__, *start_up]
    return wrapped(sandbox, name="s", argv=argv).open()


def launch(client, line, tool="launch", **options):
    pid = int(client.text(tool, line=line, **options))
    until(lambda: is_sleep(pid), "it to be running")
    return pid


def listed(sandbox):
    server = sandbox.server("s")
    return {job.pid: job.tool for job in server.left_running} if server else {}


def wardens(sandbox):
    return [p.pid for p in sandbox.descendants() if "--left-running" in command_of(p.pid)]


def leave(sandbox, *lines):
    client = connect(sandbox)
    pids = [launch(client, line) for line in lines]
    client.close()
    until(lambda: set(pids) <= set(listed(sandbox)), "them to be listed")
    until(lambda: not generations(sandbox, "s", "ready", "stopping"), "its generation to end")
    return pids


def scene(sandbox):
    """Returns a client, what its tools have launched for the user, and the server's helpers."""
    started = sandbox.path / "started"
    client = connect(sandbox, f"({EDITOR}; {NOHUP}) >{started} 2>&1")
    users = {launch(client, EDITOR, "edit"): "edit", launch(client, NOHUP, "job", hold=True): "job"}
    helpers = [launch(client, PLAIN), launch(client, ON_PIPES, hold=True)]
    return client, users, [*helpers, *map(int, started.read_text().split())]


@pytest.mark.parametrize(
    "ending", ["quit", "crash", "kill", "pin", "budget", "keeper", "supervisor", "both"]
)
def test_it_outlives_every_ending_and_no_helper_does(sandbox, backend, ending):
    supervisor = sandbox.serve()
    client, users, helpers = scene(sandbox)
    keeper = psutil.Process(ready(sandbox, "s").pid).ppid()
    match ending:
        case "quit":
            client.close()
        case "crash":
            client.call("crash")
        case "kill":
            sandbox.ask(messages.Kill(server="s"))
        case "pin":
            sandbox.ask(messages.Pin(server="s"))
        case "budget":
            sandbox.write_config(defaults={"stop_timeout": 0.5, "max_processes": 2})
        case "keeper":
            kill(keeper, signal.SIGKILL)
        case _:
            supervisor.send_signal(signal.SIGSTOP)
            if ending == "both":
                kill(keeper, signal.SIGKILL)
            client.process.kill()
            supervisor.kill()
            supervisor.wait()
            sandbox.serve()
    ended(sandbox, "s")
    assert survivors([*users, *helpers]) == list(users)
    assert listed(sandbox) == users


@pytest.mark.parametrize("ending", ["quit", "crash", "kill"])
def test_a_keeper_alone_leaves_it_too(sandbox, backend, ending):
    sandbox.state.write_text("a file where the state folder should be")
    client, users, helpers = scene(sandbox)
    if ending == "crash":
        client.begin_call("crash")
    else:
        client.process.kill() if ending == "kill" else client.close()
    until(lambda: wardens(sandbox), "its warden")
    assert survivors([*users, *helpers]) == list(users)

    sandbox.state.unlink()
    sandbox.serve()
    assert listed(sandbox) == users


def test_it_is_listed_everywhere_until_it_exits_with_or_without_a_supervisor(sandbox, backend):
    client = connect(sandbox)
    pid = launch(client, EDITOR, "open_editor")
    client.close()
    until(lambda: sandbox.supervisor_pid() is None and wardens(sandbox), "the supervisor to go")
    sentence = (
        f"s: pid {pid} was left running by the tool `open_editor`: sleep 100\n"
        f"`mcptop reap {pid} --yes` ends it."
    )
    for command in (("reap", "--yes"), ("kill", "s", "--force"), ("shutdown",)):
        assert sentence in sandbox.run(*command).stdout, command
    done = sandbox.run("status")
    assert (done.returncode, done.stdout.strip()) == (3, sentence)
    assert f"`s`: pid {pid}, `sleep`, started by `open_editor`." in sandbox.run("report").stdout

    supervisor = sandbox.serve()
    assert sentence in sandbox.run("status").stdout
    assert sentence in sandbox.run("kill", "s").stdout
    assert sentence in sandbox.run("shutdown").stdout
    supervisor.wait(30)
    supervisor = sandbox.serve()
    (server,) = json.loads(sandbox.run("status", "--json").stdout)["servers"]
    job = {"pid": pid, "tool": "open_editor", "command": "sleep 100", "generation": 1}
    assert server["left_running"] == [job]
    assert messages_of(sandbox, "kept") == [f"pid {pid} is left running: open_editor started it"]

    kill(pid, signal.SIGTERM)
    until(lambda: not listed(sandbox) and not others(sandbox, supervisor), "all of it to go")


@pytest.mark.parametrize("cause", ["released", "slept"])
def test_a_browser_on_the_display_is_left_though_no_call_started_it(sandbox, backend, cause):
    sandbox.serve()
    lines = []
    for name in ("wayland-0", "other"):
        listener = sandbox.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path := str(sandbox.path / name))
        listener.listen()
        listener.settimeout(30)
        dial = shlex.join([sys.executable, "-I", "-S", "-c", DIAL, path])
        lines.append((listener, f"{dial} {QUIET} & echo $! >>{sandbox.path}/pids"))
    client = connect(sandbox, *(line for _, line in lines))
    for listener, _ in lines:
        sandbox.cleanup.enter_context(listener.accept()[0])
    browser, helper = map(int, (sandbox.path / "pids").read_text().split())
    until(lambda: is_sleep(browser) and is_sleep(helper))
    if cause == "slept":
        sandbox.write_config(defaults={"stop_timeout": 0.5, "lazy": True, "unused_timeout": 0.2})
    else:
        client.close()
    assert ended(sandbox, "s").cause == cause
    assert (listed(sandbox), survivors([browser, helper])) == ({browser: None}, [browser])


def test_a_browser_on_a_forwarded_display_is_left(sandbox, backend):
    sandbox.serve()
    display, other = (
        sandbox.cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
    )
    code = DIAL.replace("socket.AF_UNIX", "").replace("sys.argv[1]", "('127.0.0.1', PORT)")
    lines = []
    for listener in (display, other):
        listener.settimeout(30)
        own = code.replace("PORT", str(listener.getsockname()[1]))
        dial = shlex.join([sys.executable, "-I", "-S", "-c", own])
        lines.append(f"{dial} {QUIET} & echo $! >>{sandbox.path}/pids")
    variable = f"DISPLAY=localhost:{display.getsockname()[1] - 6000}.0"
    client = connect(sandbox, *lines, prefix=["env", variable])
    for listener in (display, other):
        sandbox.cleanup.enter_context(listener.accept()[0])
    browser, helper = map(int, (sandbox.path / "pids").read_text().split())
    until(lambda: is_sleep(browser) and is_sleep(helper))
    client.close()
    assert ended(sandbox, "s").cause == "released"
    assert (listed(sandbox), survivors([browser, helper])) == ({browser: None}, [browser])


def test_a_pipe_that_the_living_server_has_closed_is_no_tie(sandbox, backend):
    sandbox.serve()
    (pid,) = leave(sandbox, "setsid sleep 100 & echo $!")
    assert is_live(pid)


def test_a_server_under_nohup_still_loses_its_helpers(sandbox, backend):
    sandbox.serve()
    client = connect(sandbox, prefix=["nohup"])
    helper = launch(client, "sleep 100 & echo $!; wait", hold=True)
    job = launch(client, f"nohup sleep 100 {QUIET} & echo $!")
    client.close()
    ended(sandbox, "s")
    assert survivors([helper, job]) == [job]


def test_a_nohup_job_that_restores_sighup_as_node_does_is_left(sandbox, backend):
    sandbox.serve()
    restore = (
        "import os, signal; signal.signal(1, signal.SIG_DFL); os.execvp('sleep', ['sleep', '100'])"
    )
    (pid,) = leave(sandbox, f"nohup {sys.executable} -c {shlex.quote(restore)} {QUIET} & echo $!")
    assert is_live(pid)


def test_its_later_daemon_is_listed_and_is_safe_from_the_next_sweep(sandbox, backend):
    supervisor = sandbox.serve()
    gate, client = sandbox.path / "gate", connect(sandbox)
    os.mkfifo(gate)
    later = f"read -t 100 <>{gate}; setsid sleep 100 2> >(:) & echo $! >{sandbox.path}/pid"
    job = int(client.text("launch", line=f"setsid bash -c {shlex.quote(later)} {QUIET} & echo $!"))
    until(lambda: os.getsid(job) == job and psutil.Process(job).num_fds() > 3)
    supervisor.send_signal(signal.SIGSTOP)
    client.process.kill()
    supervisor.kill()
    first = until(lambda: wardens(sandbox), "its warden")
    gate.write_text("go\n")
    until(lambda: not survivors([job, *first]), "the job and its first warden to go")
    daemon = int((sandbox.path / "pid").read_text())

    sandbox.serve()
    ended(sandbox, "s")
    assert (listed(sandbox), is_live(daemon)) == ({daemon: "launch"}, True)


def test_a_killed_warden_is_replaced_and_takes_nothing_with_it(sandbox, backend):
    sandbox.serve()
    (pid,) = leave(sandbox, EDITOR)
    for number in (signal.SIGTERM, signal.SIGKILL):
        (warden,) = wardens(sandbox)
        kill(warden, number)
        until(lambda warden=warden: listed(sandbox) and wardens(sandbox) not in ([], [warden]))
        assert (listed(sandbox), is_live(pid)) == ({pid: "launch"}, True)


def test_only_the_users_word_ends_it(sandbox, backend):
    sandbox.serve()
    parent = f"setsid bash -c 'sleep 100 & exec sleep 100' {QUIET} & echo $!"
    reaped, keyed, forced = leave(sandbox, parent, NOHUP, EDITOR)
    (child,) = psutil.Process(reaped).children()
    client = connect(sandbox)
    live = launch(client, EDITOR)
    assert sandbox.run("reap", str(reaped)).returncode == 0
    assert len(survivors([reaped, keyed, forced])) == 3

    assert sandbox.run("reap", str(reaped), "--yes").returncode == 0
    assert survivors([reaped, child.pid, keyed, forced]) == [keyed, forced]
    with pytest.raises(RefusedError, match="was not left running"):
        sandbox.ask(messages.EndLeftRunning(server="s", pid=live))
    sandbox.ask(messages.EndLeftRunning(server="s", pid=keyed))
    assert survivors([keyed, forced, live]) == [forced, live]
    sandbox.ask(messages.Kill(server="s", force=True))
    assert (survivors([forced, live]), listed(sandbox)) == ([], {})


def test_reap_leaves_a_job_that_looks_like_an_orphaned_server(sandbox, any_backend):
    supervisor = sandbox.serve()
    (script := sandbox.path / "mcp-server-job.py").write_text("import time; time.sleep(100)")
    client = connect(sandbox)
    line = f"nohup {sys.executable} {script} <&0 2>/dev/null & echo $!"
    job = int(client.text("launch", line=line))
    until(lambda: command_of(job).startswith(sys.executable))
    client.close()
    until(lambda: job in listed(sandbox))
    sandbox.run("reap", "--yes")
    assert is_live(job)

    # Only its warden keeps it from being taken for an orphan.
    supervisor.terminate()
    supervisor.wait(30)
    kill(*wardens(sandbox))
    until(lambda: not wardens(sandbox))
    sandbox.run("reap", "--yes")
    assert not is_live(job)


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_tmux_server_is_left_with_its_panes_as_one_job(sandbox, backend):
    sandbox.serve()
    client, tmux = connect(sandbox), f"tmux -f /dev/null -S {sandbox.path}/tmux"
    line = f"{tmux} new -d -P -F '#{{pid}} #{{pane_pid}}' sleep 100"
    server, pane = map(int, client.text("terminal", line=line).split())
    until(lambda: is_sleep(pane))
    client.close()
    ended(sandbox, "s")
    assert (listed(sandbox), survivors([server, pane])) == ({server: "terminal"}, [server, pane])


def test_more_than_eight_are_a_warning_and_all_stay(sandbox):
    sandbox.serve()
    pids = leave(sandbox, *[EDITOR] * 8)
    assert sandbox.server("s").warnings == ()
    pids += leave(sandbox, EDITOR)
    (warning,) = sandbox.server("s").warnings
    assert "left 9 processes running" in warning
    until(lambda: warning in messages_of(sandbox, "warning"), "its event")
    assert survivors(pids) == pids


def test_its_command_is_masked_and_is_in_no_event_or_report(sandbox):
    secret = "c8Zq1vXk4TnB7yLw"
    sandbox.serve()
    client = connect(sandbox, prefix=["env", f"SHOP_TOKEN={secret}"])
    line = f"setsid sh -c 'sleep 100; true' {secret} private-word {QUIET} & echo $!"
    pid = int(client.text("launch", line=line))
    until(lambda: psutil.Process(pid).children())
    client.close()
    until(lambda: listed(sandbox))
    (job,) = sandbox.server("s").left_running
    assert "private-word" in job.command and secret not in job.command
    assert "private-word" not in str(sandbox.events()) + sandbox.run("report").stdout


@pytest.mark.parametrize("prefix", [(), ("sh", "-c", '"$@"; exit', "sh")], ids=["bare", "launcher"])
def test_a_job_that_was_reported_just_before_the_first_signal_stays(sandbox, backend, prefix):
    sandbox.serve()
    client = connect(sandbox, prefix=prefix)
    keeper = psutil.Process(ready(sandbox, "s").pid).ppid()
    line = f"sleep 0.004; trap '' HUP; sleep 100 {QUIET} & echo $!"
    first, *later = [client.begin_call("launch", line=line) for _ in range(60)]
    answers = [client.response(first)]
    kill(keeper, signal.SIGTERM)
    answers += map(client.response, later)
    ended(sandbox, "s")
    jobs = [int(each["result"]["content"][0]["text"]) for each in answers if "result" in each]
    assert jobs and survivors(jobs) == jobs
    until(lambda: not any(command_of(p.pid).startswith("bash") for p in sandbox.descendants()))
