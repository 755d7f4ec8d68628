"""What running shims, keepers and supervisors, and users' files, rely on across an upgrade.

In each test one side is the real thing and the other is played by hand, with the release's bytes.
Objects may gain fields and the keeper may gain verbs. Nothing here may be changed to make it pass.
"""

import fcntl
import hashlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import psutil
import pytest

import mcptop
from mcptop.control import messages
from mcptop.control.status import Event
from mcptop.process import wire
from mcptop.process.identity import identify
from mcptop.process.launch import Launch
from mcptop.supervisor.http.backend import SavedHttpSession
from mcptop.supervisor.state.rows import LedgerEntry, SavedHistory, SavedServer, SavedSession
from tests.http.web import Web, message, text_of
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.supervised import ready
from tests.support.waiting import until
from tests.upgrade.fields import plain, released_part
from tests.upgrade.peers import (
    BARE_PYTHON,
    Peer,
    dial,
    json_line,
    line,
    listen,
    start_keeper,
    stdio,
    words,
)
from tests.upgrade.record_state import SERVERS, install_server

PACKAGE = Path(mcptop.__file__).parent
KEEPER, RESUME = str(PACKAGE / "process/keeper.py"), str(PACKAGE / "shim/resume.py")
SAMPLE = Path(__file__).with_name("state.sql").read_text()
ROWS = {
    "servers": SavedServer,
    "history": SavedHistory,
    "ledger": LedgerEntry,
    "sessions": SavedSession,
    "http_sessions": SavedHttpSession,
    "events": Event,
}


def shim_hello(name, launch):
    fields = {"op": "shim", "version": 1, "id": "00c0ffee", "opened": 1700000000.5}
    return fields | {"name": name.encode().hex(), "cwd": "2f", "launch": launch}


def test_lines_keep_their_bytes():
    golden = b"launch 2f746d70 3634 32 7368 2d63 413d62\n"
    assert Launch([b"sh", b"-c"], {b"A": b"b"}, b"/tmp", 64).encode() == golden
    assert line("launch", "/tmp", 64, 2, "sh", "-c", "A=b") == golden
    assert wire.encode("stop", 0.5, "", b"\xff") == b"stop 302e35  ff\n"
    assert wire.decode(b"stop 302e35  ff\n") == ("stop", [b"0.5", b"", b"\xff"])


def test_a_keeper_obeys_a_released_supervisor(sandbox):
    keeper, lifeline = start_keeper(sandbox, PACKAGE)
    server, fds = stdio(sandbox)
    script = "echo $$ $PWD $(ulimit -n) $A $MCPTOP_GENERATION; exec /bin/sleep 100"
    lifeline.send(line("start", "c0ffee", 200), fds)
    lifeline.send(line("launch", "/", 64, 3, "/bin/sh", "-c", script, "A=b"))
    pid, *seen = server.read().decode().split()
    assert seen == ["/", "64", "b", "c0ffee"]
    assert lifeline.read() == line("started", pid, keeper.pid)
    lifeline.send(line("stop", 0, 100))
    assert [lifeline.read(), lifeline.read()] == [b"exited 2d3135\n", b"empty 30\n"]
    assert keeper.wait(30) == 0


def test_a_keeper_takes_a_policy_and_processes_to_watch(sandbox):
    watched, spared = (sandbox.spawn(["/bin/sleep", seconds]) for seconds in (100, 101))
    _, lifeline = start_keeper(sandbox, PACKAGE)
    lifeline.send(line("start", "c0ffee", 200), stdio(sandbox)[1])
    lifeline.send(line("launch", "", 0, 2, "/bin/sleep", 102))
    lifeline.send(line("policy", 200, "*sleep 101"))
    lifeline.send(line("watch", identify(watched.pid), identify(spared.pid)))
    lifeline.send(line("stop", 0, 100))
    until(lambda: lifeline.read().startswith(b"empty "))
    assert (watched.wait(30), spared.poll()) == (-15, None)


@pytest.mark.parametrize(("count", "verb"), [(3, "failed"), (2, "starved")])
def test_a_keeper_says_whose_fault_a_failed_start_is(sandbox, count, verb):
    _, lifeline = start_keeper(sandbox, PACKAGE)
    lifeline.send(line("start", "c0ffee", 4), stdio(sandbox)[1][:count])
    lifeline.send(line("launch", "", 0, 1, "/no/such/program"))
    said, _why = words(lifeline.read())
    assert (said, lifeline.read()) == (verb, b"empty 30\n")


def test_a_released_shim_can_start_a_keeper(sandbox):
    accept = listen(sandbox)
    launch = line("launch", "", 0, 3, "/bin/sh", "-c", "exit $A", "A=7").decode().strip()
    env = sandbox.env | {"MCPTOP_LAUNCH_0": launch[:20], "MCPTOP_LAUNCH_1": launch[20:]}
    sandbox.spawn([*BARE_PYTHON, KEEPER, sandbox.socket, "c0ffee"], env=env)
    lifeline, hello = accept(), {"op": "keeper", "version": 1, "ticket": "c0ffee"}
    assert released_part(json.loads(lifeline.read()), hello) == hello
    lifeline.send(line("start", "c0ffee", 4), stdio(sandbox)[1])
    assert lifeline.read().startswith(b"started ")
    assert [lifeline.read(), lifeline.read()] == [b"exited 37\n", b"empty 30\n"]


