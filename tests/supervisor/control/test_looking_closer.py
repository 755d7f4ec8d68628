"""What the app asks about one server: its past, its fds, its processes, and a signal for one."""

import json
import os
import sys

import psutil
import pytest

import mcptop
from mcptop.control import messages
from mcptop.control.client import ControlClient, RefusedError
from mcptop.process.system.identity import identify
from tests.support.fixtures import entry, mcptop_argv, server_argv, server_entry
from tests.support.pipes import READ_END, WRITE_END
from tests.support.supervised import connected, ended, messages_of, ready
from tests.support.waiting import until

SECRET = "hunter2-9f8e7d6c5b4a"
# It opens a bit of everything, and becomes the server.
HOLDER = """
import os, socket, subprocess, sys
listener = socket.create_server(("127.0.0.1", 0))
dialled = [socket.create_connection(listener.getsockname()) for _ in range(3)]
accepted = listener.accept()[0]
dropped = listener.accept()[0].close()
local = socket.socket(socket.AF_UNIX)
local.bind("own.sock")
local.listen()
caller = socket.socket(socket.AF_UNIX)
caller.connect("own.sock")
called = local.accept()[0]
files = [open(name, "w") for name in ("notes.db", "notes.db", "a\\x1b[31m" + os.environ["API_KEY"])]
child = subprocess.Popen(["sleep", "120"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
widow, gone = os.pipe()
print(listener.getsockname()[1], file=sys.stderr, flush=True)
for each in (listener, *dialled, accepted, local, caller, called, *files, child.stdin):
    os.set_inheritable(each.fileno(), True)
os.set_inheritable(widow, True)
os.execv(sys.argv[1], sys.argv[1:])
"""


def refusal(sandbox, request):
    with pytest.raises(RefusedError) as caught:
        sandbox.ask(request)
    return str(caught.value)


def test_history_tools_and_report_are_current_when_asked(sandbox):
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    client.request("tools/list")
    client.text("echo", text="hi")
    until(lambda: ready(sandbox, "s").processes)
    client.call("crash")
    ended(sandbox, "s")

    past = sandbox.ask(messages.GetHistory(server="s", span=300))
    assert sum(point.calls for point in past.points) == 2
    assert max(point.fds for point in past.points) >= 3
    assert [(mark.cause, mark.generation) for mark in past.marks] == [("crashed", 1)]
    assert past.until - past.since == pytest.approx(300)
    assert sandbox.ask(messages.GetHistory(server="other", span=300)).points == ()
    fds = sandbox.ask(messages.GetTrends(span=300, width=5)).trends["s"].fds
    assert fds[:4] == (0, 0, 0, 0) and fds[4] >= 3
    tools = {tool.name: tool for tool in sandbox.ask(messages.GetTools(server="s")).tools.tools}
    assert (tools["echo"].calls, tools["crash"].errors, tools["big"].calls) == (1, 1, 0)
    assert "`s` crashed 1 time" in sandbox.ask(messages.GetReport(server="s")).text
    assert "span" in refusal(sandbox, messages.GetHistory(server="s", span=0))
    assert "width" in refusal(sandbox, messages.GetTrends(span=300, width=10**9))


def test_fds_are_named_and_a_process_is_described_without_its_secrets(sandbox, any_backend):
    argv = [sys.executable, "-c", HOLDER, *server_argv("--token", SECRET, "--say", "x " * 900)]
    sandbox.write_config([entry("s", argv, env={"API_KEY": SECRET}, cwd=str(sandbox.path))])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    [child] = psutil.Process(pid).children()
    address = f"127.0.0.1:{sandbox.logs('s')[0]}"

    named = sandbox.ask(messages.GetFds(server="s", pids=(pid, os.getpid())))
    [process] = named.processes
    counts = {(group.kind, group.name): len(group.fds) for group in process.groups}
    assert sum(counts.values()) == psutil.Process(pid).num_fds()
    assert counts.items() >= {
        (("socket", f"TCP listening on {address}"), 1),
        (("socket", f"TCP to {address}"), 2),
        (("socket", f"TCP to {address} (CLOSE_WAIT)"), 1),
        (("socket", f"TCP from 127.0.0.1 to {address}"), 1),
        (("file", f"{sandbox.path}/notes.db"), 2),
        (("pipe", f"{WRITE_END}, other end in sleep[{child.pid}]"), 1),
        (("socket", "unix to own.sock, other end in itself"), 1),
        (("pipe", f"{READ_END}, other end closed"), 1),
    }
    targets = {group.name: group.target for group in process.groups}
    assert targets[f"TCP to {address} (CLOSE_WAIT)"] == f"TCP to {address}"
    assert targets[f"{READ_END}, other end closed"] == READ_END
    assert any(name.startswith("unix") and name.endswith("own.sock") for _, name in counts)
    assert any(name.startswith("stdin: ") and "mcptop" in name for _, name in counts)

    details = sandbox.ask(messages.GetProcess(server="s", pid=pid)).process
    assert "x " * 900 in details.command and "--token ***" in details.command
    assert (details.cwd, details.identity) == (str(sandbox.path), identify(pid))
    assert details.threads == psutil.Process(pid).num_threads()
    assert "API_KEY" in details.variables
    assert sandbox.ask(messages.GetInfo(server="s")).origin.defined_in.startswith(
        f"{sandbox.config}:"
    )
    assert SECRET not in repr((named, details))
    assert any(name.endswith("***") and name.isprintable() for _, name in counts)
    assert sandbox.ask(messages.GetProcess(pid=os.getpid())).process.variables is None
    assert "is not s's" in refusal(sandbox, messages.GetProcess(server="s", pid=os.getpid()))


