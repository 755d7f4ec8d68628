"""Keeps one named server in line with its definition and its policy.

A `Server` owns the driver, which runs the instances, and the parts that the policy calls for:
sleep, sharing, pools and the watch on files.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from mcptop.config.model import ServerSpec
from mcptop.lifecycle.definition import changed_fields
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.records import NOTABLE_WAIT
from mcptop.lifecycle.states import BreakerState, Cause
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.servers.clients.kept_start import KeptStart
from mcptop.supervisor.servers.clients.pools import Group
from mcptop.supervisor.servers.clients.shared import Sharing
from mcptop.supervisor.servers.context import Services
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.launchers import Configured, ForClient, Inheritance, Launcher
from mcptop.supervisor.servers.sleep import Sleep

if TYPE_CHECKING:
    from mcptop.supervisor.servers.watch.file_watch import FileWatch


class Server:
    def __init__(self, name: str, policy: Policy, services: Services) -> None:
        self.name = name
        self.services = services
        self.driver = Driver(name, policy, services, lambda: self.sleep.check())
        self.lifecycle, self.instances = self.driver.lifecycle, self.driver.instances
        self.monitor, self.saved = self.driver.context.monitor, self.driver.context.saved
        self.sleep: Sleep = Sleep(self.driver)
        self.configured: Configured | None = None
        self.sharing: Sharing | None = None
        self.pools: dict[Hashable, Group] = {}
        self.kept_start: KeptStart | None = None
        self.command: str | None = None
        """This is the latest launch's command, with its secrets masked."""
        self._file_watch: FileWatch | None = None

    @property
    def was_removed(self) -> bool:
        """True if the server was removed from the config, or belongs to another config."""
        return self.configured is None and self.saved.fingerprint is not None

    @property
    def is_notable(self) -> bool:
        """True if the server is pinned or tripped, and so worth showing while nothing uses it."""
        breakers = self.lifecycle.breakers.values()
        return self.lifecycle.pinned or any(b.state is BreakerState.OPEN for b in breakers)

    def current_problems(self) -> list[Problem]:
        """Returns all problems, with a long wait for a start slot, which needs no event."""
        now = self.services.clock.now()
        slots = self.services.slots
        problems = [*self.monitor.problems]
        waits = (record.queued_at for record in self.lifecycle.active.values())
        if slots.free <= 0 and any(at is not None and now - at >= NOTABLE_WAIT for at in waits):
            problems.append(Problem(ProblemKind.START_SLOT, slots.describe_wait()))
        return problems

    def configure(
        self, spec: ServerSpec, inheritance: Inheritance, *, resident: bool
    ) -> str | None:
        """Takes the definition in the config. Returns why generations are replaced, if they are."""
        before, launcher = self.configured, Configured(spec, inheritance)
        self.configured = launcher
        self.show_launch(launcher)
        self.set_policy(spec.policy)
        for instance in self.instances.values():
            if instance.launcher is before:
                instance.set_launcher(launcher)
            elif isinstance(instance.launcher, ForClient):
                instance.launcher.follow(launcher)
        change = None
        if before and (fields := changed_fields(before.spec.definition, spec.definition)):
            change = f"{', '.join(fields)} changed"
        elif before and before.spec.problem != spec.problem:
            change = "a variable changed"
        elif self.saved.fingerprint not in (None, launcher.fingerprint):
            change = "its definition changed"
        self.saved.set_fingerprint(launcher.fingerprint)
        if change is not None:
            self.lifecycle.redefine(launcher.fingerprint, change)
        if spec.policy.share and self.sharing is None:
            self.sharing = Sharing(self.driver, launcher)
        if self.sharing is not None and (not spec.policy.share or spec.policy.lazy):
            self.lifecycle.set_resident(self.sharing.primary.record, resident=False)
        elif resident:
            self.make_resident()
        return change

    def show_launch(self, launcher: Launcher) -> None:
        """Takes a launch's command for the status, and its secrets for the mask."""
        self.command = launcher.command
        self.monitor.learn_secrets(launcher.mask)
        if self.was_removed and launcher.scope:
            # The server has moved from mcptop's config into a client's own.
            self.saved.set_fingerprint(None)
            self.lifecycle.forget_configured()

    def make_resident(self) -> None:
        """Has the shared instance run even if no client is asking, unless the server is lazy."""
        policy = self.lifecycle.policy
        if self.sharing is not None and policy.share and not policy.lazy:
            self.lifecycle.set_resident(self.sharing.primary.record, resident=True)

    def unconfigure(self, policy: Policy) -> None:
        """Closes the configured instances. Wrapped instances of the same name go on."""
        self.driver.set_farewell("was removed from the config")
        for instance in self.instances.values():
            if not instance.is_wrapped:
                reason = "removed from the config"
                self.lifecycle.close(instance.record, Cause.RELEASED, reason, drain=True)
        self.configured = self.sharing = None
        self.set_policy(policy)

    def set_policy(self, policy: Policy) -> None:
        before = self.lifecycle.policy
        if policy == before:
            return
        if policy.watch != before.watch:
            self._stop_watching()
        self.lifecycle.set_policy(policy)
        for instance in list(self.instances.values()):
            if instance.generation is not None:
                instance.generation.keeper.set_policy(policy)
            elif (
                policy.lazy is False
                and before.lazy is not False
                and self.sleep.is_awaited(instance)
            ):
                instance.wake("lazy is off")

    def set_kept_start(self, kept_start: KeptStart | None) -> None:
        """Keeps one start at a time. An earlier start is ended, unless a host has taken it."""
        if self.kept_start is not None and self.kept_start.instance.client is None:
            self.kept_start.give_up()
        self.kept_start = kept_start

    def tick(self, now: float) -> None:
        for instance in self.driver.active_instances():
            with isolated():
                instance.tick(now)
        self.sleep.check()
        policy = self.lifecycle.policy
        self.services.keepers.in_use.enforce(self.name, policy, pinned=self.lifecycle.pinned)
        if self.kept_start is not None and self.kept_start.has_lapsed:
            self.set_kept_start(None)
        if policy.watch:
            # Few servers are watched, and the others should not pay for loading this.
            from mcptop.supervisor.servers.watch.file_watch import FileWatch

            self._file_watch = self._file_watch or FileWatch(self.driver, self.sleep)
            self._file_watch.tick()

    def close(self, reason: str, *, resumable: bool, drain: bool, force: bool) -> None:
        """Closes every instance as the supervisor ends. If `resumable`, another takes over."""
        self.driver.set_farewell(f"ended: {reason}", resumable=resumable)
        for instance in self.instances.values():
            self.lifecycle.close(instance.record, Cause.SHUTDOWN, reason, drain=drain, force=force)
        self.driver.advance()

    def retire(self) -> None:
        """Saves what is left to save, since the registry is about to forget the server."""
        self.saved.save_logs()
        self.driver.stop_timer()
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._file_watch is not None:
            self._file_watch.close()
            self._file_watch = None
