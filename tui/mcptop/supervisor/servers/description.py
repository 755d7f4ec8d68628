"""A generation as `status` and the history tell of it."""

import time
from typing import Protocol

from mcptop.control import status
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.records import DRAINING, GenerationRecord, InstanceRecord
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.generation import Generation
from mcptop.supervisor.monitor.generation_monitor import Observer
from mcptop.supervisor.monitor.liveness import Liveness
from mcptop.supervisor.monitor.vitals import Vitals


class Subject(Protocol):
    """An instance."""

    record: InstanceRecord
    started: float
    observer: Observer
    liveness: Liveness
    vitals: Vitals | None

    @property
    def policy(self) -> Policy: ...


def describe(
    instance: Subject,
    clock: Clock,
    record: GenerationRecord,
    generation: Generation | None,
    stragglers: int | None,
) -> status.Generation:
    """`stragglers` is None while it is alive."""
    alive = stragglers is None
    sinces = (instance.observer.silence.since, instance.liveness.silent_since) if alive else ()
    silences = [since for since in sinces if since is not None]
    code = generation.exit_code if generation else None
    return status.Generation(
        number=record.number,
        instance=instance.record.id,
        state=record.state,
        pid=generation.keeper.pid if generation else None,
        started=instance.started,
        ready=generation.ready_at if generation else None,
        ended=None if alive else time.time(),
        cause=record.cause,
        exit_code=code if code is not None and code >= 0 else None,
        signal=-code if code is not None and code < 0 else None,
        reason=record.reason,
        stragglers=stragglers or 0,
        protocol=generation.protocol if generation else None,
        unresponsive=bool(silences),
        silent_since=_on_the_wall(clock, min(silences, default=None)),
        drains_until=_on_the_wall(clock, _drain_deadline(record, instance.policy)),
        peak=instance.observer.peak,
        last=None if alive else instance.observer.last,
        processes=instance.vitals.processes + instance.vitals.zombies if instance.vitals else (),
    )


def describe_stuck(pids: list[int]) -> str:
    subject = f"pid {', '.join(map(str, pids[:8]))}" if pids else "a process"
    return f"{subject} outlasts KILL, and nothing replaces it"


def _drain_deadline(record: GenerationRecord, policy: Policy) -> float | None:
    limit = policy.drain_timeout
    return record.since + limit if record.state is DRAINING and limit is not None else None


def _on_the_wall(clock: Clock, moment: float | None) -> float | None:
    return None if moment is None else round(moment + clock.wall_offset(), 1)
