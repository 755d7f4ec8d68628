"""What the guard makes of a series of scans."""

from hypothesis import given
from hypothesis import strategies as st

from mcptop.cli.running.journal import event_line
from mcptop.control.machine import Copy, Finding, FindingKind, Host, HostServer, Machine, Verdict
from mcptop.control.status import Event, EventKind
from mcptop.supervisor.guard.tracking import FORGET_AFTER, MAX_EVENTS, FindingTracker, OrphanTracker

STATES = {
    "sure": {"verdict": Verdict.ORPHAN},
    "doubtful": {"verdict": Verdict.ORPHAN, "doubt": "it is in use"},
    "superseded": {"verdict": Verdict.SUPERSEDED},
    "live": {"verdict": Verdict.LIVE},
}


def found(*servers, size=1):
    findings = (
        Finding(kind=FindingKind.ORPHAN, pids=(size,), summary=f"{size}", advice="", server=name)
        for name in servers
    )
    return Machine(time=0, findings=tuple(findings))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, FORGET_AFTER + 2)), max_size=8))
def test_a_finding_is_told_when_it_has_lasted_and_again_only_after_a_long_absence(runs):
    scans = "".join("x."[is_absent] * length for is_absent, length in runs)
    alarms = FindingTracker()
    machines = (found(*["fin"] * (mark == "x"), size=n) for n, mark in enumerate(scans))
    told = [number for number, machine in enumerate(machines) if alarms.update(machine)]
    expected, start = [], 0
    while start >= 0 and (at := scans.find("xx", start)) >= 0:
        expected.append(at + 1)
        start = scans.find("." * FORGET_AFTER, at)
    assert told == expected


def test_a_flood_of_findings_does_not_fill_the_journal():
    alarms, machine = FindingTracker(), found(*map(str, range(500)))
    _, news, later = (alarms.update(machine) for _ in range(3))
    assert (len(news), later) == (MAX_EVENTS + 1, [])
    assert news[-1].message.startswith(f"{500 - MAX_EVENTS} more findings")


@given(st.lists(st.sampled_from([*STATES, "sure", "sure", "gone"]), max_size=12))
def test_an_orphans_age_is_that_of_its_unbroken_run_of_sure_verdicts(states):
    orphans, run = OrphanTracker(), 0
    for now, state in enumerate(states):
        copies = (Copy(pid=7, identity="7:1", **STATES[state]),) if state in STATES else ()
        host = Host(pid=None, name="no host", servers=(HostServer(name="s", generations=copies),))
        run = run + 1 if state == "sure" else 0
        ages = orphans.update(Machine(time=0, hosts=(host,)), now)
        assert ages == ({"7:1": run - 1} if run > 1 else {})


def test_a_finding_about_no_server_is_not_printed_as_the_supervisors():
    event = Event(seq=1, time=0, kind=EventKind.FINDING, message="zombies: codex[25] has 1 zombie")
    assert "machine: zombies" in event_line(event)
