"""The commands against a real supervisor."""

import json
import os
import signal
import socket
import sqlite3
from contextlib import closing
from subprocess import PIPE

from mcptop.process.system.backend import system
from tests.support.fixtures import entry, mcptop_argv, server_argv, server_entry
from tests.support.leftovers import is_live
from tests.support.supervised import wrapped
from tests.support.terminal import Terminal
from tests.support.waiting import until
from tests.support.wire import LEGACY


def succeeds(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def serve_mail(sandbox, *flags):
    sandbox.write_config([server_entry("mail", *flags)])
    supervisor = sandbox.serve()
    sandbox.server_in("mail", "running")
    return supervisor


def newest(sandbox):
    return sandbox.server("mail").generations[-1]


def test_each_change_has_taken_effect_when_its_command_returns(sandbox):
    supervisor = serve_mail(sandbox)
    for words in (["restart"], ["kill"], ["kill", "#3", "--force"]):
        old = newest(sandbox)
        succeeds(sandbox.run(words[0], "mail", *words[1:]))
        assert not is_live(old.pid)
        assert (newest(sandbox).number, newest(sandbox).state) == (old.number + 1, "ready")
    succeeds(sandbox.run("pin", "mail"))
    assert newest(sandbox).state == "ended"
    assert "`mcptop unpin mail`" in succeeds(sandbox.run("status"))
    succeeds(sandbox.run("unpin", "mail"))
    assert newest(sandbox).state == "ready"
    sandbox.write_config([server_entry("mail"), server_entry("notes")])
    succeeds(sandbox.run("reload"))
    assert sandbox.server("notes").state == "running"
    succeeds(sandbox.run("shutdown"))
    assert supervisor.poll() == 0
    assert not sandbox.descendants()


def doctor_says(sandbox):
    return " ".join(sandbox.run("doctor", "--under", os.getpid()).stdout.split())


def test_status_says_why_a_circuit_is_open_and_reset_mends_it(sandbox):
    broken = sandbox.path / "broken"
    broken.touch()
    flags = ["--crash-while", broken, "--reason", "KeyError: [bold]id[/]"]
    sandbox.write_config([server_entry("mail", *flags, max_crashes=2)])
    sandbox.serve()
    sandbox.server_in("mail", "tripped")
    text = succeeds(sandbox.run("status"))
    assert "tripped after 2 crashes" in text and "KeyError: [bold]id[/]" in text
    assert "`mcptop reset mail`" in text
    assert "something is wrong with mail." in doctor_says(sandbox)
    (server,) = json.loads(succeeds(sandbox.run("status", "--json")))["servers"]
    assert (server["state"], server["breaker"]["state"]) == ("tripped", "open")
    assert server["generations"][-1]["signal"] is None
    assert succeeds(sandbox.run("logs", "mail", "-n", 1)).endswith("#2  KeyError: [bold]id[/]\n")
    events = map(json.loads, succeeds(sandbox.run("events", "mail", "--json")).splitlines())
    assert [event["kind"] for event in events].count("crashed") == 2
    broken.unlink()
    succeeds(sandbox.run("reset", "mail"))
    assert "wrong" not in doctor_says(sandbox)
    assert sandbox.server("mail").state == "running"


def test_status_shows_clients_and_their_calls(sandbox):
    sandbox.serve()
    wire = sandbox.wire(mcptop_argv("run", "--name", "mail", *server_argv())).open()
    wire.call("fail")
    wire.begin_call("wait", path="never")
    until(lambda: sandbox.server("mail").traffic.in_flight, "the call to arrive")
    assert "connected to" not in succeeds(sandbox.run("status"))
    text = succeeds(sandbox.run("status", "--verbose"))
    assert "mail: connected to " in text and "1 in flight, 1 error, p50 " in text


def test_an_unknown_server_or_a_bad_reload_exits_2(sandbox):
    serve_mail(sandbox)
    for command in ("events", "logs", "kill", "restart", "reset", "pin", "unpin"):
        done = sandbox.run(command, "mial")
        assert done.returncode == 2 and "mial" in done.stderr, done
    assert sandbox.run("kill", "mail", 99).returncode == 2
    sandbox.config.write_text("[[servers]\n")
    done = sandbox.run("reload")
    assert done.returncode == 2 and "config.toml" in done.stderr
    assert newest(sandbox).number == 1


def test_a_malformed_control_message_is_refused_and_harms_nothing(sandbox):
    serve_mail(sandbox)
    with socket.socket(socket.AF_UNIX) as link, link.makefile() as lines:
        link.settimeout(30)
        link.connect(sandbox.socket)
        link.sendall(b'{"op": "hello"}\n{"op": "kill", "server": 5}\n')
        _, refusal = lines.readline(), json.loads(lines.readline())
    assert refusal["code"] == "malformed" and "server" in refusal["message"]
    assert "running" in succeeds(sandbox.run("status"))


def test_follow_prints_events_as_they_come_and_ctrl_c_ends_it_quietly(sandbox):
    serve_mail(sandbox)
    terminal = Terminal(sandbox, mcptop_argv("events", "--follow"))
    terminal.wait_for("ready     mail #1")
    succeeds(sandbox.run("pin", "mail"))
    terminal.wait_for("pinned    mail")
    terminal.type("\x03")
    assert terminal.exit_code() == 128 + signal.SIGINT
    assert "Traceback" not in terminal.text()


def test_follow_exits_3_when_the_supervisor_goes(sandbox):
    supervisor = serve_mail(sandbox, "--say", "hello")
    follower = sandbox.spawn(mcptop_argv("logs", "mail", "-f"), stdout=PIPE, stderr=PIPE, text=True)
    assert follower.stdout.readline().endswith("hello\n")
    supervisor.kill()
    assert follower.wait(30) == 3
    assert "has gone" in follower.stderr.read()


def test_a_breaker_and_a_pin_are_lifted_after_the_last_client_has_gone(sandbox):
    def leave(client):
        client.close()
        until(lambda: not sandbox.descendants(), "the supervisor to have gone")

    sandbox.write_config(defaults={"max_crashes": 1, "cooldown": "1h"})
    client = wrapped(sandbox, name="mail").open()
    client.call("crash")
    until(lambda: sandbox.server("mail").state == "tripped")
    succeeds(sandbox.run("pin", "mail"))
    leave(client)

    far = sandbox.run("reset", "mail", "--socket", str(sandbox.path / "far.sock"))
    assert (far.returncode, sandbox.run("reset", "other").returncode) == (3, 3)
    assert "mail: unpinned" in succeeds(sandbox.run("unpin", "mail"))
    client = wrapped(sandbox, name="mail")
    refusal = client.request("initialize", {"protocolVersion": LEGACY, "capabilities": {}})
    assert "is tripped" in refusal["error"]["message"]
    leave(client)

    assert "mail: breaker reset" in succeeds(sandbox.run("reset", "mail"))
    assert not sandbox.descendants()
    assert wrapped(sandbox, name="mail").open().text("echo", text="back") == "back"
    assert [e.kind for e in sandbox.events() if "by the user" in e.message][-2:] == [
        "unpinned",
        "reset",
    ]


def test_with_no_supervisor_an_unknown_name_is_given_as_the_problem(sandbox):
    for command in ("reset", "unpin"):
        assert 'nothing is recorded of a server "notes"' in sandbox.run(command, "notes").stderr


def test_a_pin_that_cannot_be_lifted_without_a_supervisor_says_why(sandbox):
    sandbox.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(sandbox.state / "state.db")) as database:
        database.execute("PRAGMA user_version = 99")
    done = sandbox.run("unpin", "mail")
    assert done.returncode == 1
    assert "mail may be unchanged" in done.stderr
    assert done.stderr.endswith("it was written by a newer mcptop (schema 99).\n")


