"""What running shims, keepers and supervisors rely on across an upgrade.

In each test one side is the real thing and the other is played by hand, with the release's bytes.
Objects may gain fields and the keeper may gain verbs. Nothing here may be changed to make it pass.
"""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import mcptop
from mcptop.control import messages
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch
from mcptop.process.system.identity import identify
from tests.http.web import Web, message
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.waiting import until
from tests.upgrade.fields import released_part
from tests.upgrade.hearing import CAT, SPEAKERS, call_as_keeper, shim_hello
from tests.upgrade.installation import LATEST
from tests.upgrade.peers import (
    BARE_PYTHON,
    dial,
    json_line,
    line,
    listen,
    start_keeper,
    stdio,
    words,
)
from tests.upgrade.pinned import Samples

PACKAGE = Path(mcptop.__file__).parent
KEEPER, RESUME = str(PACKAGE / "process/keeper.py"), str(PACKAGE / "shim/resume.py")


def without_additions(heard, sample):
    """Returns what was heard, without the fields and the verbs that the sample lacks."""
    if isinstance(sample, dict):
        return {key: without_additions(heard[key], sample[key]) for key in sample}
    if isinstance(sample, list) and all(isinstance(each, list) for each in sample):
        verbs = {verb for verb, *_ in sample}
        return [each for each in heard if each[0] in verbs]
    return heard


@pytest.mark.parametrize("speaker", SPEAKERS)
def test_each_process_says_what_it_said_in_the_latest_release(sandbox, speaker):
    heard = SPEAKERS[speaker](sandbox, sys.executable, PACKAGE)
    sample = Samples(sandbox, LATEST).read_json(f"lines-{speaker}.json")
    assert without_additions(heard, sample) == sample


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
    _, lifeline = start_keeper(sandbox, PACKAGE)
    # No member of a generation is older than its keeper.
    watched, spared = (sandbox.spawn(["/bin/sleep", seconds]) for seconds in (100, 101))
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
    state = line("shim", "notes", sandbox.socket, "/c.toml", "00c0ffee", 1700000000.5).decode()
    env = sandbox.env | {"MCPTOP_SHIM": state, "MCPTOP_LAUNCH_0": CAT}
    shim = sandbox.wire([*BARE_PYTHON, RESUME], env=env, cwd="/").process
    control, hello = accept(), shim_hello("notes", CAT)
    hello |= {"id": "00c0ffee", "release": mcptop.__version__}
    assert released_part(json.loads(control.read()), hello) == hello
    assert len(control.fds) == 3
    control.send(line("ok", "/c.toml") + b"exit 7\n")
    assert shim.wait(30) == 7


def test_a_shim_greets_the_next_supervisor_as_it_did_the_first(sandbox):
    accept = listen(sandbox)
    argv = mcptop_argv("run", "--name", "notes", "--", "/bin/cat", "-u")
    shim = sandbox.wire(argv, cwd="/", env=sandbox.env | {"MCPTOP_BACKEND": "portable"}).process
    control = accept()
    hello = json.loads(control.read())
    control.send(line("ok", "/c.toml"))
    shell = psutil.Process(shim.pid)
    until(lambda: shell.cmdline()[:2] == ["/bin/sh", "-c"])
    env = until(shell.environ)
    assert (env["MCPTOP_HOME"], env["MCPTOP_BACKEND"]) == (str(sandbox.state), "portable")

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
    control.send(json_line(shim_hello("notes", CAT)), fds)
    assert control.read() == line("ok", sandbox.config)
    client.send(json_line(message("initialize", {"protocolVersion": "2025-11-25"}, 1)))
    verb, ticket = control.read().decode().split()
    assert verb == "start"

    keeper, lifeline = call_as_keeper(sandbox, ticket)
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
