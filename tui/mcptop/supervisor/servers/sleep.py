"""Asks `lifecycle.sleep.decide` about each instance, and ends the generations that are to sleep.

`Sleep` checks one server at every tick. It finds out which connections are superseded and which
hosts have gone, has generations watched that could soon sleep, and holds `max_instances`.
`MemoryBudget` does the same for the limit on all servers together.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from mcptop.lifecycle.problems import ProblemKind
from mcptop.lifecycle.records import READY, STARTING, STOPPING
from mcptop.lifecycle.sleep import Facts, Verdict, decide, is_worth_watching, superseded
from mcptop.lifecycle.states import Cause
from mcptop.process.system.backend import system
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.servers.instance import Instance, Parent
from mcptop.supervisor.state.problems import Problems
from mcptop.units import format_bytes

HOST_CHECK_INTERVAL = 5.0


def why_awake(instance: Instance) -> str | None:
    """Returns a few words for `status`, or None if the instance has no generation."""
    if (generation := instance.record.generation) is None:
        return None
    if instance.is_kept:
        return "kept for its host's next try"
    if generation.state is not READY:
        return "starting" if generation.state is STARTING else "ending"
    return _verdict(instance, instance.sleep_facts()).reason


def _verdict(instance: Instance, facts: Facts) -> Verdict:
    """Looks for what calls have started only if nothing else keeps the instance awake."""
    if facts.used and decide(_if_calls_started_nothing(facts), instance.policy).sleeps:
        process, thread = instance.started_by_calls()
        facts = replace(facts, call_started_process=process, call_started_thread=thread)
    return decide(facts, instance.policy)


def _if_calls_started_nothing(facts: Facts) -> Facts:
    return replace(facts, call_started_process=False)


def _try_sleep(instance: Instance, facts: Facts, snapshot: Snapshot) -> bool:
    """True if the instance has been put to sleep. If it may be soon, it is watched."""
    verdict = _verdict(instance, facts)
    if verdict.sleeps:
        instance.server.lifecycle.end(instance.record, Cause.SLEPT, verdict.reason)
    elif is_worth_watching(_if_calls_started_nothing(facts), instance.policy):
        instance.watch_for_work(snapshot, lambda: _sleep_if_due(instance))
    return verdict.sleeps


def _sleep_if_due(instance: Instance) -> None:
    """Acts on a look at once, while it is still true. A limit has to wait for the next tick."""
    verdict = _verdict(instance, instance.sleep_facts())
    if verdict.sleeps and _is_ready(instance):
        instance.server.lifecycle.end(instance.record, Cause.SLEPT, verdict.reason)


def _is_ready(instance: Instance) -> bool:
    generation = instance.record.generation
    return generation is not None and generation.state is READY


def _is_awake(instance: Instance) -> bool:
    """True unless the instance has no generation, or one that has been given up already."""
    generation = instance.record.generation
    return generation is not None and generation.can_become(STOPPING)


class Sleep:
    def __init__(self, server: Parent, instances: Mapping[int, Instance]) -> None:
        self._server = server
        self._instances = instances
        self._newest: set[int] = set()
        """The private instances that are not known to be superseded."""
        self._hosts_checked_at = 0.0

    def note_connection(self, instance: Instance) -> None:
        self._newest.add(instance.record.id)

    def check(self) -> None:
        server, now, snapshot = self._server, self._server.clock.now(), Snapshot()
        private = [self._instances[id] for id in self._mark_superseded(now)]
        active = [self._instances[id] for id in server.lifecycle.active]
        self._mark_deserted(active, now)
        for instance in filter(_is_ready, active):
            if not (instance.record.resident or instance.is_kept):
                _try_sleep(instance, instance.sleep_facts(), snapshot)
        self._hold_cap([instance for instance in private if _is_awake(instance)], snapshot)

    def _hold_cap(self, awake: list[Instance], snapshot: Snapshot) -> None:
        """`awake` comes oldest first. The unused ones go before any that was used."""
        cap = self._server.lifecycle.policy.max_instances
        for instance in sorted(filter(_is_ready, awake), key=lambda each: each.is_used):
            if cap is None or len(awake) <= cap:
                break
            if _try_sleep(instance, replace(instance.sleep_facts(), over_cap=True), snapshot):
                awake.remove(instance)
        ready = filter(_is_ready, awake)
        in_use = sum(
            each.is_used or each.session.subscribed or not each.superseded_at for each in ready
        )
        text = f"{in_use} instances are in use, over max_instances ({cap})"
        is_over = cap is not None and in_use > cap
        self._server.problems.set(ProblemKind.MAX_INSTANCES, text if is_over else None)

    def _mark_deserted(self, active: list[Instance], now: float) -> None:
        """A host may exit while another process holds its pipes open, so that no EOF comes."""
        if now - self._hosts_checked_at >= HOST_CHECK_INTERVAL:
            self._hosts_checked_at = now
            for instance in active:
                # Without an fd to look with, the last look stands.
                with suppress(OSError):
                    instance.note_host(is_gone=instance.is_wrapped and _has_no_host(instance))

    def _mark_superseded(self, now: float) -> list[int]:
        """Returns the private instances that it looked at, oldest first: at least the awake ones.

        Hundreds may be asleep and superseded, and stay so until one that superseded them leaves.
        """
        instances = self._instances
        has_lost_one = any(id not in instances or not instances[id].client for id in self._newest)
        active = self._server.lifecycle.active.keys()
        connections = sorted(
            (client.opened, id, (client.host, client.pid, instances[id].launcher.variant))
            for id in (instances.keys() if has_lost_one else self._newest | active)
            if (client := instances[id].client) is not None
        )
        older = superseded([(id, host) for _, id, host in connections])
        for _, id, _ in connections:
            instance = instances[id]
            instance.superseded_at = (instance.superseded_at or now) if id in older else None
        self._newest = {id for _, id, _ in connections if id not in older}
        return [id for _, id, _ in connections]


def _has_no_host(instance: Instance) -> bool:
    pids = {client.pid for client in instance.clients()}
    stats = (system.stat(pid) for pid in pids if pid is not None)
    return bool(pids) and None not in pids and all(stat is None or stat.zombie for stat in stats)


class MemoryBudget:
    """One budget for all servers: over it, the least recently used sleep. Nothing is refused."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def check(self, budget: int | None, instances: Iterable[Instance]) -> None:
        awake = list(filter(_is_awake, instances)) if budget is not None else []
        total = sum(instance.footprint or 0 for instance in awake)
        if budget is None or total <= budget:
            self._problems.clear(ProblemKind.MEMORY_BUDGET)
            return
        over = f"{format_bytes(total)} in all, over memory_budget ({format_bytes(budget)})"
        excess, snapshot, has_choice = total - budget, Snapshot(), False
        for instance in sorted(filter(_is_ready, awake), key=lambda each: each.last_active):
            if excess <= 0 or not instance.footprint:
                continue
            facts = replace(instance.sleep_facts(), over_budget=over)
            # One that lacks only a quiet moment keeps its turn, or a newer one would go first.
            if _try_sleep(instance, facts, snapshot) or _verdict(instance, facts.later()).sleeps:
                excess, has_choice = excess - instance.footprint, True
        text = f"servers hold {over}, and none of them may sleep"
        self._problems.set(ProblemKind.MEMORY_BUDGET, None if has_choice else text)
