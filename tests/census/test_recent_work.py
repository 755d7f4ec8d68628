"""An older copy that has worked lately may belong to a conversation that is still going on."""

import json
import os

import pytest

from mcptop.census import recent_work
from mcptop.census.census import Census
from mcptop.census.recent_work import WORKED_LATELY
from mcptop.control.messages import Reap, Refused
from mcptop.ui import commands
from tests.census.stage import Stage, alive, child, doubts
from tests.census.test_worker import Worker
from tests.support.waiting import until

pytestmark = pytest.mark.linux


def copy_of(machine, pid):
    every = (c for host in machine.hosts for server in host.servers for c in server.generations)
    return next(copy for copy in every if copy.pid == pid)


def test_a_copy_that_has_just_opened_a_browser_is_neither_offered_nor_reaped(sandbox, any_backend):
    stage = Stage(sandbox)
    host, server = stage.host(), stage.program("browser-mcp")
    browser = child(stage.program("chrome", "--user-data-dir=/tmp/profile"), detached=True)
    used = host.start(server, actors=2, children=[browser])
    unused, newest = host.start(server), host.start(server)

    machine = stage.doctor()
    assert doubts(machine) == {used: WORKED_LATELY, unused: None}
    assert machine.reclaimable == copy_of(machine, unused).footprint
    (offered,) = commands.reap(machine, None, None).requests
    assert offered.identities == (copy_of(machine, unused).identity,)
    named = (copy_of(machine, used).identity,)
    assert isinstance(Worker(sandbox, Reap(identities=named, under=os.getpid())).reply(), Refused)

    reaped = stage.run("reap", "--superseded", "--yes")
    assert (alive([used, unused, newest]), WORKED_LATELY in reaped.stdout) == ([used, newest], True)
    machine = stage.doctor()
    assert machine.reclaimable == 0
    assert "reclaim" not in stage.run("doctor").stdout

    assert stage.run("reap", used, "--superseded", "--yes").returncode == 0
    assert alive([used, newest, *stage.ready("chrome")]) == [newest]


@pytest.mark.parametrize("call", ["answer", "start"])
def test_a_watch_remembers_a_call_from_before_the_copy_was_superseded(
    sandbox, any_backend, monkeypatch, call
):
    stage = Stage(sandbox)
    host, server = stage.host(), stage.program("notes-mcp")
    helper = child(stage.program("helper"), detached=True)
    # Each has a helper from its start. The idle one also wakes itself, as an event loop does.
    called = host.start(server, actors=2, children=[helper], on_call=call)
    idle = host.start(server, actors=2, children=[helper], timer=True, cwd="/")
    census = Census(os.getpid())
    machine = census.scan()
    monkeypatch.setattr(recent_work, "STARTING", machine.time - copy_of(machine, called).started)
    starts = copy_of(machine, idle).started + recent_work.STARTING
    until(lambda: census.scan().time > starts + 1)

    host.order("write", called, json.dumps(helper) + "\n")
    until(lambda: (sandbox.path / "called").exists())
    now = census.scan().time
    until(lambda: census.scan().time > now + recent_work.MIN_OBSERVATION)
    host.start(server)
    host.start(server, cwd="/")
    assert doubts(census.examine()) == {called: WORKED_LATELY, idle: None}

    monkeypatch.setattr(recent_work, "LATELY", 0.5)
    assert doubts(census.scan()) == {called: None, idle: None}
