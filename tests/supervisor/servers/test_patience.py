"""mcptop is no less patient with a wrapped server than its host is, and says nothing unasked."""

import socket
import sys

import pytest

from mcptop.cmdline.targets import derived_name
from mcptop.control import messages
from tests.support.fixtures import mcptop_argv, records, server_argv
from tests.support.supervised import ended, generations, messages_of, ready, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import LEGACY, result_of, text_of

HELLO = {"protocolVersion": LEGACY, "capabilities": {}}
HASTY = """
import sys
from mcptop.lifecycle import policy, sleep
from mcptop.supervisor.monitor import liveness
from mcptop.supervisor.servers import sleep as sleeping
sleep.HOST_SILENCE = sleeping.HOST_CHECK_INTERVAL = liveness.PING_INTERVAL = 0.5
from mcptop.__main__ import main
sys.exit(main())
"""
SHORT_DEFAULT = "policy.DEFAULT_START_TIMEOUT = 2.0\n"


def serve_hastily(sandbox, more=""):
    code = HASTY.replace("from mcptop.__main__", f"{more}from mcptop.__main__")
    sandbox.spawn([sys.executable, "-c", code, "serve"])
    until(sandbox.supervisor_pid)


def test_a_wrapped_server_is_pinged_only_under_hang_timeout(sandbox):
    logs = {name: sandbox.path / name for name in ("plain", "watched")}
    sandbox.write_config(policy={"watched": {"hang_timeout": 60}})
    serve_hastily(sandbox)
    for name, log in logs.items():
        wrapped(sandbox, "--log", log, name=name).open()
    until(lambda: len(records(logs["watched"], method="ping")) >= 2, "two pings")
    methods = [line["method"] for line in records(logs["plain"], "received")]
    assert methods == ["initialize", "notifications/initialized"]


def test_the_default_limit_is_lifted_while_the_host_waits_but_not_for_a_restart(sandbox):
    gate = sandbox.path / "gate"
    sandbox.write_config(defaults={"stop_timeout": 0.2})
    serve_hastily(sandbox, SHORT_DEFAULT)
    client = wrapped(sandbox, "--wait-for", gate)
    handshake = client.begin("initialize", HELLO)
    slow = ("#1 is slow to start: over 2 s, and its host still waits",)
    until(lambda: (server := sandbox.server("wrapped")) and server.warnings == slow, "the flag")
    gate.touch()
    result_of(client.response(handshake))
    assert (sandbox.server("wrapped").warnings, messages_of(sandbox, "crashed")) == ((), [])
    gate.unlink()
    client.call("crash")
    assert "no answer within start_timeout" in client.call("echo")["error"]["message"]


def test_a_limit_that_the_user_has_set_holds_even_if_it_is_the_default_number(sandbox):
    sandbox.write_config(defaults={"stop_timeout": 0.2})
    serve_hastily(sandbox, SHORT_DEFAULT)
    client = wrapped(sandbox, "--never-answer")
    handshake = client.begin("initialize", HELLO)
    until(lambda: (server := sandbox.server("wrapped")) and server.warnings, "the slow start")
    assert "Applied" in sandbox.run("set", "wrapped", "start_timeout", "2").stdout
    assert "within start_timeout (2 s)" in client.response(handshake)["error"]["message"]


def test_a_long_first_call_that_reports_progress_is_no_failed_start(sandbox):
    sandbox.write_config(defaults={"start_timeout": 3})
    sandbox.serve()
    client = wrapped(sandbox)
    client.be_modern()
    call = {"name": "slow", "arguments": {"seconds": 4, "steps": 20}, "_meta": {"progressToken": 1}}
    assert text_of(client.request("tools/call", call)) == "done"


@pytest.mark.parametrize("probes", [False, True])
def test_a_first_start_that_fails_for_a_moment_is_tried_again(sandbox, probes):
    (held := sandbox.path / "held").touch()
    sandbox.serve()
    client = wrapped(sandbox, "--crash-while", held, "--era", "legacy")
    if probes:
        client.be_modern()
        assert client.request("server/discover")["error"]["code"] == -32601
        client.meta = None
    handshake = client.begin("initialize", HELLO)
    until(lambda: messages_of(sandbox, "crashed"), "a failed start")
    held.unlink()
    result_of(client.response(handshake))
    assert (client.whoami()["handshakes"], client.inbox) == (1, [])


def test_further_tries_are_few_and_a_missing_command_gets_none(sandbox):
    sandbox.serve()
    assert (
        "no key"
        in wrapped(sandbox, "--exit-at-start", "--reason", "no key").initialize()["error"][
            "message"
        ]
    )
    assert (
        "not found" in wrapped(sandbox, name="typo", argv=["uvxx"]).initialize()["error"]["message"]
    )
    breakers = {server.name: server.breaker for server in sandbox.status().servers}
    assert [(b.state, b.crashes) for b in breakers.values()] == [("closed", 3), ("closed", 1)]


def give_up(sandbox, client, method, params):
    client.begin(method, params, id="first try")
    started = until(lambda: generations(sandbox, "wrapped", "starting"))[0].started
    until(lambda: sandbox.status().time - started > 2.1, "the host to lose its patience")
    client.process.terminate()
    client.close()
    until(lambda: not sandbox.server("wrapped").instances[0].clients)


