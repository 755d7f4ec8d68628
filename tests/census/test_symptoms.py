"""Trouble that takes a count or some watching: fd pressure, zombies, spinning, crash loops."""

import os
import signal

from mcptop.census import timelines
from mcptop.census.census import Census
from tests.census.stage import alive, copies, findings
from tests.support.signals import kill
from tests.support.waiting import until


def test_a_host_is_under_pressure_from_four_fifths_of_its_limit(stage, any_backend):
    host = stage.host()
    host.order("limit_fds", 256)
    host.start(stage.program("fin.py"))
    host.order("leak_pipes", 99)
    calm = stage.scan()
    assert (calm.hosts[0].fds.open, calm.findings) == (204, ())

    host.order("leak_pipes", 1)
    machine = stage.scan()

    assert findings(machine) == [("fd-pressure", {host.pid})]
    fds = machine.hosts[0].fds
    assert (fds.open, fds.limit, fds.limit_assumed) == (206, 256, any_backend == "portable")
    assert fds.by_type["pipe"] in ((205, 206) if stage.wiring == "pipes" else (202, 203))
    assert f"{fds.by_type['pipe']} pipes" in machine.findings[0].summary


def test_a_host_with_a_higher_limit_is_not_held_to_the_assumed_one(plain_stage, any_backend):
    host = plain_stage.host()
    host.order("limit_fds", 1024)
    host.start(plain_stage.program("fin.py"))
    host.order("leak_pipes", 110)
    machine = plain_stage.scan()
    assert (machine.hosts[0].fds.open, machine.findings) == (226, ())


def test_zombies_and_spinners_are_findings_once_they_last(stage, monkeypatch):
    monkeypatch.setattr(timelines, "LASTING", 0.5)
    host = stage.host()
    zombie = host.start(stage.program("gone.py"))
    kill(zombie)
    until(lambda: not alive([zombie]), "the zombie")
    host.start(stage.program("idle.py"))
    spinner = host.start(stage.program("busy.py"), spin=True)
    census = Census(os.getpid())
    assert findings(census.scan()) == []

    expected = [("spinning", {spinner}), ("zombies", {zombie})]
    until(lambda: findings(census.scan()) == expected, "both findings")

    host.order("wait", zombie)
    kill(spinner, signal.SIGSTOP)
    until(lambda: not census.scan().findings, "both findings to clear")


def test_doctor_alone_catches_a_spinner_and_a_zombie(plain_stage):
    host = plain_stage.host()
    zombie = host.start(plain_stage.program("gone.py"), seconds=0)
    spinner = host.start(plain_stage.program("busy.py"), spin=True)
    assert findings(plain_stage.doctor()) == [("spinning", {spinner}), ("zombies", {zombie})]


def test_a_busy_job_that_may_be_no_server_is_only_doubtfully_spinning(plain_stage, monkeypatch):
    monkeypatch.setattr(timelines, "LASTING", 0.5)
    host = plain_stage.host()
    host.start(plain_stage.program("eval_mcp_tools.py"), spin=True)
    host.kill()
    census = Census(os.getpid())

    [finding] = until(lambda: [f for f in census.scan().findings if f.kind == "spinning"])

    assert finding.doubtful and "restart" not in finding.advice


def test_a_respawned_server_is_a_crash_loop_with_a_timeline(stage):
    host, census, pids = stage.host(), Census(os.getpid()), []
    for _ in range(3):
        assert findings(census.scan()) == []
        pids.append(host.start(stage.program("fin.py")))
        census.scan()
        host.end_child(pids[-1])

    between = census.scan()
    current = host.start(stage.program("fin.py"))
    machine = census.scan()

    assert findings(between) == [("crash-loop", {pids[-1]})]
    assert findings(machine) == [("crash-loop", {current})]
    assert copies(machine) == {("codex", "fin"): [(current, "live")]}
    spans = machine.hosts[0].servers[0].ended
    assert [span.pid for span in spans] == pids
    assert all(span.started < span.ended + 1 for span in spans)
    host.kill()
    assert "crash-loop" not in dict(findings(census.scan()))


def test_probes_beside_a_lasting_copy_and_copies_that_end_together_are_no_crash_loop(plain_stage):
    host, census = plain_stage.host(), Census(os.getpid())
    argv = plain_stage.program("fin.py")
    pile = [host.start(argv) for _ in range(4)]
    for _ in range(4):
        probe = host.start(argv)
        census.scan()
        host.end_child(probe)
    census.scan()
    for pid in pile:
        host.end_child(pid)

    machine = census.scan()

    assert len(machine.hosts[0].servers[0].ended) == 8
    assert findings(machine) == []
