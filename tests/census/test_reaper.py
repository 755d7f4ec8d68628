"""Ending leaked copies, and nothing else."""

import os
import signal

import pytest
from msgspec.structs import replace

from mcptop.census import reaper
from mcptop.census.census import Census
from mcptop.census.reaper import Reaper
from mcptop.control.machine import Verdict
from mcptop.measure.backend import current_system
from mcptop.process.containment import teardown
from tests.census.stage import alive, child, copies
from tests.support.signals import kill

pytestmark = [pytest.mark.linux, pytest.mark.usefixtures("short_watch")]

LEAKED = (Verdict.ORPHAN, Verdict.SUPERSEDED)


def test_a_whole_tree_ends_however_it_resists(stage, monkeypatch):
    monkeypatch.setattr(reaper, "TERM_GRACE", 0.3)
    host = stage.host()
    helpers = [
        child(stage.program("deaf"), detached=True, ignore_term=True),
        child(stage.program("hydra"), fork_on_term=True),
        child(stage.program("stopped")),
    ]
    host.start(stage.program("fin-mcp"), actors=4, children=helpers)
    kill(*stage.ready("stopped"), signal.SIGSTOP)
    host.kill()
    ender = Reaper(os.getpid())

    outcome = ender.end(ender.targets(LEAKED))

    assert stage.sandbox.descendants() == []
    assert (len(outcome.ended), outcome.survivors) == (1, ())
    assert outcome.killed >= 2
    assert "Ended 1 copy: 4 processes" in outcome.message


def test_only_single_pids_are_signalled_though_the_group_is_shared(stage):
    host = stage.host()
    older, newer = (host.start(stage.program("fin.py")) for _ in range(2))
    assert os.getpgid(older) == os.getpgid(newer) == os.getpgid(host.pid)
    ender = Reaper(os.getpid())

    ender.end(ender.targets(LEAKED))

    assert alive([host.pid, older, newer]) == [host.pid, newer]


def test_a_pid_that_was_reused_since_the_listing_is_not_signalled(stage):
    host = stage.host()
    older, _ = (host.start(stage.program("fin.py")) for _ in range(2))
    ender = Reaper(os.getpid())
    (target,) = ender.targets(LEAKED)
    helper = child(stage.program("helper"))
    heir = stage.spawn(stage.program("innocent"), {"children": [helper]}).pid
    # As if the listed process had ended, and a younger one had got its pid.
    listed = replace(target.entries[0], pid=heir, birth=target.entries[0].birth - 1)

    outcome = ender.end([replace(target, entries=(listed,))])

    assert alive([older, heir]) == [older, heir]
    assert (outcome.killed, outcome.survivors) == (0, ())


def test_a_process_that_outlasts_kill_is_reported(plain_stage, monkeypatch):
    monkeypatch.setattr(reaper, "TERM_GRACE", 0.1)
    monkeypatch.setattr(reaper, "KILL_TIMEOUT", 0.1)
    for module in (reaper, teardown):
        monkeypatch.setattr(module, "send_signal", lambda *_: False)
    host = plain_stage.host()
    older, _ = (host.start(plain_stage.program("fin.py")) for _ in range(2))
    ender = Reaper(os.getpid())

    outcome = ender.end(ender.targets(LEAKED))

    assert (outcome.ended, outcome.survivors) == ((), (older,))
    assert outcome.message.startswith(f"Still there after KILL: {older}.")


@pytest.mark.parametrize(
    "question", ["entry", "is_own", "open_files", "argv", "cwd", "unshared_memory", "fd_limit"]
)
def test_a_scan_goes_on_when_a_process_vanishes_at_any_step(plain_stage, any_backend, question):
    stage = plain_stage
    host = stage.host()
    victim, *others = (host.start(stage.program("fin.py")) for _ in range(3))
    system = current_system()
    answer = getattr(system, question)

    def vanish_first(subject):
        if (subject == victim or question == "open_files") and alive([victim]):
            host.end_child(victim)
        return answer(subject)

    setattr(system, question, vanish_first)
    machine = Census(os.getpid(), system).scan()

    assert alive([victim]) == []
    assert copies(machine)["codex", "fin"][-2:] == [(others[0], "superseded"), (others[1], "live")]


def test_a_host_that_hides_its_fds_keeps_its_children(stage):
    host = stage.host()
    older, newer = (host.start(stage.program("fin.py")) for _ in range(2))
    census = Census(os.getpid())
    snapshot = census.snapshot()
    # Root may read any process, so the refusal is played here.
    targets = snapshot.files.targets
    snapshot.files.targets = lambda pid: None if pid == host.pid else targets(pid)

    machine = census.describe(snapshot)

    assert copies(machine) == {("codex", "fin"): [(older, "superseded"), (newer, "live")]}
    assert machine.hosts[0].fds.by_type == {}
