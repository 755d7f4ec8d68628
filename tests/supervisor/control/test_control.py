"""The control socket: what it refuses, and that no input harms it."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.control import messages
from mcptop.control.client import RefusedError
from mcptop.process.spawning.launch import Launch
from mcptop.shim.protocol import Invocation
from tests.support.fixtures import server_entry
from tests.support.junk import json_values, junk_lines
from tests.support.supervised import fd_count, messages_of, ready, send_request
from tests.support.waiting import until

COMMANDS = [
    *(kind(server="s") for kind in (messages.Kill, messages.Restart, messages.Reset, messages.Pin)),
    *(messages.Unpin(server="s"), messages.Reload(), messages.Shutdown()),
    messages.Reap(identities=()),
    *(messages.Sleep(), messages.SetStateless(server="s")),
    messages.EndLeftRunning(server="s", pid=2),
    messages.Signal(server="s", identity="1:1:1", signal="TERM"),
    messages.Cancel(server="s", call="1"),
    messages.SetWatch(server="s", globs=("*.py",)),
]


def exchange(sandbox, data, fds=()):
    """Everything that the supervisor says to `data` before it closes the connection."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(30)
        link.connect(sandbox.socket)
        answer = b""
        try:
            socket.send_fds(link, [data[:1]], fds) if fds else link.send(data[:1])
            link.sendall(data[1:])
            link.shutdown(socket.SHUT_WR)
        except OSError:
            pass
        try:
            while chunk := link.recv(65536):
                answer += chunk
        except ConnectionResetError:
            pass
        return answer


def test_a_read_only_connection_changes_nothing_and_cannot_upgrade_itself(sandbox):
    kinds = {kind for kind in messages.REQUESTS.values() if issubclass(kind, messages.Command)}
    assert {type(command) for command in COMMANDS} == kinds
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    ready(sandbox, "s")
    events = sandbox.events()
    for command in COMMANDS:
        hellos = (messages.Hello(read_only=True), messages.Hello(read_only=False))
        answer = exchange(sandbox, b"".join(map(messages.encode, (*hellos, command))))
        assert json.loads(answer.splitlines()[-1])["code"] == "read-only"
    assert sandbox.events() == events


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"kill everything\n", "JSON is malformed"),
        (b'{"op":"explode"}\n', "explode"),
        (b'{"op":"kill"}\n', "server"),
        (b'{"op":"kill","server":7}\n', "$.server"),
        (b'{"op":"shim"}\n', "shim"),
        (b"x" * 5_000_000, "longer than"),
    ],
    ids=["text", "op", "missing", "type", "shim", "endless"],
)
def test_a_malformed_message_is_refused_with_its_cause(sandbox, line, cause):
    sandbox.serve()
    reply = json.loads(exchange(sandbox, line))
    assert (reply["type"], reply["code"]) == ("refused", "malformed")
    assert cause in reply["message"]


def test_fields_of_a_newer_client_are_ignored(sandbox):
    sandbox.serve()
    assert json.loads(exchange(sandbox, b'{"op":"status","version":9,"new":1}\n'))["status"]


def test_unknown_servers_and_generations_are_named(sandbox):
    sandbox.write_config([server_entry("email")])
    sandbox.serve()
    ready(sandbox, "email")
    with pytest.raises(RefusedError, match='Did you mean "email"'):
        sandbox.ask(messages.Pin(server="emial"))
    with pytest.raises(RefusedError, match=r"#7 does not exist\. Alive: #1"):
        sandbox.ask(messages.Kill(server="email", generation=7))


def test_a_command_that_is_sent_is_never_run(sandbox):
    proof = sandbox.path / "ran"
    sandbox.serve()
    hello = Invocation("x", sandbox.socket, "", Launch([b"touch", bytes(proof)], {})).hello()
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as lines:
        link.connect(sandbox.socket)
        socket.send_fds(link, [hello], [theirs.fileno()] * 3)
        ours.sendall(b'{"jsonrpc":"2.0","id":1,"method":"initialize"}\n')
        assert lines.readline().startswith(b"ok ")
        verb, ticket = lines.readline().split()
        link.sendall(b"lost %s\n" % ticket)
        assert verb == b"start"
        assert b"could not start a keeper" in ours.recv(65536)
    assert not proof.exists()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user_is_refused_even_if_the_socket_is_open_to_all(sandbox):
    sandbox.serve()
    for path in (sandbox.path, sandbox.state, sandbox.socket):
        os.chmod(path, 0o777)
    code = (
        "import os, socket, sys; os.setuid(54321); s = socket.socket(socket.AF_UNIX)\n"
        "s.connect(sys.argv[1]); print(s.recv(999))"
    )
    answer = subprocess.check_output([sys.executable, "-c", code, sandbox.socket], timeout=30)
    assert b"belongs to uid 0" in answer


def test_a_watcher_that_stops_reading_holds_up_nobody(sandbox):
    sandbox.write_config([server_entry("s", "--traceback", max_crashes=1)])
    supervisor = psutil.Process(sandbox.serve().pid)
    sandbox.server_in("s", "tripped")
    before = supervisor.memory_info().rss
    link = send_request(sandbox, messages.GetStatus())
    link.setblocking(False)
    with pytest.raises(BlockingIOError):
        for _ in range(100_000):
            link.send(messages.encode(messages.GetLogs(server="s")) * 100)
    assert sandbox.ask(messages.Pin(server="s")).message == "s: pinned off"
    assert supervisor.memory_info().rss - before < 10 * 2**20


OPS = ["hello", "status", "watch", "events", "logs", "calls", "kill", "restart", "reset", "pin"]
FIELDS = ["server", "generation", "force", "interval", "after", "follow", "ticket", "version"]
values = json_values(FIELDS, ["s"])
requests = st.fixed_dictionaries(
    {"op": st.sampled_from([*OPS, "unpin", "reload", "keeper"]) | values},
    optional=dict.fromkeys(FIELDS, st.just("s") | values),
)
hexes = st.binary(max_size=6).map(bytes.hex) | values
launches = st.lists(st.sampled_from(["", "30", "31", "2d31", "78", "zz"]), max_size=6)
shims = st.fixed_dictionaries(
    {"op": st.just("shim"), "id": st.text(max_size=3), "opened": st.floats()},
    optional={"name": hexes, "cwd": hexes, "launch": launches.map(lambda w: " ".join(["l", *w]))},
)


def test_fuzzing_finds_no_crash_no_hang_and_no_leak(sandbox):
    sandbox.write_config([server_entry("s", enabled=False)])
    supervisor = sandbox.serve()
    before = fd_count(sandbox, supervisor)

    @given(
        st.lists(junk_lines(requests | shims), min_size=1, max_size=4), st.sampled_from([0, 3, 9])
    )
    def fuzz(lines, fds):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            exchange(sandbox, b"".join(lines), [theirs.fileno()] * fds)

    fuzz()
    assert [m for m in messages_of(sandbox, "warning") if "internal" in m] == []
    assert "internal error" not in sandbox.serve_log()
    until(lambda: fd_count(sandbox, supervisor) == before, "the fds to be back")
