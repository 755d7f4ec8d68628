"""Asks `lifecycle.sleep.decide` about each instance, and ends the generations that are to sleep.

An instance is one use of a server, whose clients stay connected while it sleeps. Its generation is
the current spawn of the server. A host is the program that launched it, such as an editor.

`Sleep` checks one server at every tick. It finds out which connections a host has superseded with a
newer one and which hosts have gone, has generations measured that could soon sleep, and holds
`max_instances`. `hold_memory_budget` does the same for the limit on all servers together.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

from msgspec.structs import replace

from mcptop.gateway.session.session import SUBSCRIBED
from mcptop.lifecycle.problems import ProblemKind
from mcptop.lifecycle.records import READY, STARTING, STOPPING, GenerationRecord
from mcptop.lifecycle.sleep import (
    Facts,
    Verdict,
    decide,
    is_worth_watching,
    superseded,
    window_of,
)
from mcptop.lifecycle.states import Cause
from mcptop.process.system.backend import system
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.instance import Instance
from mcptop.units import format_bytes

HOST_CHECK_INTERVAL = 5.0


class Sleep:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._now = driver.context.services.clock.now
        self._superseded_at: dict[int, float] = {}
        """This says, by instance, since when its host has had a newer connection."""
        self._deserted_at: dict[int, float] = {}
        """This says, by instance, since when its host has been gone."""
        self._newest: set[int] = set()
        """These private instances were not superseded at the last check."""
        self._last_seen_id = 0
        self._hosts_checked_at = 0.0

    def is_superseded(self, instance: Instance) -> bool:
        return instance.record.id in self._superseded_at

    def is_awaited(self, instance: Instance) -> bool:
        """True if the instance sleeps on a connection that its host still uses."""
        return instance.record.asleep and self._is_current(instance)

    def has_crashed(self, instance: Instance) -> bool:
        """True if the latest generation crashed, and a client is still there for the next."""
        crashed = instance.latest is not None and instance.latest.cause is Cause.CRASHED
        return crashed and self._is_current(instance)

    def why_awake(self, instance: Instance, facts: Facts | None) -> Verdict | None:
        """Returns the verdict that `status` shows, or None if the instance has no generation.

        `facts` comes from `facts_if_ready`.
        """
        if (generation := instance.record.generation) is None:
            return None
        if instance.is_kept_start:
            return Verdict(False, "kept for its host's next try")
        if facts is None:
            return Verdict(False, "starting" if generation.state is STARTING else "ending")
        return _verdict(instance, facts)

    def facts_if_ready(self, instance: Instance) -> Facts | None:
        """Returns the facts if the instance has a generation that serves its clients."""
        return self.facts(instance) if ready_generation(instance) else None

    def holds_state(self) -> bool:
        """True if replacing the supervisor now would cost a client of this server something."""
        stateless = self._driver.lifecycle.policy.stateless
        for instance in self._driver.active_instances():
            if instance.monitor is not None:
                facts = self.facts(instance)
                signs = facts.anchor, facts.pushes, facts.evidence.work, facts.evidence.listens
                if any(signs) or (facts.used and not stateless):
                    return True
        return False

    def facts(self, instance: Instance) -> Facts:
        """Describes an instance that has a generation, from what was last measured."""
        session = instance.session
        monitor = instance.monitor
        now = self._now()
        id = instance.record.id
        assert monitor is not None
        idle, used = now - session.last_active, _is_used(instance)
        superseded_for = now - self._superseded_at[id] if id in self._superseded_at else None
        deserted_at = self._deserted_at.get(id, -math.inf)
        # With `lazy` off, a client hears of a changed list at once and not at the next start.
        keeps_listening = instance.policy.lazy is False and session.subscribed
        starts = instance.server.monitor.fastest_starts
        start = starts.get(instance.launcher.command, session.generation.start_seconds)
        return Facts(
            idle=idle,
            used=used,
            resident=instance.record.resident,
            in_a_call=session.waiting or session.busy,
            anchor=session.open_work or (SUBSCRIBED if keeps_listening else None),
            superseded_for=idle
            if instance.is_shared and not instance.clients()
            else superseded_for,
            deserted_for=now - deserted_at if session.last_active <= deserted_at else None,
            pushes=session.generation.pushes,
            call_started_process=monitor.idle.has_new_pid(
                [p.pid for p in monitor.vitals.processes]
            ),
            evidence=monitor.idle.evidence(now, start, used=used),
        )

    def check(self) -> None:
        """Puts to sleep what may sleep now, and warns if too many instances cannot."""
        now, snapshot = self._now(), Snapshot()
        private, active = self._mark_superseded(now), self._driver.active_instances()
        self._mark_deserted(active, now)
        for instance in filter(_is_ready, active):
            if not (instance.record.resident or instance.is_kept_start):
                self.try_sleep(instance, self.facts(instance), snapshot)
        self._hold_cap(list(filter(_is_awake, private)), snapshot)

    def try_sleep(self, instance: Instance, facts: Facts, snapshot: Snapshot) -> bool:
        """True if the instance has been put to sleep. If it could sleep soon, it is measured."""
        if _sleep_if_due(instance, facts):
            return True

        def act_at_once() -> None:
            if _is_ready(instance):
                _sleep_if_due(instance, self.facts(instance))

        policy = instance.policy
        if instance.monitor and is_worth_watching(_if_calls_started_nothing(facts), policy):
            instance.monitor.idle.look(self._now(), window_of(policy), snapshot, act_at_once)
        return False

    def _is_current(self, instance: Instance) -> bool:
        return not self.is_superseded(instance) and bool(instance.clients())

    def _hold_cap(self, awake: list[Instance], snapshot: Snapshot) -> None:
        """Holds `max_instances`. Unused instances go first, and among equals the oldest."""
        cap = self._driver.lifecycle.policy.max_instances
        for instance in sorted(filter(_is_ready, awake), key=_is_used):
            if cap is None or len(awake) <= cap:
                break
            if self.try_sleep(instance, replace(self.facts(instance), over_cap=True), snapshot):
                awake.remove(instance)
        in_use = sum(
            _is_used(each) or each.session.subscribed or not self.is_superseded(each)
            for each in filter(_is_ready, awake)
        )
        text = f"{in_use} instances are in use, over max_instances ({cap})"
        is_over = cap is not None and in_use > cap
        self._driver.context.monitor.problems.set(
            ProblemKind.MAX_INSTANCES, text if is_over else None
        )

    def _mark_deserted(self, active: list[Instance], now: float) -> None:
        """Finds hosts that have exited while another process holds their pipes, so no EOF comes."""
        if now - self._hosts_checked_at >= HOST_CHECK_INTERVAL:
            self._hosts_checked_at = now
            # Without an fd to look with, the last result stands.
            with suppress(OSError):
                deserted = (each.record.id for each in active if _has_no_host(each))
                self._deserted_at = {id: self._deserted_at.get(id, now) for id in deserted}

    def _mark_superseded(self, now: float) -> list[Instance]:
        """Returns the private instances that were compared, oldest first, with all awake ones.

        Hundreds may be asleep and superseded. They are compared again only when a connection that
        superseded others has left.
        """
        instances, before = self._driver.instances, self._superseded_at
        new = list(takewhile(lambda id: id > self._last_seen_id, reversed(instances)))
        self._last_seen_id = max(new, default=self._last_seen_id)
        ids = {*self._newest, *new, *self._driver.lifecycle.active}
        if any(id not in instances or not instances[id].client for id in self._newest):
            ids = set(instances)
        connections = sorted(
            (client.opened, id, (client.host, client.pid, instances[id].launcher.variant))
            for id in ids
            if (client := instances[id].client) is not None
        )
        older = superseded([(id, host) for _, id, host in connections])
        self._newest = {id for _, id, _ in connections} - older
        still_older = (before.keys() & instances.keys() | older) - self._newest
        self._superseded_at = {id: before.get(id, now) for id in still_older}
        return [instances[id] for _, id, _ in connections]


def hold_memory_budget(
    budget: int | None, instances: Iterable[tuple[Instance, Sleep]]
) -> str | None:
    """Puts the least recently used instances to sleep while all together exceed the budget.

    Returns a warning if none of them may sleep. No request is ever refused.
    """
    if budget is None:
        return None
    awake = [(instance, sleep) for instance, sleep in instances if _is_awake(instance)]
    total = sum(instance.footprint or 0 for instance, _ in awake)
    if total <= budget:
        return None
    over = f"{format_bytes(total)} in all, over memory_budget ({format_bytes(budget)})"
    left, snapshot = total, Snapshot()
    for instance, sleep in sorted(awake, key=lambda pair: pair[0].session.last_active):
        if left > budget and instance.footprint and _is_ready(instance):
            facts = replace(sleep.facts(instance), over_budget=over)
            # An instance that lacks only a quiet moment keeps its turn, or a newer would go first.
            if (
                sleep.try_sleep(instance, facts, snapshot)
                or _verdict(instance, facts.later()).sleeps
            ):
                left -= instance.footprint
    return None if left < total else f"servers hold {over}, and none of them may sleep"


def memory_saved(instance: Instance) -> int | None:
    """Returns the least that the instance's clients would hold without mcptop, less what it holds.

    Each would have a copy of the server, and for an npx server an npm as that copy's parent.
    """
    copies = len(instance.clients()) if instance.is_pooled else 1
    if (monitor := instance.monitor) is not None:
        others = (copies - 1) * monitor.private_size() if copies > 1 else 0
        return others + copies * (monitor.generation.keeper.npm_size or 0) or None
    if instance.record.asleep and not instance.server.lifecycle.pinned:
        return copies * _size_if_awake(instance) or None
    return None


def _size_if_awake(instance: Instance) -> int:
    """Returns what the instance last held, with its npm, or else the least that its server has."""
    if (own := instance.ended) and own.private:
        return own.private + (own.npm or 0)
    ended = [each for each in instance.server.saved.ended if each.ready]
    sizes = [each.private for each in ended]
    sizes.append(entry.footprint if (entry := instance.catalog_entry) else None)
    npm = min((each.npm or 0 for each in ended), default=0)
    return min(filter(None, sizes), default=0) + npm


def _sleep_if_due(instance: Instance, facts: Facts) -> bool:
    verdict = _verdict(instance, facts)
    if verdict.sleeps:
        instance.server.lifecycle.end(instance.record, Cause.SLEPT, verdict.reason)
    return verdict.sleeps


def _verdict(instance: Instance, facts: Facts) -> Verdict:
    """Decides, and looks for what calls have started only if nothing else prevents sleep."""
    monitor, policy = instance.monitor, instance.policy
    if monitor and facts.used and decide(_if_calls_started_nothing(facts), policy).sleeps:
        process, thread = monitor.idle.started_by_calls()
        facts = replace(facts, call_started_process=process, call_started_thread=thread)
    return decide(facts, policy)


def _if_calls_started_nothing(facts: Facts) -> Facts:
    return replace(facts, call_started_process=False)


def _is_used(instance: Instance) -> bool:
    """True if calls have reached the running generation. Earlier generations' state has gone."""
    return instance.session.was_used or instance.session.awaits_events


def ready_generation(instance: Instance) -> GenerationRecord | None:
    """Returns the generation if it is ready, unless it waits for a host that will try again."""
    is_serving = _is_ready(instance) and not instance.is_kept_start
    return instance.record.generation if is_serving else None


def _is_ready(instance: Instance) -> bool:
    generation = instance.record.generation
    return generation is not None and generation.state is READY


def _is_awake(instance: Instance) -> bool:
    """True if the instance has a generation that has not been told to stop."""
    generation = instance.record.generation
    return generation is not None and generation.can_become(STOPPING)


def _has_no_host(instance: Instance) -> bool:
    """True if the instance is wrapped, and the hosts of all of its clients have exited."""
    pids = {client.pid for client in instance.clients()} if instance.is_wrapped else set()
    stats = (system.stat(pid) for pid in pids if pid is not None)
    return bool(pids) and None not in pids and all(stat is None or stat.zombie for stat in stats)
