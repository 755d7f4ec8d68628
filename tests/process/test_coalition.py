"""What macOS alone can put in a generation's way: opened apps, and the sessions 0 and 1."""

import os

import pytest

from mcptop.process.containment.family import Family, marker_of
from mcptop.process.system import coalition
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify, pid_of
from mcptop.process.system.snapshot import Snapshot
from tests.support.waiting import until


def test_an_app_that_the_server_has_opened_is_no_member_for_having_the_marker(sandbox, monkeypatch):
    coalitions = {}
    monkeypatch.setattr(coalition, "coalition_of", lambda pid: coalitions.get(pid, 7))
    env = {**os.environb, b"MCPTOP_GENERATION": b"ours", **coalition.variables()}
    orphan, app = (sandbox.spawn(["cat"], env=env, stdin=-1).pid for _ in range(2))
    until(lambda: marker_of(orphan) == marker_of(app) == b"ours", "both to show the marker")
    coalitions[app] = 8
    members = Family(None, b"ours", []).members(Snapshot(), by_marker=True)
    assert (list(map(pid_of, members)), marker_of(app)) == ([orphan], None)


@pytest.mark.parametrize(("session", "takes_other"), [(0, False), (1, False), (99999999, True)])
def test_a_session_that_no_job_can_have_begun_is_no_evidence(
    sandbox, monkeypatch, session, takes_other
):
    job, other = (sandbox.spawn(["cat"], stdin=-1).pid for _ in range(2))
    real = system.stat

    def stat(pid):
        found = real(pid)
        if pid in (job, other):
            found.session = session
        return found

    monkeypatch.setattr(system, "stat", stat)
    family = Family(None, b"ours", [])
    family.remember([identify(job)])
    family.set_sessions({session})
    assert (identify(other) in family.members(Snapshot(), by_session=True)) == takes_other
