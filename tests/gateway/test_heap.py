"""The memory of large messages goes back to the system."""

import platform

import psutil
import pytest

from tests.support.supervised import wrapped
from tests.support.waiting import until

SIZE = 8 * 2**20
THREAD_HEAP = 64 * 2**20
"""glibc reserves this much address space for one."""

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="only glibc is asked to give it back"
)


def test_an_idle_supervisor_keeps_no_large_message(sandbox):
    sandbox.serve()
    client = wrapped(sandbox).open()
    client.call("echo", text="small")
    supervisor = psutil.Process(sandbox.supervisor_pid())
    before = supervisor.memory_info().rss
    for _ in range(2):
        for _ in range(3):
            client.call("big", size=SIZE)
        until(lambda: supervisor.memory_info().rss < before + SIZE / 2)


def test_its_threads_get_no_heap_that_a_trim_would_miss(sandbox, monkeypatch):
    # That back end measures in a thread.
    monkeypatch.setenv("MCPTOP_BACKEND", "portable")
    sandbox.serve()
    sandbox.status()
    supervisor = psutil.Process(sandbox.supervisor_pid())
    assert supervisor.num_threads() > 1
    regions = [
        region for region in supervisor.memory_maps(grouped=False) if region.path == "[anon]"
    ]
    reserves = [region.addr.split("-") for region in regions if region.perms == "---p"]
    assert max(int(end, 16) - int(start, 16) for start, end in reserves) < THREAD_HEAP / 2
