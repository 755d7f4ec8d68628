"""Restarts a server when a file that its `watch` names has changed.

The files are looked at off the loop, at most once a tick, in each folder that the server runs in.
A change counts once the files have stopped changing, since an editor or a build writes in steps.
"""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from mcptop.lifecycle.records import STUCK
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.sleep import Sleep
from mcptop.supervisor.servers.watch.file_globs import (
    MAX_ENTRIES,
    Stamps,
    TooManyFiles,
    stamp_files,
)
from mcptop.units import count

SETTLE, MAX_SETTLES = 0.15, 10
REST = 50
"""The pause after a scan of the files is so many times the CPU that the scan took."""
REST_AFTER_TOO_MANY = 60.0
ECHO = 4.0
"""A change within so many seconds of a restart may be the server's own doing."""
PAUSE = 4.0
"""The server is held stopped for so many seconds, to find out who writes a file."""
MAX_ECHOES = 10
STILL_PAUSES = 3


class Echoes:
    """Tells a watched file that the server itself writes from one that an editor saves often.

    Both change soon after every restart, which is called an echo, so timing alone cannot tell them
    apart. After many echoes in a row, the server is kept stopped for a moment during its restart. A
    file that changes in that pause is somebody else's. A file that is still in several such pauses,
    and echoes after each one, is the server's own output.
    """

    def __init__(self) -> None:
        self.own: set[str] = set()
        """The server has been shown to write these files."""
        self._foreign: set[str] = set()
        self._echoes = Counter[str]()
        self._still_pauses = Counter[str]()

    def record_change(self, files: Collection[str], *, is_echo: bool) -> list[str]:
        """Returns the files that this change shows to be the server's own."""
        echoed = [file for file in files if is_echo and file not in self._foreign]
        self._echoes = Counter({file: self._echoes[file] + 1 for file in echoed})
        self._still_pauses = Counter({file: self._still_pauses[file] for file in echoed})
        own = [file for file in echoed if self._still_pauses[file] >= STILL_PAUSES]
        self.own.update(own)
        return own

    @property
    def suspects(self) -> set[str]:
        """These files echo so often that the next restart should pause."""
        frequent = {file for file, echoes in self._echoes.items() if echoes >= MAX_ECHOES}
        return frequent - self.own - self._foreign

    def record_pause(self, changed: Collection[str]) -> None:
        """Records which files changed while the server was stopped."""
        self._foreign.update(changed)
        self._still_pauses.update(self.suspects)


class _Folder:
    """Holds what is known of the watched files in one folder that the server runs in."""

    def __init__(self) -> None:
        self.stamps: Stamps | None = None
        self.due_at = self.restarted_at = 0.0
        self.echoes = Echoes()
        self.problem: str | None = None


