"""The one way by which a test signals a process, so that the tests are safe on anybody's machine.

Importing `tests.support` also puts the check in the place of `os.kill` and `os.killpg`. The methods
of Popen and psutil call those, so no signal from a test's own process goes unchecked.
"""

import os
import posix
import signal
import sys
from contextlib import suppress

import psutil


class StrayTarget(AssertionError):
    """A test was about to signal a process that it has not caused."""


def kill(pid, signum=signal.SIGKILL):
    """Like `os.kill`, but raises StrayTarget unless this process has caused the target."""
    if type(pid) is not int:
        raise StrayTarget(f"{pid!r} is no pid")
    # Signal 0 only asks whether the process exists.
    if signum != 0:
        for target in _group(-pid) if pid < -1 else [pid]:
            if target <= 1 or target == os.getpid() or not _is_ours(target):
                raise StrayTarget(f"signal {signum} was not sent: pid {target} is not the test's")
    posix.kill(pid, signum)


def check_every_signal():
    os.kill = kill
    os.killpg = lambda group, signum: kill(-group, signum)


def is_in_sandbox(process, state_folder):
    """True if the process's `MCPTOP_HOME` is in the same sandbox, as a demo's own also is."""
    sandbox = os.path.dirname(state_folder) + "/"
    with suppress(psutil.Error, OSError, SystemError):
        return process.environ().get("MCPTOP_HOME", "").startswith(sandbox)
    return False


def _group(group):
    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                members.append(pid)
    return members


def _is_ours(pid):
    """True if the process descends from this one, or has gone, which `kill` then reports."""
    ancestor = pid
    while ancestor > 1 and ancestor != os.getpid():
        try:
            ancestor = psutil.Process(ancestor).ppid()
        except psutil.NoSuchProcess:
            if ancestor == pid:
                return True
            # A parent has just exited, so its children have a new one.
            return not psutil.pid_exists(ancestor) and _is_ours(pid)
    if ancestor == os.getpid():
        return True
    # Only Linux lets this process adopt the orphans that it has caused.
    return sys.platform != "linux" and is_in_sandbox(psutil.Process(pid), os.environ["MCPTOP_HOME"])
