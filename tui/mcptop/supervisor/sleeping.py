"""Applies the sleep rules to one server's private instances, and flags it if it stays too big."""

from typing import TYPE_CHECKING

from mcptop.lifecycle.records import READY, STOPPING
from mcptop.lifecycle.sleep import Candidate, choose_sleepers, superseded
from mcptop.lifecycle.states import Cause

if TYPE_CHECKING:
    from mcptop.supervisor.server import Server


def put_to_sleep(server: "Server") -> None:
    now, policy, instances = server.services.clock.now(), server.lifecycle.policy, server.instances
    connections = sorted(
        (client.opened, id, (client.host, client.pid))
        for id, instance in instances.items()
        if (client := instance.client) is not None
    )
    older = superseded([(id, host) for _, id, host in connections])
    alive, candidates = 0, []
    for _, id, _ in connections:
        instance = instances[id]
        instance.superseded_at = (instance.superseded_at or now) if id in older else None
        generation, session = instance.record.generation, instance.session
        if generation is None or not generation.can_become(STOPPING):
            continue
        alive += 1
        if generation.state is READY:
            candidates.append(
                Candidate(
                    instance=id,
                    superseded_at=instance.superseded_at,
                    used=session.script.used or session.subscribed,
                    last_active=session.last_active,
                    anchored=session.anchored,
                )
            )
    sleepers = choose_sleepers(
        candidates, alive, policy, now, lambda id: instances[id].has_started_processes()
    )
    for id, reason in sleepers.items():
        server.lifecycle.end(instances[id].record, now, Cause.SLEPT, reason)
    if sleepers:
        server.advance()
    _flag(server, sum(c.instance not in sleepers and not c.is_abandoned for c in candidates))


def _flag(server: "Server", in_use: int) -> None:
    cap = server.lifecycle.policy.max_instances
    if cap is None or in_use <= cap:
        server.over_cap = None
        return
    is_news = server.over_cap is None
    server.over_cap = f"{in_use} instances are in use, over max_instances ({cap})"
    if is_news:
        server.services.journal.alert(server.over_cap, server.name)