def test_every_command_names_a_stopped_supervisor_and_leaves_it_no_order(sandbox):
    supervisor = serve_mail(sandbox)
    supervisor.send_signal(signal.SIGSTOP)
    until(lambda: system.stat(supervisor.pid).stopped)
    advice = f"`kill -CONT {supervisor.pid}`"
    for words, code in (
        ("status", 3),
        ("pin mail", 3),
        ("shutdown", 3),
        ("serve", 1),
        ("doctor", 1),
    ):
        done = sandbox.run(*words.split())
        assert (done.returncode, advice in done.stderr + done.stdout) == (code, True), done
    app = Terminal(sandbox, mcptop_argv())
    app.wait_for(advice)
    assert app.exit_code() == 3
    supervisor.send_signal(signal.SIGCONT)
    assert "running" in succeeds(sandbox.run("status"))


def test_a_command_that_waits_names_a_supervisor_that_is_stopped_meanwhile(sandbox):
    sandbox.write_config([entry("mute", ["sleep", "60"], stop_timeout=0.2)])
    supervisor = sandbox.serve()
    sandbox.server_in("mute", "starting")
    restart = sandbox.spawn(mcptop_argv("restart", "mute"), stderr=PIPE, text=True)
    until(lambda: sandbox.server("mute").generations[-1].number > 1)
    supervisor.send_signal(signal.SIGSTOP)
    assert restart.wait(30) == 3
    assert f"`kill -CONT {supervisor.pid}`" in restart.stderr.read()
