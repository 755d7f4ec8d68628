"""No test can signal a process that it has not caused, by whichever call it tries.

The signal is CONT, so a broken check harms nobody.
"""

import os
import subprocess
import sys
from pathlib import Path
from signal import SIGCONT, SIGKILL

import psutil
import pytest

from tests.support.leftovers import is_live
from tests.support.signals import StrayTarget, kill
from tests.support.waiting import until


@pytest.mark.parametrize(
    "pid", [None, "7", True, -1, 0, 1, os.getpid(), os.getppid()], ids=range(8)
)
@pytest.mark.parametrize("send", [kill, os.kill], ids=["helper", "os"])
def test_an_impossible_target_is_refused(send, pid):
    with pytest.raises(StrayTarget):
        send(pid, SIGCONT)


def test_psutil_cannot_take_a_missing_pid_for_pytest_itself():
    with pytest.raises(StrayTarget):
        psutil.Process(None).send_signal(SIGCONT)


def test_pytests_own_group_is_refused():
    with pytest.raises(StrayTarget):
        os.killpg(os.getpgrp(), SIGCONT)


@pytest.mark.linux
@pytest.mark.parametrize(
    "call", ["os.kill(pid, 18)", "os.killpg(pid, 18)", "Process(pid).resume()"]
)
def test_a_stranger_is_refused(sandbox, call):
    sibling = sandbox.spawn(["sleep", "60"], start_new_session=True)
    code = f"import os, tests.support; from psutil import Process; pid = {sibling.pid}; {call}"
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert f"pid {sibling.pid} is not the test's" in done.stderr


def test_an_orphan_that_the_test_has_caused_is_signalled(sandbox):
    code = "import os, time\nif pid := os.fork(): print(pid)\nelse: time.sleep(60)"
    parent = sandbox.spawn([sys.executable, "-c", code], stdout=subprocess.PIPE)
    orphan = int(parent.stdout.readline())
    parent.wait()
    kill(orphan, SIGKILL)
    until(lambda: not is_live(orphan))