class FileWatch:
    def __init__(self, driver: Driver, sleep: Sleep) -> None:
        self._driver = driver
        self._server = driver.context
        self._sleep = sleep
        self._globs = driver.lifecycle.policy.watch
        self._folders: dict[str, _Folder] = {}
        self._task: asyncio.Task[None] | None = None

    def tick(self) -> None:
        if self._task is None or self._task.done():
            self._task = self._server.services.tasks.start(self._look())

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _look(self) -> None:
        # A wrapped server's breaker outlives its clients, and is named by their folder.
        scopes = filter(None, self._server.lifecycle.breakers)
        paths = {*scopes, *map(_folder_of, self._driver.instances.values())}
        self._folders = {path: self._folders.get(path) or _Folder() for path in paths}
        for path, folder in self._folders.items():
            if time.monotonic() >= folder.due_at:
                await self._look_in(path, folder)

    async def _look_in(self, path: str, folder: _Folder) -> None:
        try:
            stamps = await self._stamp(path, folder)
            if self._changed(path, folder, stamps):
                stamps = await self._settle(path, folder, stamps)
        except TooManyFiles:
            folder.due_at = time.monotonic() + REST_AFTER_TOO_MANY
            problem = f"watch is off: it would look at over {MAX_ENTRIES:,} files in {path}"
            self._warn(folder, f"{problem}. Narrow its globs.")
            return
        if not stamps and not folder.stamps:
            self._warn(folder, f"watch matches no file in {path}")
        if any(map(_is_in_first_handshake, self._instances_in(path))):
            # A restart now would fail a client's connection. The next look sees the change.
            return
        changed, folder.stamps = self._changed(path, folder, stamps), stamps
        if changed := self._without_echoes(folder, changed):
            more = f" and {count(len(changed) - 1, 'other file')}" if changed[1:] else ""
            reason = self._server.monitor.mask(f"{os.path.relpath(changed[0], path)}{more} changed")
            with isolated():
                self._restart(path, reason)
            if folder.echoes.suspects:
                await self._pause(path, folder)
            folder.restarted_at = time.monotonic()

    async def _settle(self, path: str, folder: _Folder, stamps: Stamps) -> Stamps:
        """Returns the stamps once the files have stopped changing, or after a bounded wait."""
        for _ in range(MAX_SETTLES):
            await asyncio.sleep(SETTLE)
            before, stamps = stamps, await self._stamp(path, folder)
            if _differences(before, stamps) <= folder.echoes.own:
                break
        return stamps

    async def _pause(self, path: str, folder: _Folder) -> None:
        """Holds back the next start, to see whether the suspected files change without it."""
        self._driver.block(self)
        try:
            with suppress(TooManyFiles):
                await self._observe_stopped(path, folder)
        finally:
            self._driver.unblock(self)

    async def _observe_stopped(self, path: str, folder: _Folder) -> None:
        """Records what changes while the server is stopped, unless a request needs it first."""
        while any(instance.record.generation for instance in self._instances_in(path)):
            if self._must_resume():
                return
            await asyncio.sleep(SETTLE)
        before = folder.stamps = await self._stamp(path, folder)
        changed: set[str] = set()
        deadline = time.monotonic() + PAUSE
        while time.monotonic() < deadline and not changed >= folder.echoes.suspects:
            if self._must_resume():
                return
            await asyncio.sleep(SETTLE)
            # The start that follows reads these versions, so they need no further restart.
            folder.stamps = await self._stamp(path, folder)
            changed = _differences(before, folder.stamps)
        folder.echoes.record_pause(changed)

    def _must_resume(self) -> bool:
        """True if a client waits for a start, a process is stuck, or no instance is left."""
        records = [instance.record for instance in self._driver.instances.values()]
        is_stuck = any(record.generation and record.generation.state is STUCK for record in records)
        is_awaited = any(record.demand.waiting for record in records)
        return is_awaited or is_stuck or all(record.closed for record in records)

    async def _stamp(self, path: str, folder: _Folder) -> Stamps:
        def timed() -> Stamps:
            began = time.thread_time()
            stamps = stamp_files(path, self._globs)
            folder.due_at = time.monotonic() + REST * (time.thread_time() - began)
            return stamps

        return await asyncio.to_thread(timed)

    def _changed(self, path: str, folder: _Folder, stamps: Stamps) -> list[str]:
        if folder.stamps is not None:
            return sorted(_differences(folder.stamps, stamps) - folder.echoes.own)
        # At the first look, what was saved since the server last started counts as changed.
        since = min(filter(None, (i.started for i in self._instances_in(path))), default=None)
        saved = ((file, stamp[0] / 1e9) for file, stamp in stamps.items())
        return sorted(file for file, at in saved if since and since < at <= time.time())

    def _without_echoes(self, folder: _Folder, changed: list[str]) -> list[str]:
        if not changed:
            return []
        is_echo = time.monotonic() - folder.restarted_at < ECHO
        for file in folder.echoes.record_change(changed, is_echo=is_echo):
            self._warn(folder, f"watch now leaves out {file}, which the server itself writes")
        return [file for file in changed if file not in folder.echoes.own]

    def _restart(self, path: str, reason: str) -> None:
        server, instances = self._server, list(self._instances_in(path))
        server.services.catalog.forget_server(server.name)
        for scope in {path, *(instance.record.scope for instance in instances)}:
            server.lifecycle.allow_retry(scope, edited=True)
        for instance in instances:
            record, sleep, monitor = instance.record, self._sleep, instance.monitor
            # A sleeping instance is started too, or its client would not hear of a new tool.
            is_needed = sleep.has_crashed(instance) or sleep.is_awaited(instance)
            if record.generation or record.wanted or is_needed:
                instance.session.mark_active()
                # A hung call would hold up every new one until `drain_timeout`.
                is_hung = monitor is not None and monitor.liveness.silent_since is not None
                instance.session.end_untold()
                instance.restart(reason, drain=not is_hung)

    def _instances_in(self, path: str) -> Iterable[Instance]:
        instances = self._driver.instances.values()
        return (i for i in instances if _folder_of(i) == path and not i.record.closed)

    def _warn(self, folder: _Folder, problem: str) -> None:
        if problem != folder.problem:
            folder.problem = problem
            self._server.services.journal.alert(
                self._server.monitor.mask(problem), self._server.name
            )


def _differences(before: Stamps, after: Stamps) -> set[str]:
    return {file for file, _ in before.items() ^ after.items()}


def _is_in_first_handshake(instance: Instance) -> bool:
    return instance.session.busy and not instance.session.client_state.is_settled


def _folder_of(instance: Instance) -> str:
    return instance.launcher.key.cwd
