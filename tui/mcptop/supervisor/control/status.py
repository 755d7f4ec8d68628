"""Describes the supervisor and its servers for `status` and the app."""

import os
import time
from collections.abc import Iterable

from msgspec.structs import replace

from mcptop import __version__
from mcptop.control import status
from mcptop.lifecycle.breaker import Breaker
from mcptop.lifecycle.problems import Problem
from mcptop.lifecycle.sleep import sleeps_if_stateless
from mcptop.lifecycle.states import BreakerState, ServerState
from mcptop.process.system import backend
from mcptop.supervisor.control.clients import describe_client
from mcptop.supervisor.control.sleep import offers
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.servers.sleep import memory_saved
from mcptop.supervisor.state.store import Table
from mcptop.supervisor.supervisor import Supervisor
from mcptop.units import count

MAX_WARNINGS = 5
# A server is shown in the first of these states that any of its instances is in. Of its breakers,
# the one that is latest in BREAKER_ORDER is shown.
STATE_ORDER = (ServerState.BACKOFF, ServerState.RUNNING, ServerState.STARTING)
BREAKER_ORDER = (BreakerState.CLOSED, BreakerState.HALF_OPEN, BreakerState.OPEN)


async def describe(supervisor: Supervisor, max_age: float) -> status.Status:
    """Returns the status, with measurements that are at most `max_age` seconds old."""
    await supervisor.sampler.refresh(max_age)
    supervisor.recorder.collect()
    supervisor.registry.prune()
    servers = await paced(map(describe_server, list(supervisor.registry.servers.values())))
    own = supervisor.sampler.own
    return status.Status(
        time=time.time(),
        supervisor=status.Supervisor(
            pid=os.getpid(),
            release=__version__,
            fds=own.fds if own else status.Fds(),
            started=supervisor.started,
            memory=own.memory if own else None,
            footprint=supervisor.sampler.footprint,
            cpu=own.cpu if own else None,
            config=supervisor.file.path,
            on_demand=supervisor.on_demand,
            backend=backend.name(),
            http=supervisor.http,
            memory_budget=supervisor.registry.config.settings.memory_budget,
            warnings=tuple(problem.text for problem in supervisor.problems),
            problems=describe_problems(supervisor.problems),
            has_past=bool(supervisor.store.count(Table.SERVERS)) or _has_adopted(supervisor),
        ),
        servers=servers,
    )


def _has_adopted(supervisor: Supervisor) -> bool:
    """True if `adopt` has ever changed a file, which leaves a backup in the state folder."""
    return os.path.isdir(os.path.join(os.path.dirname(supervisor.store.path), "backups"))


def describe_server(server: Server) -> status.Server:
    instances = tuple(
        _describe_instance(server, instance) for instance in server.instances.values()
    )
    alive = filter(None, (instance.describe_generation() for instance in server.instances.values()))
    breaker = _describe_breaker(server)
    in_flight = sum(instance.calls_in_flight for instance in instances)
    problems = describe_problems(server.current_problems())
    kinds = {problem.kind for problem in problems}
    return status.Server(
        name=server.name,
        state=_state(server, breaker, instances),
        breaker=breaker,
        instances=instances,
        generations=tuple(sorted((*server.saved.ended, *alive), key=lambda g: g.number)),
        wrapped=server.configured is None,
        command=server.command,
        traffic=server.monitor.calls.traffic(server.services.clock.now(), in_flight),
        warnings=_warnings(problems),
        problems=problems,
        in_use=server.services.keepers.in_use.describe(server.name),
        troubles=tuple(kind for kind in status.TROUBLES if kind in kinds),
        last_log=server.saved.stderr.last_seq,
    )


def _state(
    server: Server, breaker: status.Breaker, instances: tuple[status.Instance, ...]
) -> ServerState:
    if server.lifecycle.pinned:
        return ServerState.PINNED
    if not server.lifecycle.policy.enabled:
        return ServerState.DISABLED
    if breaker.state is BreakerState.OPEN:
        return ServerState.TRIPPED
    states = {instance.state for instance in instances}
    return next((state for state in STATE_ORDER if state in states), ServerState.IDLE)


