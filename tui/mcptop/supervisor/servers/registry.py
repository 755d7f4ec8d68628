"""The servers of one supervisor: those in its config, and those that hosts have wrapped.

A server is made when its name is first needed, and reads its own rows from the store. `apply`
brings the servers in line with a config, `restore` takes up what the last supervisor left, and
`prune` forgets those that nothing uses.
"""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from mcptop.catalog.store import CatalogStore
from mcptop.cmdline.targets import package_name
from mcptop.config.model import Config
from mcptop.control import status
from mcptop.gateway.session.interfaces import UnknownServer
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.states import BreakerState, Cause, EventKind, GenerationState
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.servers.description import describe_stuck
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Inheritance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.servers.slots import StartSlots
from mcptop.supervisor.state.bounds import Bounds
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry, SavedHistory, SavedServer
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks
from mcptop.units import count, did_you_mean, first_few

MAX_IDLE_WRAPPED = 32
MAX_IDLE_TRIPPED = 256
MAX_EARLIER_NAMES = 16
MAX_LISTED = 12
MINIMAL_ENV = "A host started this supervisor without your variables: `mcptop serve` has them."


class Registry:
    def __init__(
        self,
        clock: Clock,
        store: Store,
        journal: Journal,
        keepers: Keepers,
        tasks: Tasks,
        catalog: CatalogStore,
        inheritance: Inheritance,
        *,
        eager: bool,
    ) -> None:
        """Unless `eager`, a configured server starts only when a client or the app asks."""
        self.servers: dict[str, Server] = {}
        self.config = Config()
        self._earlier_names: dict[str, tuple[str, ...]] = {}
        self._clock = clock
        self._store = store
        self._journal = journal
        self._keepers = keepers
        self._tasks = tasks
        self._catalog = catalog
        self._slots = StartSlots(self.config.settings.max_starting)
        self._inheritance = inheritance
        self._bounds = Bounds(store)
        store.on_late_read.append(self._restore_late)
        self._eager = eager
        self._has_minimal_env = not eager

    def instances(self) -> Iterator[Instance]:
        return (i for server in self.servers.values() for i in server.instances.values())

    def active_instances(self) -> Iterator[Instance]:
        return (i for server in self.servers.values() for i in server.active_instances())

    def check_known(self, name: str) -> None:
        """It may be known only from the store."""
        saved = self._store.get(Table.SERVERS, name, SavedServer)
        if name not in self.servers and saved is None:
            raise UnknownServer(_unknown(name, list(self.servers), "server"))

    def find(self, name: str) -> Server:
        self.check_known(name)
        return self.get(name)

    def log_lines(self, name: str, after: int) -> Iterator[status.LogLine]:
        """From the store for a server that is not loaded, since reading should change nothing."""
        if server := self.servers.get(name):
            return server.stderr.since(after)
        history = self._store.get(Table.HISTORY, name, SavedHistory) or SavedHistory()
        return (line for line in history.stderr if line.seq > after)

    def find_configured(self, name: str) -> Server:
        server = self.servers.get(name)
        if server is None or server.configured is None:
            names = [spec.name for spec in self.config.servers]
            skipped = [
                f" It is skipped: {s.reason}." for s in self.config.skipped if s.name == name
            ]
            raise UnknownServer(_unknown(name, names, "configured server") + "".join(skipped))
        return server

    def get(self, name: str) -> Server:
        if name not in self.servers:
            self.servers[name] = Server(
                name,
                self._policy_of(name),
                self._clock,
                self._store,
                self._journal,
                self._keepers,
                self._slots,
                self._catalog,
                self._tasks,
            )
        return self.servers[name]

    def get_wrapped(self, name: str, earlier_names: tuple[str, ...]) -> Server:
        """A pin or a policy under one of its earlier names still holds."""
        for each in earlier_names:
            if (earlier := self.servers.get(each)) and earlier.lifecycle.pinned:
                return earlier
        server, known = self.get(name), self._earlier_names.get(name, ())
        if new := tuple(each for each in earlier_names if each not in known):
            self._earlier_names[name] = (*known, *new)[:MAX_EARLIER_NAMES]
            if server.configured is None:
                server.set_policy(self._policy_of(name))
        return server

    def _policy_of(self, name: str) -> Policy:
        names = (name, *self._earlier_names.get(name, ()), package_name(name))
        policies = self.config.policies
        return self.config.wrapped_policy(next((each for each in names if each in policies), name))

    def start_configured(self) -> None:
        if not self._eager:
            self._eager = True
            for server in self.servers.values():
                server.make_resident()

    def apply(self, config: Config) -> str:
        """Touches only what differs. Returns a summary."""
        specs = {spec.name: spec for spec in config.servers}
        self.config = config
        changes, removed = [], []
        for name, server in self.servers.items():
            if name in specs:
                continue
            if server.configured is None:
                server.set_policy(self._policy_of(name))
                continue
            removed.append((server, server.configured.fingerprint))
            server.unconfigure(self._policy_of(name))
            changes.append(f"{name} removed")
        for name, spec in specs.items():
            server = self.get(name)
            is_new = server.configured is None
            if spec.problem and self._has_minimal_env:
                spec = replace(spec, problem=f"{spec.problem} {MINIMAL_ENV}")
            if change := server.configure(spec, self._inheritance, resident=self._eager):
                changes.append(f"{name}: {change}")
            elif is_new:
                changes.append(f"{name} added")
            for old, fingerprint in removed:
                if server.configured and fingerprint == server.configured.fingerprint:
                    self._await_rename(server, old)
        self._slots.set_limit(config.settings.max_starting)
        return "; ".join(changes) or "no server changed"

    def _await_rename(self, server: Server, old: Server) -> None:
        """The same program under a new name wants the same lock or port."""
        closing = [instance.record for instance in old.instances.values() if instance.record.closed]
        server.predecessors[old] = None

        async def wait() -> None:
            await self._journal.until(lambda: all(not r.generation for r in closing))
            del server.predecessors[old]
            server.advance()

        self._tasks.start(wait())

    def restore(self) -> None:
        """What an earlier supervisor left: pins, open breakers, and generations not proven gone."""
        for name, saved in self._store.all(Table.SERVERS, SavedServer).items():
            if saved.pinned or any(b.state is BreakerState.OPEN for b in saved.breakers.values()):
                self.get(name)
        for marker, entry in self._store.all(Table.LEDGER, LedgerEntry).items():
            server = self.get(entry.server)
            if entry.in_use:
                self._keepers.in_use.restore(marker, entry)
            if entry.in_use or self._keepers.owns(marker) or marker in server.predecessors:
                continue
            server.predecessors[marker] = None
            self._tasks.start(self._end_leftover(server, marker, entry))

    def _restore_late(self) -> None:
        for server in self.servers.values():
            server.restore()
        self.restore()

    async def _end_leftover(self, server: Server, marker: str, entry: LedgerEntry) -> None:
        def on_stuck(pids: list[int]) -> None:
            message = server.predecessors[marker] = f"stuck: {describe_stuck(pids)}"
            text = f"#{entry.number} is {message}"
            server.problems.update(
                marker, [Problem(ProblemKind.STUCK, text, entry.number, message=message)]
            )

        stragglers = await self._keepers.end_leftover(marker, entry, on_stuck)
        reason = "its supervisor was killed"
        generation = status.Generation(
            number=entry.number,
            instance=entry.instance,
            state=GenerationState.ENDED,
            started=entry.started,
            ready=entry.ready,
            ended=time.time(),
            cause=Cause.SHUTDOWN,
            reason=reason,
            stragglers=stragglers,
        )
        server.archive(generation)
        swept = f"; {count(stragglers, 'straggler')} ended" if stragglers else ""
        message = f"{Cause.SHUTDOWN}: {reason}{swept}"
        self._journal.record(EventKind.ENDED, message, server.name, entry.number)
        self._store.put(Table.LEDGER, marker, None)
        del server.predecessors[marker]
        server.problems.forget(marker)
        server.advance()

    def prune(self) -> None:
        """Forget servers that nothing uses. What they leave stays in the store, within bounds."""
        idle = [
            server
            for server in self.servers.values()
            if not (server.configured or server.instances or server.predecessors)
            and not self._keepers.in_use.of(server.name)
        ]
        wrapped = [server for server in idle if not server.was_removed and not server.is_notable]
        tripped = [server for server in idle if server.is_notable and not server.lifecycle.pinned]
        removed = [server for server in idle if server.was_removed]
        for server in {*removed, *wrapped[:-MAX_IDLE_WRAPPED], *tripped[:-MAX_IDLE_TRIPPED]}:
            self.servers.pop(server.name).retire()
            self._earlier_names.pop(server.name, None)
        if self._bounds.has_grown:
            self._bounds.enforce(
                [s.name for s in self.servers.values() if s not in idle or s.is_notable]
            )


def _unknown(name: str, names: list[str], kind: str) -> str:
    if hint := did_you_mean(name, names):
        return f'there is no {kind} "{name}". {hint}'
    if not names:
        return f'there is no {kind} "{name}", nor any other.'
    return f'there is no {kind} "{name}". There are: {first_few(names, MAX_LISTED)}.'
