import os
import subprocess

import psutil
import pytest

from mcptop.process.system import procfs
from mcptop.process.system.snapshot import Snapshot
from tests.support.leftovers import is_live
from tests.support.waiting import until


@pytest.mark.linux
@pytest.mark.parametrize("reaped", [True, False])
def test_children_are_followed_without_the_kernels_list(sandbox, monkeypatch, reaped):
    def children(pid):
        return {stat.pid for stat in Snapshot().children(pid)}

    monkeypatch.setattr(procfs, "_LISTS_CHILDREN", False)
    sandbox.cleanup.callback(sandbox.end_descendants)
    assert children(os.getpid()) == {child.pid for child in psutil.Process().children()}
    parent = sandbox.spawn(["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE)
    orphan = int(parent.stdout.readline())
    assert children(parent.pid) == {orphan}
    parent.kill()
    parent.wait() if reaped else until(lambda: not is_live(parent.pid))
    assert children(parent.pid) == set()
    assert orphan in children(os.getpid())