def _describe_breaker(server: Server) -> status.Breaker:
    """Describes the worst of the server's breakers. A wrapped server has one for each folder."""
    policy, clock = server.lifecycle.policy, server.services.clock
    now = clock.now()
    breakers = server.lifecycle.breakers
    scope, worst = max(
        breakers.items(),
        key=lambda item: (BREAKER_ORDER.index(item[1].state), item[1].crashes(policy, now)),
        default=("", Breaker()),
    )
    tripped = (folder for folder, each in breakers.items() if each.state is not BreakerState.CLOSED)
    retry_at = worst.retry_at(policy, worst.fingerprint)
    return status.Breaker(
        state=worst.state,
        crashes=worst.crashes(policy, now),
        max_crashes=policy.max_crashes,
        reason=worst.reason,
        span=worst.span(policy, now),
        retry_at=None if retry_at is None else round(retry_at + clock.wall_offset(), 1),
        folders=tuple(filter(None, tripped)),
        advice=worst.holder.advice(server.name, policy, scope) if worst.holder else None,
    )


def _describe_instance(server: Server, instance: Instance) -> status.Instance:
    facts = server.sleep.facts_if_ready(instance)
    freed_by_sleep, freed_by_stateless = offers(instance, facts)
    verdict = server.sleep.why_awake(instance, facts)
    return status.Instance(
        id=instance.record.id,
        shared=instance.is_shared,
        state=server.lifecycle.state_of(instance.record),
        clients=tuple(
            describe_client(client, superseded=server.sleep.is_superseded(instance))
            for client in instance.clients()
        ),
        calls_in_flight=len(instance.session.in_flight()),
        cwd=instance.record.scope or None,
        awake_because=verdict.reason if verdict else None,
        sleeps_in=verdict.sleeps_in if verdict else None,
        stays_for_work=verdict is not None and verdict.is_sign,
        stays_for_state=facts is not None and sleeps_if_stateless(facts, instance.policy),
        pooled=instance.is_pooled,
        saved=memory_saved(instance),
        freed_by_sleep=freed_by_sleep,
        freed_by_stateless=freed_by_stateless,
    )


def describe_problems(problems: Iterable[Problem]) -> tuple[status.Problem, ...]:
    """Returns the problems as a status lists them, each text once for each generation."""
    described = (
        status.Problem(kind=each.kind, text=each.text, generation=each.generation, tool=each.tool)
        for each in problems
    )
    return tuple(dict.fromkeys(described))


def _warnings(problems: Iterable[status.Problem]) -> tuple[str, ...]:
    """Returns the first few texts. Several instances of one server often have the same."""
    warnings = list(dict.fromkeys(problem.text for problem in problems))
    more = len(warnings) - MAX_WARNINGS
    if more > 0:
        warnings[MAX_WARNINGS:] = [f"and {count(more, 'more warning')}"]
    return tuple(warnings)


async def describe_with_jobs(supervisor: Supervisor, max_age: float) -> status.Status:
    """Returns the status with the processes that tools have left running.

    A server that has such a process is listed, even if nothing else uses it.
    """
    jobs = supervisor.keepers.left_running
    await jobs.refresh(max_age)
    described = await describe(supervisor, max_age)
    servers = {server.name: server for server in described.servers}
    for name in sorted(jobs.servers()):
        server = servers.get(name) or describe_server(supervisor.registry.get(name))
        texts = list(filter(None, [jobs.warning(name)]))
        many = (status.Problem(kind=status.ProblemKind.LEFT_RUNNING, text=text) for text in texts)
        servers[name] = replace(
            server,
            left_running=tuple(job.shown for job in jobs.of(name)),
            warnings=(*server.warnings, *texts),
            problems=(*server.problems, *many),
        )
    return replace(described, servers=tuple(servers.values()))
