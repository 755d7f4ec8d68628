"""The supervisor's own child processes, and the orphans that it adopts when a keeper is killed."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcptop.process.backend import system
from mcptop.process.family import Family, marker_of
from mcptop.process.identity import identity_of, is_alive, pid_of
from mcptop.process.launch import MARKER
from mcptop.process.limits import become_subreaper
from mcptop.process.snapshot import Snapshot
from mcptop.process.stat import Stat

OWN_MARKER = b"supervisor"
"""Marks what the supervisor runs for itself, so that no sweep takes it for a server's."""


class Child:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.exited = asyncio.Event()


class Children:
    """Spawns synchronously: an asyncio spawn that is cancelled can lose its child."""

    def __init__(self) -> None:
        self._adopts_orphans = become_subreaper()
        self._running: dict[int, Child] = {}
        self._sparing: dict[Family, bool] = {}
        """The families that may yet leave a spared daemon here: whether each one is over."""
        self._spared: dict[str, int] = {}
        """The daemons that were left on purpose, each with its session."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._on_exit)

    def spawn(self, argv: Sequence[str], **options: Any) -> Child:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        defaults = {**quiet, "env": {**os.environb, MARKER: OWN_MARKER}, "start_new_session": True}
        child = Child(subprocess.Popen(argv, **{**defaults, **options}))
        self._running[child.process.pid] = child
        return child

    async def run(self, argv: Sequence[str], stdin: bytes, patience: float) -> int | None:
        """Its exit code, or None if it had to be ended. `stdin` must fit a pipe's buffer."""
        child = self.spawn(argv, stdin=subprocess.PIPE, bufsize=0)
        assert child.process.stdin is not None
        with suppress(OSError), child.process.stdin as pipe:
            pipe.write(stdin)
        try:
            await asyncio.wait_for(child.exited.wait(), patience)
        except TimeoutError:
            return None
        finally:
            if not child.exited.is_set():
                # Its leader is not reaped yet, so the group's id is still its own.
                with suppress(OSError):
                    os.killpg(child.process.pid, signal.SIGKILL)
        return child.process.returncode

    def _on_exit(self) -> None:
        self.reap()
        with suppress(OSError):
            self._note_spared()

    def reap(self) -> None:
        # macOS has no `os.waitid` before Python 3.13.
        if sys.platform != "linux" or not self._adopts_orphans:
            # Without a subreaper the other children are libraries', which wait for them.
            for pid in list(self._running):
                self._reap_own(pid)
            return
        with suppress(ChildProcessError):
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if not self._reap_own(exited.si_pid):
                    os.waitpid(exited.si_pid, os.WNOHANG)

    def _reap_own(self, pid: int) -> bool:
        child = self._running.get(pid)
        if child is None or child.process.poll() is None:
            return False
        del self._running[pid]
        child.exited.set()
        return True

    def has_unreaped(self) -> bool:
        if sys.platform != "linux" or not self._adopts_orphans:
            return False
        with suppress(ChildProcessError):
            return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def respect(self, family: Family) -> None:
        """What it spares is adopted here when its keeper has gone, and no sweep may end that."""
        if family.spare:
            self._sparing.setdefault(family, False)

    def note_over(self, family: Family) -> None:
        if family in self._sparing:
            self._sparing[family] = True
            self._note_spared()

    def _note_spared(self) -> None:
        for family, is_over in list(self._sparing.items()):
            # Its lifeline closes, and so it is over, before its children get their new parent.
            if is_alive(family.keeper):
                continue
            daemons = [stat for pid in map(pid_of, family.spared) if (stat := system.stat(pid))]
            # The last look at the family may have come before a daemon was started.
            daemons += [stat for stat in self._adopted() if family.matches_spare(stat.pid)]
            self._spared = {daemon: id for daemon, id in self._spared.items() if is_alive(daemon)}
            self._spared |= {identity_of(stat): stat.session for stat in daemons}
            if is_over:
                del self._sparing[family]

    def _adopted(self) -> list[Stat]:
        children = Snapshot().children(os.getpid()) if self._adopts_orphans else []
        return [child for child in children if child.pid not in self._running]

    def orphans(self, marker: bytes, born: int) -> list[str]:
        """Adopted processes that nothing ties to a generation other than this one."""
        adopted = self._adopted()
        self._note_spared()
        return [
            identity_of(child)
            for child in adopted
            if child.start >= born
            and identity_of(child) not in self._spared
            and child.session not in self._spared.values()
            and marker_of(child.pid) in (None, marker)
        ]

    async def wait(self, patience: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._running:
                    await next(iter(self._running.values())).exited.wait()
