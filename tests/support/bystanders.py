"""Processes that have nothing to do with mcptop, and that show any signal sent to them.

A bystander is a `sleep` with every signal blocked. So Linux lists a signal as pending for ever,
and the two that cannot be blocked leave the process dead or stopped.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.leftovers import is_live

SCRIPT = Path(__file__).with_name("inheriting.py")
LAST_PID = Path("/proc/sys/kernel/ns_last_pid")
PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
if os.geteuid() != 0:
    PID_NAMESPACE += ["--user", "--map-root-user"]
NOTED = (signal.SIGTERM, signal.SIGCONT, signal.SIGHUP, signal.SIGQUIT)


def can_make_namespace():
    with suppress(OSError):
        return subprocess.run([*PID_NAMESPACE, "true"], capture_output=True).returncode == 0
    return False


class Bystanders:
    """Each ends by itself after `lifetime` seconds, and at the latest with the sandbox."""

    def __init__(self, sandbox, lifetime=300):
        self.roles = {}
        """By psutil process: what it stands for."""
        self._sandbox = sandbox
        self._lifetime = lifetime
        self._job = self._job_process = None
        self._own_signals = []
        sandbox.cleanup.callback(self.dismiss)

    def include_this_process(self):
        for number in NOTED:
            signal.signal(number, lambda number, _: self._own_signals.append(number))

    def add(self, role, *, new_session=False):
        argv, mask = ["sleep", str(self._lifetime)], signal.valid_signals()
        self.adopt(role, os.posix_spawnp("sleep", argv, {}, setsigmask=mask, setsid=new_session))

    def adopt(self, role, pid):
        self.roles[process := psutil.Process(pid)] = role
        return process

    def start_with_job(self, argv, *, under_parent, **options):
        """Starts `job & exec ARGV`, and returns the pid that ARGV has.

        With `under_parent`, its parent is a bystander too.
        """
        if self._job is not None:
            self._job.stdin.close()
            self._job.stdout.close()
        mode = "parent" if under_parent else "exec"
        script = [sys.executable, "-I", "-S", SCRIPT, self._lifetime, mode, *argv]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._job = self._sandbox.spawn(script, **pipes, **options)
        pid = int(self._job.stdout.readline())
        if under_parent:
            self.adopt("the supervisor's parent", self._job.pid)
        self._job_process = self.adopt("an inherited job", int(self._job.stdout.readline()))
        return pid

    def add_orphan(self):
        """Has the latest job start a daemon, which a subreaper above that job adopts."""
        self._job.stdin.write(b"\n")
        self.adopt("an inherited orphan", int(self._job.stdout.readline()))

    def reuse(self, pid, *, leader_stays):
        """True if a new session with that id was begun. Only PID 1 of a namespace may ask."""
        assert os.getpid() == 1, "the numbering of pids is not this process's to change"
        # Until it is reaped, an orphan of the old session holds the id.
        for orphan in psutil.Process().children():
            with suppress(OSError):
                if os.getsid(orphan.pid) == pid:
                    os.waitpid(orphan.pid, os.WNOHANG)
        if psutil.pid_exists(pid):
            return False
        mode = "leader" if leader_stays else "leaderless"
        argv = [sys.executable, "-I", "-S", SCRIPT, str(self._lifetime), mode, str(pid)]
        LAST_PID.write_text(str(pid - 1))
        leader = subprocess.Popen(argv, stdout=subprocess.PIPE, env={}, start_new_session=True)
        with leader.stdout:
            member = leader.stdout.readline()
        if member:
            self.adopt("a member of a session with a reused id", int(member))
        if member and leader_stays:
            self.adopt("a process with a reused pid", leader.pid)
        else:
            leader.wait()
        return bool(member)

    def signalled(self):
        """Returns a line for each bystander that has got a signal."""
        hits = [f"{role} {what}" for p, role in self.roles.items() if (what := _harm_to(p))]
        return hits + [f"pid {os.getpid()} got {signal.Signals(n).name}" for n in self._own_signals]

    def dismiss_oldest(self, keep):
        """Bounds their number in a long run. The latest job stays."""
        for process in list(self.roles)[:-keep]:
            if process != self._job_process:
                del self.roles[process]
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def dismiss(self):
        for process in filter(is_live, self.roles):
            process.kill()


def _harm_to(process):
    if not is_live(process):
        return "was killed"
    if process.status() == psutil.STATUS_STOPPED:
        return "was stopped"
    status = Path(f"/proc/{process.pid}/status").read_text()
    pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
    # The kernel sends CHLD to a parent.
    names = [s.name for s in signal.Signals if pending >> (s - 1) & 1 and s != signal.SIGCHLD]
    return f"got {', '.join(names)}" if names else None