def test_a_released_shim_can_resume(sandbox):
    accept = listen(sandbox)
    launch = line("launch", "", 0, 1, "/bin/cat", "A=b").decode().strip()
    state = line("shim", "notes", sandbox.socket, "/c.toml", "00c0ffee", 1700000000.5).decode()
    env = sandbox.env | {"MCPTOP_SHIM": state, "MCPTOP_LAUNCH_0": launch}
    shim = sandbox.wire([*BARE_PYTHON, RESUME], env=env, cwd="/").process
    control, hello = accept(), shim_hello("notes", launch)
    assert released_part(json.loads(control.read()), hello) == hello
    assert len(control.fds) == 3
    control.send(line("ok", "/c.toml") + b"exit 7\n")
    assert shim.wait(30) == 7


def test_a_shim_obeys_a_released_supervisor(sandbox):
    accept = listen(sandbox)
    argv = mcptop_argv("run", "--name", "notes", "--", "/bin/cat", "-u")
    shim = sandbox.wire(argv, cwd="/", env=sandbox.env | {"MCPTOP_BACKEND": "portable"}).process
    control = accept()
    hello = json.loads(control.read())
    fixed = {"op": "shim", "version": 1, "name": "6e6f746573", "cwd": "2f"}
    assert released_part(hello, fixed) == fixed
    assert words(hello["launch"].encode())[:6] == ["launch", "", "0", "2", "/bin/cat", "-u"]
    control.send(line("ok", "/c.toml") + b"start c0ffee\n")

    lifeline, shell = accept(), psutil.Process(shim.pid)
    assert json.loads(lifeline.read())["ticket"] == "c0ffee"
    assert (shell.cmdline()[:2], shell.cmdline()[3]) == (["/bin/sh", "-c"], "mcptop-shim")
    assert shell.children()[0].cmdline()[1:] == ["-I", "-S", KEEPER, sandbox.socket, "c0ffee"]
    env = shell.environ()
    state = ["shim", "notes", sandbox.socket, "/c.toml", hello["id"]]
    assert words(env["MCPTOP_SHIM"].encode())[:5] == state
    assert hello["launch"].startswith(env["MCPTOP_LAUNCH_0"])
    assert (env["MCPTOP_HOME"], env["MCPTOP_BACKEND"]) == (str(sandbox.state), "portable")
    lifeline.socket.close()
    assert control.read() == b"lost c0ffee\n"

    control.socket.close()
    control = accept()
    again = json.loads(control.read())
    assert (again["id"], again["opened"]) == (hello["id"], hello["opened"])
    control.send(line("ok", "/c.toml") + b"exit 7\n")
    assert shim.wait(30) == 7


def test_a_shim_passes_on_a_released_supervisors_refusal(sandbox):
    accept = listen(sandbox)
    client = sandbox.wire(mcptop_argv("connect", "notes"))
    control = accept()
    assert json.loads(control.read())["launch"] is None
    control.send(b"refused 32 6e6f\n")
    assert (client.process.wait(30), client.stderr()) == (2, "mcptop: no\n")


def test_the_supervisor_serves_a_released_shim_and_keeper(sandbox):
    sandbox.write_config(defaults={"stop_timeout": 6, "spare": ["*daemon*"]})
    sandbox.serve()
    stranger = dial(sandbox)
    stranger.send(json_line(shim_hello("unknown", None)), stdio(sandbox)[1])
    assert words(stranger.read())[:2] == ["refused", "2"]

    (client, fds), control = stdio(sandbox), dial(sandbox)
    launch = line("launch", "", 0, 1, "/bin/cat", "A=b").decode().strip()
    control.send(json_line(shim_hello("notes", launch)), fds)
    assert control.read() == line("ok", sandbox.config)
    client.send(json_line(message("initialize", {"protocolVersion": "2025-11-25"}, 1)))
    verb, ticket = control.read().decode().split()
    assert verb == "start"

    # In a process of its own, since the supervisor takes whoever connects for the keeper.
    lifeline = Peer(sandbox, socket.socket(socket.AF_UNIX))
    fd = lifeline.socket.fileno()
    code = "import socket,sys,time; s=socket.socket(fileno=int(sys.argv[1])); "
    code += "s.connect(sys.argv[2]); print(flush=True); time.sleep(100)"
    options = {"pass_fds": [fd], "stdout": subprocess.PIPE, "start_new_session": True}
    keeper = sandbox.spawn([*BARE_PYTHON, "-c", code, fd, sandbox.socket], **options)
    keeper.stdout.readline()
    lifeline.send(json_line({"op": "keeper", "version": 1, "ticket": ticket}))
    assert lifeline.read() == line("start", ticket, 6.0, "*daemon*")
    assert len(lifeline.fds) == 3
    server = sandbox.spawn(["/bin/sleep", 100])
    lifeline.send(line("started", server.pid, keeper.pid))
    until(lambda: sandbox.server("notes").generations[0].pid == server.pid)

    lifeline.send(line("exited", 7))
    _, term_after, kill_after = until(lambda: (o := words(lifeline.read()))[0] == "stop" and o)
    assert float(term_after) < float(kill_after) <= 6
    lifeline.send(line("empty", 2))
    lifeline.socket.close()
    server.kill()
    keeper.kill()
    until(lambda: sandbox.server("notes").generations[0].state == "ended")
    generation = sandbox.server("notes").generations[0]
    assert ("exit 7" in generation.reason, generation.stragglers) == (True, 2)
    client.socket.close()
    until(lambda: control.read() in (b"exit 0\n", b"exit 1\n"))


