"""A job that is launched while a teardown is looking for jobs is still left running."""

import os
from subprocess import DEVNULL

from mcptop.process.calls import Calls
from mcptop.process.containment import jobs
from mcptop.process.containment.family import Family
from mcptop.process.left_running import JobsToLeave
from mcptop.process.system.backend import system
from mcptop.process.system.channels import kernel
from mcptop.process.system.identity import identify
from mcptop.process.system.stat import Stat


def test_a_job_from_before_the_first_signal_stays_and_one_from_after_it_does_not(sandbox, backend):
    def start(**options):
        options = {"stdout": DEVNULL, "stderr": DEVNULL, "start_new_session": True} | options
        return sandbox.spawn(["sleep", "60"], **options).pid

    family, calls = Family(identify(os.getpid()), b"marker", []), Calls()
    family.set_first_pid(server := start())
    calls.add(*kernel.moment(), "launch")
    leaving = JobsToLeave(calls, family, [identify(server)])
    assert leaving.without([identify(server)]) == [identify(server)]

    reader, writer = os.pipe()
    os.close(reader)
    job, helper = start(), start(stdout=writer)
    os.close(writer)
    leaving.begin_signals()
    escapee = start()
    leaving.begin_signals()

    to_end = list(map(identify, (server, helper, escapee)))
    assert leaving.without([*to_end, identify(job)]) == to_end
    assert leaving.staying == {identify(job)}


def test_a_process_in_the_first_calls_tick_is_the_calls_even_if_pids_have_wrapped(sandbox, backend):
    server = sandbox.spawn(["sleep", "60"]).pid
    family, calls = Family(identify(os.getpid()), b"marker", []), Calls()
    family.set_first_pid(server)
    jobs.record_before_calls(calls, family)
    calls.add(*kernel.moment(), "launch")
    calls = Calls.decode(calls.encode())
    tick, _ = calls.first
    assert not calls.has_started(system.stat(server))
    wrapped_pid = 2
    assert calls.has_started(Stat(wrapped_pid, server, wrapped_pid, tick, False, False))
    assert not calls.has_started(Stat(server + 1, server, server + 1, tick - 1, False, False))
