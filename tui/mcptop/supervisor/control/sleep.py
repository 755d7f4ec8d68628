"""Performs `mcptop sleep`, and says beforehand what that command or `stateless` would free.

Both put a question to `lifecycle.sleep.decide`, which is the only place that decides on a sleep.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.messages import Done, Refusal, Refused
from mcptop.control.status import Process
from mcptop.gateway.session.session import SUBSCRIBED
from mcptop.lifecycle.records import ENDED, STUCK, GenerationRecord
from mcptop.lifecycle.sleep import Facts, Verdict, decide, would_sleep_if_stateless
from mcptop.lifecycle.states import Cause
from mcptop.process.system.backend import system
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.servers.sleep import ready_generation
from mcptop.supervisor.supervisor import Supervisor
from mcptop.units import count, first_few, format_bytes

MAX_NAMED = 8


def offers(instance: Instance, facts: Facts | None) -> tuple[int | None, int | None]:
    """Returns the most bytes that `sleep`, and that `stateless`, would free of the instance.

    A figure is None if that choice would leave the instance as it is.
    """
    if facts is None:
        return None, None
    size = instance.footprint or 0
    return (
        size if _verdict_if_asked(instance, facts).sleeps else None,
        size if would_sleep_if_stateless(facts, instance.policy) else None,
    )


async def put_to_sleep(supervisor: Supervisor, command: messages.Sleep) -> Done | Refused:
    """Ends the chosen generations that are idle, and replies once their processes have gone."""
    await supervisor.sampler.refresh(0)
    ended: list[GenerationRecord] = []
    processes: list[tuple[str, Process]] = []
    awake = []
    for server, instance, generation in _chosen(supervisor, command):
        verdict = _verdict_if_asked(instance, server.sleep.facts(instance))
        if not verdict.sleeps:
            awake.append(f"{server.name} #{generation.number} ({verdict.reason})")
            continue
        if described := instance.describe_generation():
            processes += [(server.name, process) for process in described.processes]
        ended.append(generation)
        server.lifecycle.end(instance.record, Cause.SLEPT, verdict.reason)
    await supervisor.journal.until(lambda: all(g.state in (ENDED, STUCK) for g in ended))
    supervisor.store.flush()

    message = _describe_freed(len(ended), processes) if ended else "no idle instance is awake"
    if awake:
        message += f"; still awake: {first_few(awake, MAX_NAMED)}"
    if any(generation.state is STUCK for generation in ended):
        return Refused(code=Refusal.FAILED, message=f"{message}; a process outlasts KILL")
    return Done(message=message)


def _chosen(
    supervisor: Supervisor, command: messages.Sleep
) -> Iterator[tuple[Server, Instance, GenerationRecord]]:
    """Yields the ready generations that the command names. Raises UnknownServer."""
    registry, only = supervisor.registry, command.generations
    servers = list(registry.servers.values())
    if command.server is not None:
        servers = [registry.find(command.server)]
    for server in servers:
        for instance in server.instances.values():
            generation = ready_generation(instance)
            if generation and (only is None or generation.number in only.get(server.name, ())):
                yield server, instance, generation


def _verdict_if_asked(instance: Instance, facts: Facts) -> Verdict:
    # A subscription is renewed at the next start. An open task, in contrast, is a call in flight.
    anchor = None if facts.anchor == SUBSCRIBED else facts.anchor
    return decide(replace(facts, asked=True, anchor=anchor), instance.policy)


def _describe_freed(instances: int, processes: list[tuple[str, Process]]) -> str:
    """Says what has ended. A process that a tool left running is alive, and so is not counted."""
    gone = [(name, process) for name, process in processes if not _is_alive(process.pid)]
    freed: Counter[str] = Counter()
    for name, process in gone:
        freed[name] += process.size or 0
    sizes = [f"{name} {format_bytes(size)}" for name, size in freed.most_common()]
    text = f"put {count(instances, 'instance')} to sleep, which ended {count(len(gone), 'process')}"
    if freed.total():
        text += f" and freed {format_bytes(freed.total())} ({first_few(sizes, MAX_NAMED)})"
    if left := len(processes) - len(gone):
        text += f"; {count(left, 'process')} left running, as `mcptop status` shows"
    return text


def _is_alive(pid: int) -> bool:
    stat = system.stat(pid)
    return stat is not None and not stat.zombie
