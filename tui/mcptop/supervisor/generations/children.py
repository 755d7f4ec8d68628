"""Starts and reaps the supervisor's child processes, and tells which orphans it has adopted.

Most children are keepers. Each parents a generation: one spawn of a server with its descendants.

On Linux the supervisor is a subreaper, so it adopts the children of a killed keeper. A sweep may
end an adopted orphan that has no generation marker only if nothing else could have left it here.
Any other orphan is a *stranger*. Strangers come from a script that became the supervisor by `exec`,
from a container whose PID 1 is the supervisor, from an `on_alert` command, and from what
generations leave on purpose.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcptop.process.containment.family import marker_of
from mcptop.process.spawning.launch import MARKER
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identity_of, pid_of, stat_of
from mcptop.process.system.limits import become_subreaper
from mcptop.process.system.signals import OwnChild, send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.process.system.stat import Stat

OWN_MARKER = b"supervisor"
"""This marks what the supervisor runs for itself, so that no sweep takes it for a server's."""


class Child:
    """Holds a process that the supervisor has started, with an event for its exit."""

    def __init__(self, process: subprocess.Popen[bytes], is_keeper: bool) -> None:
        self.process = process
        self.exited = asyncio.Event()
        self.is_keeper = is_keeper

    def end(self) -> None:
        """Sends KILL to the child and to its process group, unless the child has been reaped."""
        if self.process.returncode is None:
            send_signal(OwnChild(self.process.pid, group=True), signal.SIGKILL)


def reap_warden(warden: str) -> None:
    """Waits for a warden that has exited, in case the supervisor itself had started that warden."""
    with suppress(OSError):
        if stat_of(warden):
            os.waitpid(pid_of(warden), os.WNOHANG)


def _has_children() -> bool:
    """True if this process has a child, living or not. Only a subreaper asks, and so only Linux."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


class Children:
    """Owns the supervisor's child processes.

    Spawning is synchronous, because an asyncio spawn that is cancelled can lose its child.
    """

    def __init__(self) -> None:
        self._adopts_orphans = become_subreaper()
        self._running: dict[int, Child] = {}
        self._commands = 0
        """This counts the commands that `run` is waiting for."""
        self._expects_strangers = os.getpid() == 1
        self._holds_strangers = self._adopts_orphans and _has_children()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def pids(self) -> set[int]:
        return set(self._running)

    def spawn(self, argv: Sequence[str], *, is_keeper: bool = False, **options: Any) -> Child:
        """Starts a child in its own session. The options are those of `subprocess.Popen`."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        defaults = {**quiet, "env": {**os.environb, MARKER: OWN_MARKER}, "start_new_session": True}
        child = Child(subprocess.Popen(argv, **{**defaults, **options}), is_keeper)
        self._running[child.process.pid] = child
        return child

    def spawn_keeper(self, argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        return self.spawn(argv, is_keeper=True, **options).process

    async def run(self, argv: Sequence[str], stdin: bytes, timeout: float) -> int | None:
        """Runs a command and returns its exit code, or None if it was killed at the timeout.

        `stdin` must fit in a pipe's buffer.
        """
        child = self.spawn(argv, stdin=subprocess.PIPE, bufsize=0)
        assert child.process.stdin is not None
        with suppress(OSError), child.process.stdin as pipe:
            pipe.write(stdin)
        self._commands += 1
        try:
            await asyncio.wait_for(child.exited.wait(), timeout)
        except TimeoutError:
            return None
        finally:
            self._commands -= 1
            child.end()
        return child.process.returncode

    def reap(self) -> None:
        """Waits for every child that has exited, adopted orphans included."""
        # macOS has no `os.waitid` before Python 3.13.
        if sys.platform != "linux" or not self._adopts_orphans:
            # Without a subreaper any other child belongs to a library, which waits for that child.
            for pid in list(self._running):
                self._reap_own(pid)
            return
        with suppress(ChildProcessError):
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if not self._reap_own(exited.si_pid):
                    os.waitpid(exited.si_pid, os.WNOHANG)

    def _reap_own(self, pid: int) -> bool:
        """Reaps a child that `spawn` started. Returns False if the pid is no such exited child."""
        child = self._running.get(pid)
        if child is None or child.process.poll() is None:
            return False
        del self._running[pid]
        child.exited.set()
        if not child.is_keeper or child.process.returncode == 0:
            self.check_for_strangers()
        return True

    def has_unreaped(self) -> bool:
        """True if this process is a subreaper, and a child has exited but has not been reaped."""
        if sys.platform != "linux" or not self._adopts_orphans:
            return False
        with suppress(ChildProcessError):
            return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def expect_strangers(self) -> None:
        """Records that a stranger may be adopted at any moment from now on."""
        self._expects_strangers = True

    def check_for_strangers(self) -> None:
        """Records whether any process has been adopted by now, since that may be a stranger."""
        try:
            self._holds_strangers = bool(self._adopted()) or system.stat(system.own_pid()) is None
        except OSError:
            self._holds_strangers = True

    def _adopted(self) -> list[Stat]:
        children = Snapshot().children(system.own_pid()) if self._adopts_orphans else []
        return [child for child in children if child.pid not in self._running]

    def unmarked_orphans(self, born: int) -> tuple[list[str], bool]:
        """Returns the adopted processes that have no marker and started no earlier than `born`.

        The second value is true if only a killed keeper can have left them.
        """
        young = [child for child in self._adopted() if child.start >= born and not child.zombie]
        orphans = [identity_of(child) for child in young if marker_of(child.pid) is None]
        # A child that left one of these orphans has exited by now, but may not have been noticed.
        self.reap()
        return orphans, not (self._expects_strangers or self._holds_strangers or self._commands)

    async def wait(self, timeout: float) -> None:
        """Waits until every child that `spawn` started has exited, or until the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._running:
                    await next(iter(self._running.values())).exited.wait()
