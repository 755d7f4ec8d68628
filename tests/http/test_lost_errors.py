"""A client counts as told of lost state only once the error has been written to it."""

import os
import signal

import pytest

from tests.support.fixtures import server_entry
from tests.support.waiting import until


def hang_up(web, reply):
    """Closes the request's connection, and returns when the supervisor has closed its end too."""
    port = reply.connection.sock.getsockname()[1]
    reply.close()
    until(lambda: all(not c.raddr or c.raddr.port != port for c in web.process.net_connections()))


def in_flight(web):
    return web.sandbox.server("fin").traffic.in_flight


def test_a_client_that_missed_the_error_for_its_cut_off_call_is_told_at_its_next(web, share):
    session = web.serve(server_entry("fin", share=share)).client("legacy", "fin")
    pid = session.whoami()["pid"]
    call = session.begin("wait", path="/nonexistent")
    until(lambda: in_flight(web))
    hang_up(web, call)
    os.kill(pid, signal.SIGKILL)
    until(lambda: not in_flight(web))
    assert session.expect_loss().whoami()["pid"] != pid


@pytest.mark.parametrize("is_killed", [False, True], ids=["same supervisor", "next supervisor"])
def test_a_client_that_missed_the_refusal_of_its_held_call_is_told_at_its_next(
    web, share, is_killed
):
    (gate := web.sandbox.path / "gate").touch()
    web.serve(server_entry("fin", "--wait-for", gate, share=share))
    session = web.client("legacy", "fin")
    pid = session.whoami()["pid"]
    gate.unlink()
    os.kill(pid, signal.SIGKILL)
    until(lambda: web.sandbox.server("fin").breaker.crashes)
    call = session.begin("echo")
    until(lambda: in_flight(web))
    hang_up(web, call)
    gate.touch()
    until(lambda: not in_flight(web))
    if is_killed:
        web.supervisor.kill()
        web.supervisor.wait()
        web.start()
    assert session.expect_loss().whoami()["pid"] != pid
