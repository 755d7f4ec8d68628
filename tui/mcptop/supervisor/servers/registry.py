"""Holds the servers of one supervisor: those in its config, and those that hosts have wrapped.

A host, such as an editor, wraps a server by launching it through `mcptop run`.

A server is made when its name is first needed, and reads its own rows from the store. `apply`
brings the servers in line with a config, `restore` takes up what the last supervisor left, and
`prune` forgets those that nothing uses.
"""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from mcptop.cmdline.targets import package_name
from mcptop.config.model import Config
from mcptop.control import status
from mcptop.gateway.session.interfaces import UnknownServer
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.states import BreakerState, Cause, EventKind, GenerationState
from mcptop.supervisor.servers.context import Services
from mcptop.supervisor.servers.instance import Instance, describe_stuck
from mcptop.supervisor.servers.launchers import Inheritance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.state.bounds import Bounds
from mcptop.supervisor.state.rows import LedgerEntry, SavedHistory, SavedServer
from mcptop.supervisor.state.store import Table
from mcptop.units import count, did_you_mean, first_few

MAX_IDLE_WRAPPED = 32
MAX_IDLE_TRIPPED = 256
MAX_EARLIER_NAMES = 16
MAX_LISTED = 12
MINIMAL_ENV = "A host started this supervisor without your variables: `mcptop serve` has them."


class Registry:
    def __init__(self, services: Services, inheritance: Inheritance, *, eager: bool) -> None:
        """Unless `eager`, a configured server starts only when a client or the app asks."""
        self.servers: dict[str, Server] = {}
        self.config = Config()
        self._earlier_names: dict[str, tuple[str, ...]] = {}
        self._services = services
        self._store, self._journal = services.store, services.journal
        self._inheritance = inheritance
        self._bounds = Bounds(services.store)
        services.store.on_late_read.append(self._restore_late)
        self._eager = eager
        self._has_minimal_env = not eager

    def instances(self) -> Iterator[Instance]:
        return (i for server in self.servers.values() for i in server.instances.values())

    def active_instances(self) -> Iterator[Instance]:
        return (i for server in self.servers.values() for i in server.driver.active_instances())

    def check_known(self, name: str) -> None:
        """Raises UnknownServer unless the server is loaded, or is in the store."""
        saved = self._store.get(Table.SERVERS, name, SavedServer)
        if name not in self.servers and saved is None:
            raise UnknownServer(_unknown(name, list(self.servers), "server"))

    def find(self, name: str) -> Server:
        self.check_known(name)
        return self.get(name)

    def log_lines(self, name: str, after: int) -> Iterator[status.LogLine]:
        """Returns a server's log without loading the server, so that reading changes nothing."""
        if server := self.servers.get(name):
            return server.saved.stderr.since(after)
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
        """Returns the server with this name, which is made if it is not loaded."""
        if name not in self.servers:
            self.servers[name] = Server(name, self._policy_of(name), self._services)
        return self.servers[name]

    def get_wrapped(self, name: str, earlier_names: tuple[str, ...]) -> Server:
        """Returns a wrapped server. A pin or a policy under an earlier name still holds."""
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
        """Changes only the servers that differ from the config, and returns a summary."""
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
        self._services.slots.set_limit(config.settings.max_starting)
        return "; ".join(changes) or "no server changed"

    def _await_rename(self, server: Server, old: Server) -> None:
        """Holds back a renamed server, which needs the lock or port of its old generations."""
        closing = [instance.record for instance in old.instances.values() if instance.record.closed]
        server.driver.block(old)

        async def wait() -> None:
            await self._journal.until(lambda: all(not r.generation for r in closing))
            server.driver.unblock(old)

        self._services.tasks.start(wait())

    def restore(self) -> None:
        """Takes up stored pins, open breakers, and generations that were not proven gone."""
        for name, saved in self._store.all(Table.SERVERS, SavedServer).items():
            if saved.pinned or any(b.state is BreakerState.OPEN for b in saved.breakers.values()):
                self.get(name)
        for marker, entry in self._store.all(Table.LEDGER, LedgerEntry).items():
            server = self.get(entry.server)
            if entry.in_use:
                self._services.keepers.in_use.restore(marker, entry)
            if (
                entry.in_use
                or self._services.keepers.owns(marker)
                or marker in server.driver.blockers
            ):
                continue
            server.driver.block(marker)
            self._services.tasks.start(self._end_leftover(server, marker, entry))

    def _restore_late(self) -> None:
        for server in self.servers.values():
            server.saved.restore()
        self.restore()

    async def _end_leftover(self, server: Server, marker: str, entry: LedgerEntry) -> None:
        """Ends what is left of a killed supervisor's generation, and then lets starts go on."""

        def on_stuck(pids: list[int]) -> None:
            server.driver.block(marker, is_stuck=True)
            message = f"stuck: {describe_stuck(pids)}"
            text = f"#{entry.number} is {message}"
            server.monitor.problems.update(
                marker, [Problem(ProblemKind.STUCK, text, entry.number, message=message)]
            )

        stragglers = await self._services.keepers.end_leftover(marker, entry, on_stuck)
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
        server.saved.add_ended(generation)
        swept = f"; {count(stragglers, 'straggler')} ended" if stragglers else ""
        message = f"{Cause.SHUTDOWN}: {reason}{swept}"
        self._journal.record(EventKind.ENDED, message, server.name, entry.number)
        self._store.put(Table.LEDGER, marker, None)
        server.monitor.problems.forget(marker)
        server.driver.unblock(marker)

    def idle_servers(self) -> list[Server]:
        """Returns the servers that are not configured, and have no client and no process."""
        return [
            server
            for server in self.servers.values()
            if not (server.configured or server.instances or server.driver.blockers)
            and not self._services.keepers.in_use.of(server.name)
        ]

    def forget(self, server: Server) -> None:
        """Drops an idle server with its crashes, so that no later supervisor lists it either."""
        server.lifecycle.reset()
        server.saved.save()
        self._drop(server)

    def _drop(self, server: Server) -> None:
        self.servers.pop(server.name).retire()
        self._earlier_names.pop(server.name, None)

    def prune(self) -> None:
        """Forgets servers that nothing uses. What they leave stays in the store, within bounds."""
        idle = self.idle_servers()
        wrapped = [server for server in idle if not server.was_removed and not server.is_notable]
        tripped = [server for server in idle if server.is_notable and not server.lifecycle.pinned]
        removed = [server for server in idle if server.was_removed]
        for server in {*removed, *wrapped[:-MAX_IDLE_WRAPPED], *tripped[:-MAX_IDLE_TRIPPED]}:
            self._drop(server)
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
