"""A supervisor at its limit of fds leaves no client waiting, and still answers commands."""

import os
import resource
from functools import partial

import psutil
import pytest

from mcptop.control import messages
from tests.support.supervised import fd_count, send_request, wrapped
from tests.support.waiting import until

LIMIT = 96


@pytest.mark.parametrize("together", [False, True], ids=["in-turn", "together"])
def test_past_the_limit_a_wrapped_server_runs_under_a_keeper_alone(sandbox, together):
    sandbox.serve(preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (LIMIT, LIMIT)))
    # A connection takes nine fds, so these cannot all fit.
    arriving = (wrapped(sandbox, name=f"s{number}") for number in range(LIMIT // 9))
    clients = [client.open() for client in (list(arriving) if together else arriving)]
    assert [client.text("echo", text="here") for client in clients] == ["here"] * len(clients)
    status = sandbox.status()
    supervised = [server for server in status.servers if server.instances]
    assert 0 < len(supervised) < len(clients)
    assert [len(server.generations) for server in supervised] == [1] * len(supervised)
    assert any(f"limit of {LIMIT} fds" in warning for warning in status.supervisor.warnings)

    for client in clients:
        client.close()
    until(lambda: not any(server.instances for server in sandbox.status().servers))
    wrapped(sandbox, name="later").open()
    assert sandbox.server("later").state == "running"
    assert sandbox.status().supervisor.warnings == ()


@pytest.mark.linux
def test_status_answers_although_no_fd_is_free(sandbox):
    supervisor = sandbox.serve()
    process, idle = psutil.Process(supervisor.pid), fd_count(sandbox, supervisor)
    _, hard = process.rlimit(resource.RLIMIT_NOFILE)
    limit = max(map(int, os.listdir(f"/proc/{supervisor.pid}/fd"))) + 8
    process.rlimit(resource.RLIMIT_NOFILE, (limit, hard))
    for _ in range(limit - idle + 1):
        send_request(sandbox, messages.Hold())
    assert sandbox.run("status").returncode == 0
