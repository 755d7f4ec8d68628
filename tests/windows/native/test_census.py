"""`doctor` and `reap` on real processes."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from mcptop.census.census import Census
from mcptop.control.costs import copies_of
from mcptop.measure.windows_pipes import Pipe
from mcptop.process.system import identity, windows
from tests.windows.native.machine import LIFETIME, PYTHON, living, until
from tests.windows.native.servers import PACKAGES

HOST = Path(__file__).with_name("codex.py")
SLEEP = f"import time; print('up', flush=True); time.sleep({LIFETIME})"
# A pending timer keeps a server alive after EOF, as a connection pool or a file watcher would.
LINGER = f"if (/index.js$/.test(process.argv[1])) setTimeout(process.exit, {LIFETIME}e3);"
# This leaves everybody only the rights to wait for the process, to time it and to end it.
HIDE = """
import ctypes
api, rules = ctypes.windll.advapi32, ctypes.c_void_p()
parse = api.ConvertStringSecurityDescriptorToSecurityDescriptorW
assert parse("D:(A;;0x101801;;;WD)", 1, ctypes.byref(rules), None)
assert api.SetKernelObjectSecurity(ctypes.c_void_p(-1), 4, rules)
"""
NODE_HOST = f"""
const server = require("child_process").spawn(process.argv[2], {{ shell: true }});
server.stderr.on("data", (text) => /running on stdio/.test(text) && console.log("up"));
setTimeout(process.exit, {LIFETIME}e3);
"""


def start_servers(host, commands):
    print(json.dumps(commands), file=host.stdin, flush=True)
    return [int(host.stdout.readline()) for _ in commands]


def up(child):
    assert child.stdout.readline().strip() == b"up"
    return child


def orphaned(child):
    up(child).stdin.close()
    child.stdout.close()
    return child


def python_server(machine, name, code=""):
    return (PYTHON, machine.write(f"my tools/{name}.py", f"{code}\n{SLEEP}"))


def copies(host):
    return [(s["name"], copy) for s in host["servers"] for copy in s["generations"]]


def pids_of(host):
    return {process["pid"] for _, copy in copies(host) for process in copy["processes"]}


def found(report, kind, *, doubtful=False):
    findings = [f for f in report["findings"] if (f["kind"], f["doubtful"]) == (kind, doubtful)]
    return {pid for finding in findings for pid in finding["pids"]}


def spawn_with_pid(pid, spawn):
    """Returns a child of `spawn` that has the pid of a process that has ended.

    Threads draw their ids from the same pool, and show cheaply which id comes before that one.
    """
    last = before = None
    tries = 0
    for _ in range(20_000):
        thread = threading.Thread()
        thread.start()
        thread.join()
        if thread.native_id == pid:
            before = last
        elif thread.native_id == before:
            if (child := spawn()).pid == pid:
                return child
            child.kill()
            child.wait()
            before, tries = None, tries + 1
            if tries == 30:
                break
        last = thread.native_id
    pytest.skip("this Windows did not give the pid out again")


def test_a_hosts_npx_servers_are_billed_and_once_it_is_killed_only_they_are_reaped(disposable):
    machine = disposable
    timer = machine.write("linger.cjs", LINGER).as_posix()
    machine.env["NODE_OPTIONS"] = f'--require "{timer}"'
    entries = {
        "files": ["cmd", "/c", "npx", "-y", PACKAGES["files"], str(machine.home)],
        "memory": [shutil.which("npx.cmd"), "-y", PACKAGES["memory"]],
    }
    tables = (
        f"[mcp_servers.{name}]\ncommand = '{command}'\nargs = {json.dumps(args)}\n"
        for name, (command, *args) in entries.items()
    )
    machine.write(".codex/config.toml", "".join(tables))
    host = machine.spawn(PYTHON, HOST, text=True)
    # The first set may have to download its packages, which two npx cannot do at once.
    first = start_servers(host, [*entries.values()])
    later = start_servers(host, [*entries.values()] * 2)
    sets = [first, later[:2], later[2:]]
    chains = {pid: [psutil.Process(pid), *machine.descendants(pid)] for s in sets for pid in s}
    leaked = [process for chain in chains.values() for process in chain]
    assert all(len(chain) >= 4 for chain in chains.values())

    other = machine.write("gemini.cjs", NODE_HOST)
    other = up(machine.spawn("node", other, windows.command_line(chains[sets[0][1]][-1].pid)))
    others = machine.descendants(other.pid)
    bystanders = [
        # The first has a server's dead pipes, and the second a server's name.
        orphaned(machine.spawn(*python_server(machine, "backup"))),
        up(machine.spawn(*python_server(machine, "notes-mcp"), stdin=subprocess.DEVNULL)),
    ]

    report = machine.doctor()
    hosts = {each["name"]: each for each in report["hosts"]}
    assert {name: each["pid"] for name, each in hosts.items()} == {
        "codex": host.pid,
        "gemini": other.pid,
    }
    assert pids_of(hosts["codex"]) == living(leaked)
    assert [(name, copy["pid"], copy["verdict"]) for name, copy in copies(hosts["codex"])] == [
        (name, pids[index], verdict)
        for index, name in enumerate(entries)
        for pids, verdict in zip(sets, ("superseded", "superseded", "live"), strict=True)
    ]
    assert all(
        copy["footprint"] > copy["launchers_footprint"] > 0 for _, copy in copies(hosts["codex"])
    )
    assert hosts["codex"]["fds"]["open"] > 18, "it holds three pipes for each server"
    assert found(report, "superseded") == {p.pid for pid in sets[0] + sets[1] for p in chains[pid]}
    assert len(report["findings"]) == 2
    assert "Doe" not in json.dumps(report), "the user's name is hidden"

    shown = machine.run("doctor", "--verbose")
    print(shown.stdout)
    assert shown.returncode == 1
    assert shown.stdout.startswith("7 copies of ")
    assert " handles" in shown.stdout
    assert not any(word in shown.stdout.lower() for word in ("adopt", "fds", "?", "\x1b"))
    assert "Nothing was signalled" in machine.run("reap", "--superseded").stdout
    assert len(living(leaked)) == len(leaked)

    host.kill()
    host.wait()
    dead, host = host.pid, None
    heir = spawn_with_pid(dead, lambda: machine.spawn(PYTHON, HOST))
    ended = machine.run("reap", "--yes")
    print(ended.stdout)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert f"Ended 6 copies: {len(leaked)} processes" in ended.stdout
    assert living(leaked) == set()
    assert len(living(others)) == len(others)
    assert [each.poll() for each in (other, heir, *bystanders)] == [None] * 4


def test_the_child_of_a_dead_parent_survives_the_server_that_has_that_pid_now(disposable, mcptop):
    machine = disposable
    start = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {SLEEP!r}], stdout=1)"
    parent = up(machine.spawn(PYTHON, "-c", f"{start}; sys.stdin.read()"))
    children = machine.descendants(parent.pid)
    old_identity = identity.identify(parent.pid)
    parent.stdin.close()
    parent.wait()
    pid, parent = parent.pid, None

    argv = python_server(machine, "notes-mcp")
    server = orphaned(spawn_with_pid(pid, lambda: machine.spawn(*argv)))
    assert pid in {child.ppid() for child in children}
    assert not windows.freeze(old_identity)
    assert not windows.terminate(old_identity)
    assert server.poll() is None

    assert "Ended 1 copy" in mcptop("reap", "--yes")[1]
    assert server.poll() is not None
    assert len(living(children)) == len(children)


def test_a_copy_that_may_be_in_use_is_doubtful_and_ends_only_by_its_pid(disposable, mcptop):
    machine = disposable
    codes = {
        "port-mcp": "import socket; held = socket.create_server(('127.0.0.1', 0))",
        "pipe-mcp": "import multiprocessing.connection as c; held = c.Listener(family='AF_PIPE')",
        "spared-mcp": "",
        "mcp-thing": "",
    }
    machine.write(".config/mcptop/config.toml", "[defaults]\nspare = ['*my tools\\spared-*']\n")
    servers = [orphaned(machine.spawn(*python_server(machine, *each))) for each in codes.items()]

    shown = mcptop("reap", "--yes")[1]
    assert "Nothing to reap" in shown
    for name, doubt in zip(
        codes, ("it takes", "it takes", "it matches", "only a word"), strict=True
    ):
        assert f"{name}: {doubt}" in shown
    assert [server.poll() for server in servers] == [None] * 4

    assert "Ended 1 copy" in mcptop("reap", servers[1].pid, "--yes")[1]
    assert [server.poll() is None for server in servers] == [True, False, True, True]


def test_a_server_that_moves_its_stdio_as_the_python_sdk_does_is_found_and_reaped(
    disposable, mcptop
):
    machine = disposable
    code = f"""
