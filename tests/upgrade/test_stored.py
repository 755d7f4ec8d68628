"""What users stored with a release opens whole. `record.py` had each release make its samples."""

import hashlib
import json
import os
import shlex
import signal
import socket
import sqlite3
import subprocess
import time
import tomllib
from contextlib import closing

import msgspec
import psutil
import pytest

from mcptop.control.status import Event
from mcptop.process.system.identity import identify, start_of
from mcptop.supervisor.http.backend import SavedHttpSession
from mcptop.supervisor.state.rows import LedgerEntry, SavedHistory, SavedServer, SavedSession
from tests.http.web import Web, message, text_of
from tests.support import sharing
from tests.support.fixtures import CHECKOUT, mcptop_argv
from tests.support.supervised import ready
from tests.support.waiting import until
from tests.upgrade import scene
from tests.upgrade.fields import plain, released_part
from tests.upgrade.installation import COMMITS, LATEST
from tests.upgrade.old_history import move_history, shifted
from tests.upgrade.peers import BARE_PYTHON, line
from tests.upgrade.pinned import FOLDER, Samples

PACKAGE = CHECKOUT / "tui/mcptop"
ROWS = {
    "servers": SavedServer,
    "history": SavedHistory,
    "ledger": LedgerEntry,
    "sessions": SavedSession,
    "http_sessions": SavedHttpSession,
    "events": Event,
}


@pytest.fixture(autouse=True)
def server_on_path(sandbox, monkeypatch):
    monkeypatch.setenv("PATH", scene.install_server(sandbox))


@pytest.fixture(params=COMMITS)
def samples(request, sandbox):
    return Samples(sandbox, request.param)


@pytest.fixture
def latest(sandbox):
    return Samples(sandbox, LATEST)


def run(sandbox, *arguments):
    done = sandbox.run(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_sample_names_a_folder_of_the_machine_that_made_it():
    texts = [path.read_text() for path in FOLDER.glob("*/*")]
    starts = [f"{before}/{top}/" for before in ' "' for top in ("tmp", "home", "Users", "usr")]
    assert texts and [start for start in starts if any(start in text for text in texts)] == []


# The config and the adopted files.


def test_a_config_with_every_key_is_read_as_the_release_read_it(sandbox, samples):
    samples.put_files("config.json")
    read = samples.read_json("config-check.json")
    assert released_part(json.loads(run(sandbox, "check", "--json")), read) == read


def install_program(sandbox):
    """Puts the working tree where the release's program was, as an upgrade does."""
    program = sandbox.path / "venv/bin/mcptop"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join(mcptop_argv())} "$@"\n')
    program.chmod(0o755)


def launch_adopted(sandbox):
    """Returns a client of each adopted entry, launched as its host would launch it."""
    claude, codex = ((sandbox.path / name).read_text() for name in scene.ORIGINALS)
    entries = json.loads(claude)["mcpServers"] | tomllib.loads(codex)["mcp_servers"]
    return [sandbox.wire([each["command"], *each["args"]]).open() for each in entries.values()]


def test_adopted_entries_run_under_the_new_supervisor(sandbox, samples):
    samples.put_files("adopted.json")
    install_program(sandbox)
    sandbox.serve()
    assert [client.whoami()["name"] for client in launch_adopted(sandbox)] == ["fixture", "mail"]
    assert {each.name: each.traffic.calls for each in sandbox.status().servers} == {
        "notes": 1,
        "mail": 1,
    }


def test_the_launcher_script_runs_its_servers_when_mcptop_is_gone(sandbox, latest):
    latest.put_files("adopted.json")
    for client in launch_adopted(sandbox):
        assert client.whoami()["pid"] == client.process.pid


@pytest.mark.parametrize("adopts_again", [False, True])
def test_adopted_files_are_restored_to_the_byte(sandbox, samples, adopts_again):
    samples.put_files("adopted.json")
    paths = [sandbox.path / name for name in scene.ORIGINALS]
    if adopts_again:
        run(sandbox, "adopt", "--yes", *paths)
        assert [each.text("echo", text="hi") for each in launch_adopted(sandbox)] == ["hi"] * 2
    # 0.1.0 noted no path beside a backup, so a project's file has to be named.
    run(sandbox, "restore", "--yes", *(paths if samples.folder.name == "0.1.0" else ()))
    assert [path.read_text() for path in paths] == list(scene.ORIGINALS.values())


# state.db, and what lets a connection go on under the next supervisor.