def test_a_signal_reaches_only_the_named_process_of_that_servers_tree(sandbox):
    sandbox.write_config([server_entry("s", "--child", "sleep 120"), server_entry("other")])
    sandbox.serve()
    server, other = ready(sandbox, "s").pid, ready(sandbox, "other").pid
    [child] = psutil.Process(server).children()
    outsider = sandbox.spawn(["sleep", "120"])
    identity = sandbox.ask(messages.GetProcess(server="s", pid=child.pid)).process.identity
    pid, start, boot = identity.split(":")

    for stranger in (identify(other), identify(outsider.pid), f"{pid}:{int(start) - 1}:{boot}", ""):
        command = messages.Signal(server="s", identity=stranger, signal="KILL")
        assert "Nothing was sent" in refusal(sandbox, command)
    command = messages.Signal(server="s", identity=identity, signal="SEGV")
    assert "none of the signals" in refusal(sandbox, command)
    sandbox.ask(messages.Signal(server="s", identity=identity, signal="STOP"))
    until(lambda: child.status() == "stopped")
    assert outsider.poll() is None
    assert (ready(sandbox, "s").pid, ready(sandbox, "other").pid) == (server, other)
    assert messages_of(sandbox, "warning", "s") == [f"the user sent STOP to pid {child.pid}"]


def test_a_wrapped_server_tells_its_file_and_its_clients_folder_and_terminal(sandbox):
    sandbox.serve()
    project = sandbox.path / "shop"
    project.mkdir()
    command, *args = mcptop_argv("run", "--name", "mine", "--", *server_argv())
    entries = {"mine": {"command": command, "args": args}, "yours": {"command": "yours"}}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": entries}))
    terminal, its_end = os.openpty()
    sandbox.cleanup.callback(os.close, terminal)
    sandbox.cleanup.callback(os.close, its_end)
    host = (
        "import fcntl, os, subprocess, sys, termios; os.setsid();"
        f"fcntl.ioctl({its_end}, termios.TIOCSCTTY, 0); subprocess.run(sys.argv[1:])"
    )
    argv = [sys.executable, "-c", host, command, *args]
    wire = sandbox.wire(argv, cwd=project, pass_fds=[its_end]).open()

    pid = wire.whoami()["pid"]
    [client] = sandbox.server("mine").instances[0].clients
    assert (client.cwd, f"/dev/{client.terminal}") == (str(project), os.ttyname(its_end))
    origin = sandbox.ask(messages.GetInfo(server="mine", pid=pid)).origin
    assert origin.defined_in == f'{project}/.mcp.json ("mine")'


async def test_an_older_supervisor_that_lacks_a_request_is_named_as_the_cause(sandbox, monkeypatch):
    sandbox.serve()
    monkeypatch.setattr(mcptop, "__version__", "9.0.0")

    class FromTheFuture(messages.Request, frozen=True, tag="from-the-future"):
        pass

    with pytest.raises(RefusedError, match=r"is older .* cannot do this. Restart `mcptop serve`"):
        await ControlClient(sandbox.socket).ask(FromTheFuture(), messages.Done)


def test_a_zombie_is_listed_and_breaks_no_budget(sandbox, backend):
    script = "import os, sys; os.fork() or os._exit(0); os.execv(sys.argv[1], sys.argv[1:])"
    argv = [sys.executable, "-c", script, *server_argv()]
    sandbox.write_config([entry("s", argv, max_processes=1)])
    sandbox.serve()
    until(lambda: [p for p in ready(sandbox, "s").processes if p.state == "zombie"])
    server, zombie = ready(sandbox, "s").processes
    assert zombie.ppid == server.pid


def test_a_generation_of_a_killed_supervisor_is_known_to_have_been_ready(sandbox):
    sandbox.write_config([server_entry("s")])
    supervisor = sandbox.serve()
    ready_at = ready(sandbox, "s").ready
    # A command is answered only once the store has been written.
    sandbox.ask(messages.Unpin(server="s"))
    supervisor.kill()
    supervisor.wait()
    sandbox.serve()
    assert ended(sandbox, "s").ready == ready_at
