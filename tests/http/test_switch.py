"""HTTP comes and goes with the flag and the config, and costs nothing while it is off."""

import socket

from tests.http.web import answers, free_port
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.waiting import until

HEAVY = {"starlette", "uvicorn", "prometheus_client", "httptools", "mcp"}


def imported(sandbox):
    lines = (line for line in sandbox.serve_log().splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def set_port(web, port):
    web.sandbox.write_config([server_entry("fin")], supervisor={"http": port})


def served_port(sandbox):
    return sandbox.status().supervisor.http


def start_on_demand(web):
    set_port(web, web.port)
    shim = web.sandbox.wire(mcptop_argv("connect", "fin"))
    until(web.sandbox.supervisor_pid, "a supervisor to start on demand")
    until(lambda: served_port(web.sandbox) == web.port, "HTTP to be on")
    return shim


def test_nothing_of_http_is_imported_until_it_is_on_and_the_sdk_never(web):
    sandbox = web.sandbox
    set_port(web, "off")
    sandbox.serve(env=sandbox.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    sandbox.server_in("fin", "running")
    assert imported(sandbox) & HEAVY == set()
    assert web.token is None
    set_port(web, web.port)
    until(lambda: served_port(sandbox), "HTTP to be on")
    for era in ("legacy", "modern"):
        web.client(era, "fin").call("echo")
    web.metrics()
    assert imported(sandbox) & HEAVY == HEAVY - {"mcp"}


def test_it_listens_on_loopback_only(web):
    listening = [c.laddr for c in web.serve().process.net_connections() if c.status == "LISTEN"]
    assert listening == [("127.0.0.1", web.port)]


def test_a_port_in_use_is_named_and_costs_no_working_supervisor(web):
    start_on_demand(web)
    pid = web.sandbox.supervisor_pid()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        failed = web.sandbox.run("serve", "--http", port)
    assert failed.returncode == 1
    assert f"127.0.0.1:{port}: the port is in use" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert web.sandbox.supervisor_pid() == pid


def test_a_token_that_cannot_be_read_keeps_the_port_shut(web):
    path = web.sandbox.state / "token"
    path.mkdir(parents=True)
    web.sandbox.serve("--http", web.port)
    (warning,) = until(lambda: web.sandbox.status().supervisor.warnings, "a warning")
    assert str(path) in warning and not answers(web.port)
    path.rmdir()
    until(lambda: served_port(web.sandbox), "HTTP to be on")
    assert web.request("GET", "/metrics").status == 200


def test_serve_takes_the_port_and_the_sessions_of_an_on_demand_supervisor(web):
    start_on_demand(web)
    session = web.client("legacy", "fin")
    web.start()
    assert session.call("echo", text="still here") == "still here"


def test_a_session_keeps_an_on_demand_supervisor_alive(web):
    shim = start_on_demand(web)
    session, pid = web.client("legacy", "fin"), web.sandbox.supervisor_pid()
    shim.close()
    # Longer than a supervisor without users lingers.
    assert session.call("slow", seconds=3.5) == "done"
    assert web.sandbox.supervisor_pid() == pid
    session.bare("DELETE")
    until(lambda: web.sandbox.supervisor_pid() is None, "the supervisor to leave")


def test_a_reload_moves_the_port_once_it_is_free_and_turns_it_off(web):
    sandbox, first = web.sandbox, web.port
    set_port(web, first)
    sandbox.serve()
    until(lambda: served_port(sandbox) == first, "HTTP to be on")
    session = web.client("legacy", "fin")
    with socket.create_server(("127.0.0.1", second := free_port())):
        set_port(web, second)
        (warning,) = until(lambda: sandbox.status().supervisor.warnings, "a warning")
        assert f"{second}: the port is in use" in warning
        assert session.call("echo", text="kept") == "kept"
    until(lambda: served_port(sandbox) == second, "the port to move")
    web.port = second
    assert not answers(first) and sandbox.status().supervisor.warnings == ()
    stream = session.bare("GET")
    set_port(web, "off")
    assert stream.event() is None
    assert not answers(second) and served_port(sandbox) is None