@pytest.mark.parametrize("table", ROWS)
def test_every_stored_field_is_still_read(samples, table):
    assert samples.rows(table)
    for released in samples.rows(table).values():
        row = msgspec.json.decode(json.dumps(released), type=ROWS[table])
        assert released_part(plain(row), released) == released
        if isinstance(session := getattr(row, "session", row), SavedSession):
            script = json.loads(session.script)
            # `used` is read into `called`, which says that the client has state to lose.
            assert not script.pop("used") or session.read().called is not None
            assert released_part(plain(session.read()), script) == script


def put_state(sandbox, samples):
    """Processes that the test has not filled in are of another boot, and so have ended."""
    gone = {"daemon": "4000:1:other", "warden": "4001:1:other", "killed shim": "4002:1:other"}
    samples.values = gone | {"boot": "other", "token": "t" * 43} | samples.values
    sandbox.write_config(scene.SERVERS, **scene.POLICY)
    if samples.folder.name != "0.1.0":
        samples.put_files("state-files.json")
    return samples.put_database("state")


def test_pins_breakers_logs_events_and_http_sessions_carry_over(sandbox, samples):
    put_state(sandbox, samples)
    web = Web(sandbox).start()
    assert ready(sandbox, "fine").number == 2
    assert sandbox.server("fine").generations[0].state == "ended"
    assert sandbox.server("pinned").state == "pinned"
    crasher = sandbox.server("crasher")
    assert (crasher.state, crasher.breaker.reason) == ("tripped", "exit 1: no key")
    history = samples.rows("history")["crasher"]["generations"]
    assert released_part(plain(crasher.generations[:2]), history) == history
    assert "no key" in sandbox.logs("crasher")
    events = sorted(samples.rows("events").values(), key=lambda event: event["seq"])
    assert released_part(plain(sandbox.events()[: len(events)]), events) == events

    session = {"Mcp-Session-Id": samples.read_json("state-facts.json")["http session"]}
    call = message("tools/call", {"name": "echo", "arguments": {"text": "hi"}}, 1)
    # Neither release stored whether a client over HTTP had called, so it is told once.
    assert web.post("fine", call, session).answer()["error"]["code"] == -31008
    assert text_of(web.post("fine", call, session).answer()) == "hi"
    assert samples.folder.name == "0.1.0" or web.token == samples.values["token"]
    assert not sandbox.status().supervisor.warnings


def test_a_daemon_in_the_ledger_is_shown_and_stays_while_it_is_in_use(sandbox, latest):
    argv = [*sharing.SCRIPT, "daemon", sandbox.path, "d", "unix", "setsid"]
    daemon = sandbox.spawn(argv, start_new_session=True)
    until(lambda: sharing.pid_of(sandbox.path))
    link = sandbox.cleanup.enter_context(sharing.dial(sandbox.path))
    latest.values["daemon"] = identify(daemon.pid)
    born = start_of(latest.values["daemon"])
    marker, _, *rest = latest.read_json("state-facts.json")["warden"]
    argv = [*BARE_PYTHON, PACKAGE / "process/warden.py", marker, born, *rest]
    warden = sandbox.spawn(argv, stdout=subprocess.PIPE)
    assert warden.stdout.readline() == b"ready\n"
    latest.values["warden"] = identify(warden.pid)
    with closing(sqlite3.connect(put_state(sandbox, latest))) as database, database:
        # These two numbers belong to the run too.
        change = "UPDATE ledger SET key = ?, value = json_set(value, '$.born', ?) WHERE key LIKE ?"
        database.execute(change, (f"{marker}.{warden.pid}", born, f"{marker}.%"))

    sandbox.serve()
    (kept,) = until(lambda: (server := sandbox.server("sharer")) and server.in_use)
    assert (kept.pid, kept.generation, sharing.echoes(link)) == (daemon.pid, 1, True)
    link.close()
    assert (daemon.wait(30), warden.wait(30)) == (-signal.SIGTERM, 0)
    until(lambda: not sandbox.server("sharer").in_use)


def stopped_shim(sandbox, samples, variable):
    """Returns a client whose shim has lost its supervisor, and looks for another on SIGCONT."""
    launch = line("launch", "", 0, 1, "sample-server", f"PATH={os.environ['PATH']}")
    env = {"MCPTOP_SHIM": line(*variable).decode(), "MCPTOP_LAUNCH_0": launch.decode().strip()}
    resume = [*BARE_PYTHON, PACKAGE / "shim/resume.py"]
    argv = ["/bin/sh", "-c", 'kill -STOP $$; exec "$@"', "sh", *resume]
    client = sandbox.wire(argv, env=sandbox.env | env, cwd="/")
    until(lambda: psutil.Process(client.process.pid).status() == psutil.STATUS_STOPPED)
    samples.values[f"{variable[1]} shim"] = identify(client.process.pid)
    return client