import os, time
stdin, stdout = os.dup(0), os.dup(1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
os.write(stdout, b'"serverInfo"\\n')
time.sleep({LIFETIME})
"""
    host = machine.spawn(PYTHON, HOST, text=True)
    [pid] = start_servers(host, [[PYTHON, str(machine.write("notes-mcp.py", code))]])
    started = machine.descendants(host.pid)
    [billed] = json.loads(mcptop("doctor", "--json")[1])["hosts"]
    assert [(name, copy["pid"]) for name, copy in copies(billed)] == [("notes-mcp", pid)]
    assert billed["pid"] == host.pid

    host.kill()
    host.wait()
    assert "Ended 1 copy" in mcptop("reap", "--yes")[1]
    assert pid not in living(started)


def test_a_copy_with_a_process_that_cannot_be_inspected_is_doubtful(disposable, mcptop):
    machine = disposable
    helper = machine.write("helper.py", HIDE + SLEEP)
    start = f"import subprocess, sys; subprocess.run([sys.executable, {str(helper)!r}], stdout=1)"
    parent = orphaned(machine.spawn(*python_server(machine, "parent-mcp", start)))
    started = machine.descendants(parent.pid)
    if all(windows.stdio(each.pid) for each in started):
        pytest.skip("this account has the right to debug every process")

    shown = mcptop("reap", "--yes")[1]
    assert "Nothing to reap" in shown
    assert any(f"process {each.pid} cannot be inspected" in shown for each in started)
    assert parent.poll() is None


def test_a_pipe_that_gives_no_answer_is_asked_once_and_is_not_broken(machine, monkeypatch):
    """On Windows the question waits for its owner's read. Wine answers at once."""
    orphaned(machine.spawn(*python_server(machine, "notes-mcp"), "--stdio"))
    census, release, asked = Census(os.getpid()), threading.Event(), []

    def verdicts():
        return [copy.verdict for copy in copies_of(census.scan().hosts)]

    with monkeypatch.context() as patch:
        patch.setattr(Pipe, "_ask", lambda pipe: (asked.append(pipe), release.wait(LIFETIME)))
        assert verdicts() == ["live"]
        first = list(asked)
        assert verdicts() == ["live"]
    assert asked == first != []
    release.set()
    until(lambda: verdicts() == ["orphan"], "the next question to be answered")


def test_neither_the_caller_nor_its_parent_can_be_ended():
    for process in (psutil.Process(), psutil.Process(psutil.Process().ppid())):
        assert not windows.terminate(identity.identify(process.pid))
