"""Answers the app's requests about single processes, and signals one for the user."""

import asyncio
import os
import signal

from mcptop.control import messages
from mcptop.control.details import ProcessFds
from mcptop.control.messages import Done, Refusal, Refused, Reply
from mcptop.lifecycle.states import EventKind
from mcptop.measure.backend import current_system
from mcptop.measure.details import details_of
from mcptop.measure.fd_names import name_fds
from mcptop.measure.system import ProcessEntry, System
from mcptop.process.system.identity import is_alive, pid_of
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask, masked, plain_text
from mcptop.supervisor.control.origins import origin_of
from mcptop.supervisor.monitor.vitals import read_ahead
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.supervisor import Supervisor

MAX_PROCESSES = 64

Question = messages.GetFds | messages.GetProcess | messages.GetInfo
Members = dict[str, Instance | None]
"""Maps the identity of each of a server's processes to its instance.

A daemon that outlives its generation because it is in use has no instance.
"""


async def answer(supervisor: Supervisor, request: Question) -> Reply:
    """Answers a request about processes. Raises UnknownServer."""
    server = None if request.server is None else supervisor.registry.find(request.server)
    try:
        return await _answer(supervisor, server, request)
    except OSError as error:
        return Refused(code=Refusal.FAILED, message=f"cannot look at it: {error.strerror}")


async def _answer(supervisor: Supervisor, server: Server | None, request: Question) -> Reply:
    """Answers a question about processes: their fds, or one process's details.

    If a server is named, only that server's own processes are described, and only then are a
    process's variables included.
    """
    system, mask = current_system(), server.monitor.mask if server else masked
    pids = request.pids if isinstance(request, messages.GetFds) else (request.pid or 0,)
    members = None
    if server is not None:
        snapshot = Snapshot()
        trees = [
            each.monitor.vitals.processes
            for each in server.driver.active_instances()
            if each.monitor
        ]
        await read_ahead(snapshot, sum(map(len, trees)))
        members = _members(server, snapshot)
    entries = await asyncio.to_thread(_entries, system, pids[:MAX_PROCESSES], members)
    if isinstance(request, messages.GetFds):
        processes = await asyncio.to_thread(_fds, system, entries, members or {}, mask)
        return messages.NamedFds(processes=processes)
    details = instance = None
    for entry in entries:
        instance = members[entry.identity] if members else None
        details = await asyncio.to_thread(
            details_of, system, entry, mask, with_variables=server is not None
        )
    if isinstance(request, messages.GetInfo):
        origin = await origin_of(supervisor, server, instance) if server else None
        return messages.Info(origin=origin, process=details)
    if details is not None:
        return messages.Details(process=details)
    whose = f"{server.name}'s" if server else "yours"
    return Refused(code=Refusal.UNKNOWN, message=f"pid {request.pid} has ended, or is not {whose}")


def signal_one(supervisor: Supervisor, command: messages.Signal) -> Done | Refused:
    """Signals one process, provided that it is still alive and in one of the server's trees."""
    server = supervisor.registry.find(command.server)
    if command.signal not in messages.SIGNALS:
        known = ", ".join(messages.SIGNALS)
        message = f'"{plain_text(command.signal)[:20]}" is none of the signals {known}'
        return Refused(code=Refusal.MALFORMED, message=message)
    members = _members(server)
    if command.identity not in members or not is_alive(command.identity):
        message = f"{server.name}: that process has ended, or is not in its tree. Nothing was sent."
        return Refused(code=Refusal.UNKNOWN, message=message)
    pid, instance = pid_of(command.identity), members[command.identity]
    if not send_signal(command.identity, signal.Signals[f"SIG{command.signal}"]):
        message = f"{server.name}: pid {pid} has ended, or may not be signalled"
        return Refused(code=Refusal.FAILED, message=message)
    sent = f"sent {command.signal} to pid {pid}"
    number = instance.latest.number if instance and instance.latest else None
    supervisor.journal.record(EventKind.WARNING, f"the user {sent}", server.name, number)
    return Done(message=f"{server.name}: {sent}")


def _members(server: Server, snapshot: Snapshot | None = None) -> Members:
    members: Members = {}
    for daemon in server.services.keepers.in_use.of(server.name):
        members |= dict.fromkeys(daemon.entry.seen)
    for instance in server.driver.active_instances():
        members |= dict.fromkeys(
            instance.generation.keeper.members(snapshot) if instance.generation else (), instance
        )
    return members


def _entries(system: System, pids: tuple[int, ...], members: Members | None) -> list[ProcessEntry]:
    """Returns the user's own live processes among `pids`, and with `members` only those in it."""
    entries = (system.entry(pid) for pid in pids if 0 < pid < 2**31 and system.is_own(pid))
    return [e for e in entries if e and (members is None or e.identity in members)]


def _fds(
    system: System, entries: list[ProcessEntry], members: Members, mask: Mask
) -> tuple[ProcessFds, ...]:
    """Says what each fd of the processes leads to.

    The other end of a pipe or socket is looked for in the same trees, or else in the processes'
    parents, and in the supervisor.
    """
    instances = [members.get(entry.identity) for entry in entries]
    near = {pid_of(member) for member, instance in members.items() if instance in instances}
    near |= {entry.ppid for entry in entries if not members}
    others = {e.pid: f"{e.name}[{e.pid}]" for e in map(system.entry, near) if e}
    return name_fds(system, entries, {**others, os.getpid(): "mcptop"}, mask)
