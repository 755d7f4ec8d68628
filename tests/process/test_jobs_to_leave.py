"""A teardown lists the jobs once, so a server cannot escape by starting a process afterwards."""

import os
from subprocess import DEVNULL

from mcptop.process.calls import Calls
from mcptop.process.containment.family import Family
from mcptop.process.left_running import JobsToLeave
from mcptop.process.system.channels import kernel
from mcptop.process.system.identity import identify


def test_a_job_from_before_the_listing_stays_and_one_from_after_it_does_not(sandbox, backend):
    def start(**options):
        options = {"stdout": DEVNULL, "stderr": DEVNULL, "start_new_session": True} | options
        return sandbox.spawn(["sleep", "60"], **options).pid

    family, calls = Family(identify(os.getpid()), b"marker", []), Calls()
    family.set_first_pid(server := start())
    calls.add(*kernel.moment(), "launch")
    reader, writer = os.pipe()
    os.close(reader)
    job, helper = start(), start(stdout=writer)
    os.close(writer)
    leaving = JobsToLeave(calls, family, list(map(identify, (server, job, helper))))
    escapee = start()

    to_end = list(map(identify, (server, helper, escapee)))
    assert leaving.without([*to_end, identify(job)]) == to_end
    assert leaving.staying == {identify(job)}