@pytest.mark.parametrize("ready_before_the_retry", [False, True])
def test_a_start_that_its_host_gave_up_on_serves_its_next_try(sandbox, ready_before_the_retry):
    gate, log = sandbox.path / "gate", sandbox.path / "log"
    flags = ("--wait-for", gate, "--log", log)
    first = wrapped(sandbox, *flags)
    until(sandbox.supervisor_pid)
    give_up(sandbox, first, "initialize", HELLO)
    assert sandbox.server("wrapped").instances[0].awake_because == "kept for its host's next try"
    if ready_before_the_retry:
        gate.touch()
        ready(sandbox, "wrapped")
    client = wrapped(sandbox, *flags)
    handshake = client.begin("initialize", HELLO)
    until(lambda: [len(i.clients) for i in sandbox.server("wrapped").instances] == [1])
    gate.touch()
    result_of(client.response(handshake))
    assert (client.whoami()["handshakes"], len(records(log, "start")), client.inbox) == (1, 1, [])
    client.call("crash", message="for the second try")
    assert client.whoami()["initialize"] == HELLO
    assert "for the second try" in client.stderr()


@pytest.mark.parametrize("why", ["start_timeout", "another handshake"])
def test_a_kept_start_that_nobody_takes_is_ended_and_is_no_crash(sandbox, why):
    sandbox.write_config(defaults={"start_timeout": 5 if why == "start_timeout" else 60})
    sandbox.serve()
    give_up(sandbox, wrapped(sandbox, "--never-answer"), "initialize", HELLO)
    if why == "another handshake":
        wrapped(sandbox, "--never-answer").begin("initialize", HELLO | {"capabilities": {"a": {}}})
    assert ended(sandbox, "wrapped").cause == "released"


def trip(sandbox, **options):
    for _ in range(6):
        error = wrapped(sandbox, "--exit-at-start", **options).initialize()["error"]
    assert error["code"] == -31001


def test_another_definition_gets_a_trial_at_once_and_the_broken_one_still_waits(sandbox):
    sandbox.write_config(defaults={"max_crashes": 2})
    sandbox.serve()
    trip(sandbox)
    assert wrapped(sandbox).open().text("echo", text="mended") == "mended"
    assert wrapped(sandbox).open().text("echo", text="again") == "again"
    assert wrapped(sandbox, "--exit-at-start").initialize()["error"]["code"] == -31001
    assert len(messages_of(sandbox, "crashed")) == 2


def test_a_mended_definition_gets_its_trial_after_an_edit_that_did_not_help(sandbox):
    sandbox.serve()
    wrapped(sandbox, "--exit-at-start").initialize()
    trip(sandbox, env=sandbox.env | {"EDITED": "1"})
    assert wrapped(sandbox).open().text("echo", text="mended") == "mended"


def test_a_new_token_for_each_try_still_meets_the_breaker(sandbox):
    sandbox.serve()
    for number in range(8):
        env = sandbox.env | {"TOKEN": f"rotated-{number}"}
        error = wrapped(sandbox, "--exit-at-start", env=env).initialize()["error"]
    assert (error["code"], len(messages_of(sandbox, "crashed"))) == (-31001, 5)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("npx -y mcp-remote https://wiki.example/mcp", "mcp-remote@wiki.example"),
        ("npx mcp-remote http://localhost:3001/team/sse", "mcp-remote@localhost-3001-team"),
        (
            "npx mcp-remote https://a.example/" + "Ab1" * 12 + "/mcp?key=abc123",
            "mcp-remote@a.example",
        ),
        ("npx server-postgres postgresql://me:hunter2@db/shop", "server-postgres@db-shop"),
        ("uvx mcp-server-time --local-timezone=UTC", "mcp-server-time"),
        ("npx mcp-remote http://[broken", "mcp-remote"),
    ],
)
def test_a_derived_name_says_what_the_server_connects_to_and_holds_no_secret(line, name):
    assert derived_name(line.split()) == name


def test_servers_of_one_package_are_apart_and_keep_its_policy_and_its_pin(sandbox):
    (package := sandbox.path / "bridge").write_text('#!/bin/sh\nshift\nexec "$@"\n')
    package.chmod(0o755)
    sandbox.write_config(policy={"bridge": {"max_crashes": 2}})
    sandbox.serve()

    def run(target):
        return sandbox.wire(mcptop_argv("run", "--", package, target, *server_argv()))

    for target in ("https://a.example", "https://b.example", "one", "two"):
        run(target).open()
    servers = {server.name: server for server in sandbox.status().servers}
    assert list(servers) == ["bridge@a.example", "bridge@b.example", "bridge"]
    assert {server.breaker.max_crashes for server in servers.values()} == {2}
    run("one").open()

    def superseded():
        return [c.superseded for i in sandbox.server("bridge").instances for c in i.clients]

    until(lambda: superseded() == [True, False, False], "only its own copy to be superseded")
    sandbox.ask(messages.Pin(server="bridge"))
    assert run("https://c.example").initialize()["error"]["code"] == -31002


HOST = "import os, subprocess, sys; subprocess.Popen(sys.argv[2:]); os.read(int(sys.argv[1]), 1)"


def test_with_its_host_gone_a_silent_connection_sleeps_and_one_in_use_does_not(sandbox):
    serve_hastily(sandbox, "sleep.HOST_SILENCE = 3\n")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        fd, clients = theirs.fileno(), {}
        for name in ("in use", "silent"):
            run = mcptop_argv("run", "--name", name, "--", *server_argv())
            clients[name] = sandbox.wire(
                [sys.executable, "-c", HOST, fd, *run], pass_fds=[fd]
            ).open()
        pids = {name: client.whoami()["pid"] for name, client in clients.items()}

    def has_slept():
        assert clients["in use"].whoami()["pid"] == pids["in use"]
        return generations(sandbox, "silent", "ended")

    assert until(has_slept)[0].reason == "its host has gone, and its connection is silent"
    assert survivors(pids.values()) == [pids["in use"]]
