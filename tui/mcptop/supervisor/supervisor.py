"""Builds the supervisor's parts, and runs its tick, its reloads and its end.

Traffic and events are handled as they come. The tick is for what depends on time alone: sleep,
pings, measurements, the history and the config file. Once the supervisor is told to end, it
closes every server and runs on until each generation has gone or is stuck.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from mcptop.catalog.store import CatalogStore
from mcptop.config.model import Config, ConfigError, Keys
from mcptop.config.salvage import salvage
from mcptop.lifecycle.problems import ProblemKind
from mcptop.lifecycle.records import STUCK
from mcptop.lifecycle.states import EventKind
from mcptop.supervisor.clock import TICK, Clock
from mcptop.supervisor.config_file import ConfigFile
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.recorder import Recorder
from mcptop.supervisor.servers.context import Services
from mcptop.supervisor.servers.launchers import Inheritance
from mcptop.supervisor.servers.registry import Registry
from mcptop.supervisor.servers.sampler import Sampler
from mcptop.supervisor.servers.sleep import hold_memory_budget
from mcptop.supervisor.servers.slots import StartSlots
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.on_alert import Alerts, Notifications
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

if TYPE_CHECKING:
    from mcptop.supervisor.guard.guard import Guard

FIRST_USER_TIMEOUT = 8.0
"""An on-demand supervisor exits if nobody has connected within this many seconds."""
LINGER = 1.5
"""An on-demand supervisor outlives its last user this long, as hosts often reconnect at once."""


class Ending(Enum):
    """Says what becomes of the connected clients when the supervisor ends."""

    FINAL = auto()
    """Shims exit."""
    RESTART = auto()
    """Shims find or start another supervisor."""
    HANDOVER = auto()
    """Shims find or start another supervisor, once the calls in flight have finished."""


class Supervisor:
    """Owns the parts that all servers share, and gives each part the others that it needs."""

    def __init__(
        self,
        store: Store,
        file: ConfigFile,
        *,
        on_demand: bool,
        eager: bool,
        by_shim: bool,
        under: int | None = None,
    ) -> None:
        self.store = store
        self.file = file
        self.on_demand = on_demand
        self.started = time.time()
        self.clock = Clock()
        self.tasks = Tasks()
        self.children = Children()
        self.journal = Journal(store)
        self.problems = Problems(self.journal, self.clock.now)
        self.keepers = Keepers(self.clock, self.children, store, self.tasks, self.journal)
        self.inheritance = Inheritance(by_shim=by_shim)
        folder, slots = os.path.dirname(store.path), StartSlots(Config().settings.max_starting)
        services = Services(
            self.clock, store, self.journal, self.keepers, slots, CatalogStore(folder), self.tasks
        )
        self.registry = Registry(services, self.inheritance, eager=eager)
        self.shims: dict[object, int | None] = {}
        """This holds the pid of each connection's shim, if the shim can be seen from here."""
        self.sampler = Sampler(
            self.clock, self.tasks, self.registry.active_instances, self._helpers
        )
        self.recorder = Recorder(
            folder,
            self.clock,
            self.journal,
            self.problems,
            self.tasks,
            servers=lambda: [server.monitor for server in self.registry.servers.values()],
            flush=lambda: _run_each([instance.flush for instance in self.registry.instances()]),
        )
        self.users: set[object] = set()
        """These are the apps and clients that keep an on-demand supervisor alive."""
        self.guard = None if on_demand else self._make_guard(under)
        self.http: int | None = None
        self.ending: Ending | None = None
        self.on_ending: list[Callable[[Ending], None]] = []
        self.on_tick: list[Callable[[], None]] = []
        self.on_repair: list[Callable[[], None]] = []
        self.on_reload: list[Callable[[], None]] = []
        self.stopped = asyncio.Event()
        self._apps: set[object] = set()
        self._has_good_config = False
        self._asked_to_end = asyncio.Event()
        self._alerts = Alerts(self.journal, self.problems, self.tasks, self.children.run)
        self._notifications = Notifications(
            self.journal, self.problems, self.tasks, self.children.run
        )
        self._unused_from = self.clock.now() + FIRST_USER_TIMEOUT
        store.on_problem = lambda _: self._show_store_problem()
        self.on_tick.append(self._show_store_problem)
        self._show_store_problem()

    def _helpers(self) -> set[int]:
        """Returns the pids of mcptop's other processes: shims, keepers, wardens and the guard's."""
        return {*filter(None, self.shims.values()), *self.keepers.pids(), *self.children.pids()}

    def _show_store_problem(self) -> None:
        self.problems.set(ProblemKind.STATE, self.store.problem, self.store.problem_kind)

    def _make_guard(self, under: int | None) -> "Guard":
        from mcptop.supervisor.guard.guard import Guard

        return Guard(
            under,
            self.file.path,
            self.children,
            self.journal,
            self.problems,
            self.tasks,
            self.recorder.add_census,
            has_bad_config=lambda: (
                bool(self.problems.text_of(ProblemKind.CONFIG)) or self.file.is_changing
            ),
        )

    @property
    def holds_state(self) -> bool:
        """True if a handover would lose a server's state, or leave an app without a supervisor."""
        has_app = self.on_demand and bool(self._apps)
        return has_app or any(
            server.sleep.holds_state() for server in self.registry.servers.values()
        )

    async def run(self) -> None:
        """Ticks until the supervisor is told to end and every generation has gone or is stuck."""
        while self.ending is None or not self._is_empty():
            self._tick()
            try:
                async with asyncio.timeout(TICK):
                    await self._wait_for_end()
            except TimeoutError:
                continue
        for server in self.registry.servers.values():
            server.driver.advance()
            server.saved.save_logs()
        if self.guard is not None:
            with isolated():
                await self.guard.close()
        with isolated():
            await self.recorder.save(is_last=True)
        self.registry.prune()
        self.store.flush()
        self.stopped.set()

    async def _wait_for_end(self) -> None:
        await self._asked_to_end.wait()
        await self.journal.until(self._is_empty)

    def _is_empty(self) -> bool:
        """True if no generation is left to wait for. A stuck one is not waited for."""
        generations = (instance.record.generation for instance in self.registry.instances())
        if not all(g is None or g.state is STUCK for g in generations):
            return False
        # A blocker that is stuck is not waited for either.
        return all(
            all(server.driver.blockers.values()) for server in self.registry.servers.values()
        )

    def _tick(self) -> None:
        now = self.clock.now()
        if self.ending is not None:
            _run_each([instance.finish_stop for instance in self.registry.instances()])
            return
        _run_each([partial(server.tick, now) for server in self.registry.servers.values()])
        _run_each([partial(self.recorder.tick, now), partial(self.sampler.tick, now)])
        _run_each([self.registry.prune, self._check_memory_budget])
        _run_each([self._follow_config, *self.on_tick])
        is_awaited = self.users or any(
            server.kept_start for server in self.registry.servers.values()
        )
        if self.on_demand and not is_awaited and now >= self._unused_from:
            self.end(Ending.RESTART, "its last user has gone")

    def _check_memory_budget(self) -> None:
        servers = self.registry.servers.values()
        budget = self.registry.config.settings.memory_budget
        instances = ((each, s.sleep) for s in servers for each in s.driver.active_instances())
        self.problems.set(ProblemKind.MEMORY_BUDGET, hold_memory_budget(budget, instances))

    def _follow_config(self) -> None:
        if self.file.has_settled_anew():
            self.reload_quietly("the file changed")

    def add_user(self, user: object, *, is_app: bool = False) -> None:
        self.users.add(user)
        if is_app:
            self._apps.add(user)

    def remove_user(self, user: object) -> None:
        self.users.discard(user)
        self._apps.discard(user)
        self._unused_from = self.clock.now() + LINGER
        self.journal.note_change()

    def apply(self, config: Config) -> str:
        """Puts a good config into effect, and returns a summary of what changed."""
        self._has_good_config = True
        keys = None if config.keys == Keys() else config.keys
        self.store.put(Table.CONFIG_KEYS, self.file.path, keys)
        return self._put_into_effect(config)

    def apply_despite(self, error: str) -> str:
        """Applies what is valid in a file that has this error, and returns the warning."""
        last_good = self.store.get(Table.CONFIG_KEYS, self.file.path, Keys)
        config, note = salvage(self.file.path, last_good)
        warning = f"{error} {note}"
        self.set_problem(ProblemKind.CONFIG, warning)
        self._put_into_effect(config)
        return warning

    def _put_into_effect(self, config: Config) -> str:
        self._alerts.set_program(config.settings.on_alert)
        self._notifications.switch(config.settings.notify)
        if self.guard is not None:
            self.guard.apply(config.settings)
        self.recorder.set_retention(config.settings.history)
        return self.registry.apply(config)

    def reload(self, why: str, *, only_if_changed: bool = False) -> str:
        """Reads and applies the config, and returns a summary.

        If this raises ConfigError, the last good config stays in effect.
        """
        try:
            if only_if_changed and not self.file.exists and self.registry.config.servers:
                raise ConfigError(f"{self.file.path} has gone.")
            config = self.file.read()
        except ConfigError as error:
            if not self._has_good_config:
                raise ConfigError(self.apply_despite(str(error))) from None
            # The file is named without its folder, so that the error fits the app's banner.
            cause = str(error).replace(self.file.path, os.path.basename(self.file.path))
            message = f"{cause} The last good config keeps running."
            self.set_problem(ProblemKind.CONFIG, message)
            raise ConfigError(message) from None
        was_broken = self.problems.clear(ProblemKind.CONFIG)
        if only_if_changed and config == self.registry.config and not was_broken:
            return "nothing changed"
        summary = self.apply(config)
        self.journal.record(EventKind.RELOADED, f"{why}: {summary}")
        for server in list(self.registry.servers.values()):
            server.driver.advance()
        _run_each(self.on_reload)
        return summary

    def reload_quietly(self, why: str, *, only_if_changed: bool = True) -> None:
        """Reloads for a signal or a saved file, where nobody waits for an error."""
        try:
            if self.ending is None:
                self.reload(why, only_if_changed=only_if_changed)
        except ConfigError:
            # `reload` has already raised the error as a problem.
            return

    def set_problem(self, kind: ProblemKind, text: str) -> None:
        """Raises a problem of the supervisor, which is announced again if its text changes."""
        self.problems.set(kind, text, subject=text)

    async def list_left_running(self) -> None:
        """Refreshes the list of processes that tools left running, and loads their servers."""
        await self.keepers.left_running.refresh()
        for name in self.keepers.left_running.servers():
            self.registry.get(name)

    def end(self, ending: Ending, reason: str, *, force: bool = False) -> None:
        """Closes every server, after which `run` returns. A second call can only hasten the end."""
        if self.ending is None:
            self.ending = ending
            _run_each([partial(listener, ending) for listener in self.on_ending])
        resumable, drain = self.ending is not Ending.FINAL, ending is Ending.HANDOVER
        for server in list(self.registry.servers.values()):
            server.close(reason, resumable=resumable, drain=drain, force=force)
        self._asked_to_end.set()


def _run_each(steps: Sequence[Callable[[], None]]) -> None:
    for step in steps:
        with isolated():
            step()
