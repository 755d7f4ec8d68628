"""Which processes count as started by a call."""

import os

from mcptop.process.calls import Calls
from mcptop.process.containment import jobs
from mcptop.process.containment.family import Family
from mcptop.process.system.backend import system
from mcptop.process.system.channels import kernel
from mcptop.process.system.identity import identify
from mcptop.process.system.stat import Stat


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