@pytest.mark.parametrize("purpose", ["wrapped", "all"])
def test_a_released_shim_can_start_a_supervisor(sandbox, purpose):
    argv = [sys.executable, "-P", "-m", "mcptop.supervisor", sandbox.socket, "", purpose]
    assert sandbox.spawn(argv, stdout=subprocess.PIPE).stdout.readline() == b"ok\n"
    assert sandbox.ask(messages.Hello()).on_demand
    assert sandbox.run("shutdown").returncode == 0


def test_a_released_supervisor_can_start_a_census(sandbox):
    argv = [sys.executable, "-P", "-m", "mcptop.census.worker"]
    worker = sandbox.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    worker.stdin.write(b'{"op":"watch-machine","under":%d}\n' % os.getpid())
    assert "machine" in json.loads(worker.stdout.readline())


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_the_lock_files_keep_their_names_and_contents(sandbox):
    web = Web(sandbox).serve(server_entry("s"))
    held = {"supervisor.lock": str(sandbox.state / "control.sock"), "http.lock": str(web.port)}
    for name, text in held.items():
        assert ((sandbox.state / name).read_text(), is_locked(sandbox.state / name)) == (text, True)
    assert not is_locked(sandbox.state / "start.lock")


def test_a_released_backup_is_restored_to_the_byte(sandbox):
    path = sandbox.path / ".mcp.json"
    # Only the backup knows that there were no `args`.
    original = '{"mcpServers": {"notes": {"command": "cat"}}}'
    args = '["run", "--name", "notes", "--", "cat"]'
    path.write_text(original.replace('"cat"', f'"/bin/mcptop", "args": {args}'))
    folder = sandbox.state / "backups" / hashlib.sha256(bytes(path)).hexdigest()[:12]
    folder.mkdir(parents=True)
    (folder / "1-adopt-.mcp.json").write_text(original)
    assert sandbox.run("restore", "--yes", path).returncode == 0
    assert path.read_text() == original
    assert sandbox.run("adopt", "--yes", path).returncode == 0
    assert (folder / "3-adopt-.mcp.json").read_text() == original


def stored(table):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SAMPLE)
        return dict(database.execute(f"SELECT key, value FROM {table}"))


@pytest.mark.parametrize("table", ROWS)
def test_every_stored_field_is_still_read(table):
    assert stored(table)
    for text in stored(table).values():
        row, released = msgspec.json.decode(text, type=ROWS[table]), json.loads(text)
        assert released_part(plain(row), released) == released
        if isinstance(session := getattr(row, "session", row), SavedSession):
            script = json.loads(session.script)
            assert released_part(plain(session.read()), script) == script


def test_a_released_state_file_opens_whole(sandbox, monkeypatch):
    monkeypatch.setenv("PATH", install_server(sandbox))
    sandbox.state.mkdir(0o700)
    with closing(sqlite3.connect(sandbox.state / "state.db")) as database:
        database.executescript(SAMPLE)
    sandbox.write_config(SERVERS, defaults={"cooldown": "off"})
    web = Web(sandbox).start()
    assert ready(sandbox, "fine").number == 2
    assert sandbox.server("fine").generations[0].state == "ended"
    assert sandbox.server("pinned").state == "pinned"
    crasher = sandbox.server("crasher")
    assert (crasher.state, crasher.breaker.reason) == ("tripped", "exit 1: no key")
    history = json.loads(stored("history")["crasher"])["generations"]
    assert released_part(plain(crasher.generations[:2]), history) == history
    assert "no key" in sandbox.logs("crasher")
    events = sorted(map(json.loads, stored("events").values()), key=lambda event: event["seq"])
    assert released_part(plain(sandbox.events()[: len(events)]), events) == events

    session = {"Mcp-Session-Id": SAMPLE.partition("\n")[0].split()[-1]}
    call = message("tools/call", {"name": "echo", "arguments": {"text": "hi"}}, 1)
    assert text_of(web.post("fine", call, session).answer()) == "hi"
    assert not sandbox.status().supervisor.warnings