def assert_replayed(client, subscriptions):
    server = client.whoami()
    assert server["initialize"]["capabilities"] == {"roots": {}}
    assert (server["log_level"], server["subscriptions"]) == ("debug", subscriptions)


def test_after_a_kill_the_open_calls_get_their_errors_and_the_session_is_replayed(sandbox, latest):
    client = stopped_shim(sandbox, latest, latest.read_json("state-facts.json")["MCPTOP_SHIM"])
    put_state(sandbox, latest)
    sandbox.serve()
    client.process.send_signal(signal.SIGCONT)
    answers = [client.response(id) for id in scene.OPEN_IDS[:2]]
    answers += client.receive(lambda each: isinstance(each, list))
    codes = {answer["id"]: answer["error"]["code"] for answer in answers}
    assert codes == dict.fromkeys(scene.OPEN_IDS, -31000)
    assert client.call("whoami")["error"]["code"] == -31008
    assert_replayed(client, ["test://note"])
    assert [each for each in client.inbox if "method" not in each] == []


def test_after_a_planned_end_the_courier_completes_both_cut_lines(sandbox, latest):
    client = stopped_shim(sandbox, latest, latest.read_json("handover.json")["MCPTOP_SHIM"])
    handover = latest.read_json("handover.json")
    latest.put_files("handover-files.json")
    with socket.create_server(handover["courier"][0], family=socket.AF_UNIX) as listener:
        argv = [*BARE_PYTHON, PACKAGE / "process/courier.py", *handover["courier"]]
        courier = sandbox.spawn(argv, stdin=subprocess.PIPE, stdout=listener.fileno())
    with courier.stdin:
        courier.stdin.write(bytes.fromhex(handover["parcel"]))
    sandbox.serve()
    client.process.send_signal(signal.SIGCONT)

    answer = json.loads(handover["already written"].encode() + client.receive_line())
    assert (answer["id"], text_of(answer)) == ("big", "x" * scene.BIG)
    client.send(scene.CUT_REQUEST[1])
    assert client.response("cut")["error"]["code"] == -31008
    client.send(b"".join(scene.CUT_REQUEST))
    assert text_of(client.response("cut")) == "whole"
    assert_replayed(client, ["test://note", scene.SECRET_URI])
    assert courier.wait(30) == 0


# The catalog and the history.


def test_a_lazy_server_is_answered_for_from_the_stored_catalog(sandbox, latest):
    ((path, text),) = latest.put_files("catalog.json").items()
    # An entry holds only for one /bin/sh, and for a day. So it is stamped and signed anew.
    checksum, _, body = text.partition("\n")
    assert checksum == hashlib.sha256(body.encode()).hexdigest()
    entry, shell = json.loads(body), os.stat("/bin/sh")
    entry["stamps"]["the program"] = f"{shell.st_ino}:{shell.st_size}:{shell.st_mtime_ns};"
    for opening in entry["answers"].values():
        for answer in opening.values():
            answer["time"] = time.time()
    body = json.dumps(entry)
    path.write_text(f"{hashlib.sha256(body.encode()).hexdigest()}\n{body}")

    sandbox.write_config(**scene.POLICY)
    sandbox.serve()
    opening = scene.open_listed(sandbox, mcptop_argv())
    assert opening == latest.read_json("state-facts.json")["opening"]
    assert sandbox.server("listed").generations == ()


def put_history(samples):
    """Moves the history into the last hours, and returns what the release read, moved likewise."""
    read = samples.read_json("history-read.json")
    return shifted(read, move_history(samples.put_database("history")))


def test_the_history_reads_as_it_did_before_and_after_a_supervisor_has_added_to_it(sandbox, latest):
    read = put_history(latest)
    names = [server["name"] for server in read["history"]["servers"]]

    def assert_whole():
        for command, released in read.items():
            now = json.loads(run(sandbox, command, "--json"))
            now["servers"] = [server for server in now["servers"] if server["name"] != "new"]
            assert released_part(now, released) == released

    assert_whole()
    report = run(sandbox, "report")
    assert {"crasher", "leaky", "fin-mcp"} <= set(names)
    assert "crasher" in report and "2 sockets" in report

    supervisor = sandbox.serve()
    client = sandbox.wire(mcptop_argv("run", "--name", "new", "--", "sample-server")).open()
    client.text("echo")
    client.close_stdin()
    client.process.wait(30)
    supervisor.terminate()
    assert supervisor.wait(30) == 0
    assert json.loads(run(sandbox, "history", "new", "--json"))["servers"][0]["calls"] == 1
    assert_whole()
    assert not list(sandbox.state.glob("*.damaged*"))
