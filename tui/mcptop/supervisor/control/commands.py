"""Performs the control socket's commands. Each is answered only once it has taken effect."""

import shlex
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from mcptop.config.model import ConfigError
from mcptop.control import messages
from mcptop.control.messages import Done, Refusal, Refused
from mcptop.control.verbs import VERBS
from mcptop.lifecycle.records import READY, STARTING, STUCK, GenerationRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import Cause
from mcptop.supervisor.control.calls import cancel_call
from mcptop.supervisor.control.sleep import put_to_sleep
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.supervisor import Ending, Supervisor
from mcptop.units import count

OUTLASTS_KILL = "a process that was left running outlasts KILL"
CommandReply = Done | Refused
Latest = dict[Instance, GenerationRecord | None]
"""This maps each instance to the newest generation that it had before a command."""


async def perform(supervisor: Supervisor, command: messages.Command) -> CommandReply:
    """Performs a command and returns its reply. Raises UnknownServer."""
    if isinstance(command, messages.Shutdown):
        return await _shutdown(supervisor, command)
    if supervisor.ending is not None:
        return Refused(code=Refusal.FAILED, message="the supervisor is shutting down")
    match command:
        case messages.Kill():
            return await _kill(supervisor, command)
        case messages.EndLeftRunning():
            return await _end_left_running(supervisor, command)
        case messages.Restart():
            return await _restart(supervisor, command)
        case messages.Sleep():
            return await put_to_sleep(supervisor, command)
        case messages.Signal():
            from mcptop.supervisor.control import processes

            return processes.signal_one(supervisor, command)
        case messages.SetWatch():
            from mcptop.supervisor.control import origins

            return await origins.set_watch(supervisor, command)
        case messages.SetStateless():
            from mcptop.supervisor.control import origins

            return await origins.set_stateless(supervisor, command)
        case messages.Cancel():
            return cancel_call(supervisor.registry.find(command.server), command.call)
        case messages.Reload():
            return await _reload(supervisor)
        case messages.ServerCommand():
            return await _pass_to_lifecycle(supervisor, command)
    raise NotImplementedError(command.op)


class _Settling:
    """Waits until the generations that a command ends have gone, and new ones are ready or
    failed.
    """

    def __init__(self, supervisor: Supervisor, before: Latest) -> None:
        self._supervisor = supervisor
        self._before = before

    def _new(self, instance: Instance) -> GenerationRecord | None:
        """Returns the instance's generation that started after the command, if there is one."""
        return None if instance.latest is self._before[instance] else instance.latest

    def _has_settled(self, instance: Instance) -> bool:
        """True if the command has no further effect on the instance to wait for."""
        record = instance.record
        if (generation := record.generation) is not None:
            if generation.state is STARTING:
                return generation is self._before[instance]
            return generation.state in (READY, STUCK)
        if self._new(instance) or not record.wanted:
            return True
        server = self._supervisor.registry.servers[instance.server.name]
        is_blocked = server.lifecycle.barrier(record, instance.now()) is not None
        return is_blocked or any(server.driver.blockers.values())

    async def wait(self) -> tuple[list[str], bool]:
        """Waits, and returns a note on each outcome and whether all of them were good."""
        notes, all_well = [], True
        for instance in self._before:
            instance.server.advance()
        for instance in self._before:
            await self._supervisor.journal.until(partial(self._has_settled, instance))
            latest = instance.latest
            if latest is not None and latest.state is STUCK:
                notes.append(f"#{latest.number} is stuck: a process outlasts KILL")
                all_well = False
            elif new := self._new(instance):
                outcome = "is ready" if new.state is READY else f"failed: {new.reason}"
                notes.append(f"#{new.number} {outcome}")
                all_well &= new.state is READY
        self._supervisor.store.flush()
        return notes, all_well

    @property
    def is_stuck(self) -> bool:
        return any(i.latest is not None and i.latest.state is STUCK for i in self._before)


def _latest(instances: Iterable[Instance]) -> Latest:
    return {instance: instance.latest for instance in instances}


def _outcome(server: Server, done: str, notes: list[str], *, failed: bool) -> CommandReply:
    """Returns the reply to a command, with the first few notes."""
    more = ["…"] if len(notes) > 4 else []
    message = f"{server.name}: {'; '.join([done, *notes[:4], *more])}"
    return Refused(code=Refusal.FAILED, message=message) if failed else Done(message=message)


async def _pass_to_lifecycle(
    supervisor: Supervisor, command: messages.ServerCommand
) -> CommandReply:
    """Calls the method of the server's lifecycle that is named as the command's `op`."""
    event, done = getattr(ServerLifecycle, command.op), VERBS[command.op].done
    server = supervisor.registry.find(command.server)
    settling = _Settling(supervisor, _latest(server.instances.values()))
    if event is ServerLifecycle.pin:
        server.services.keepers.end_in_use(server.name, None, done)
    event(server.lifecycle)
    server.driver.advance()
    return await _reply_once_ended(server, done, settling)


async def _reply_once_ended(server: Server, done: str, settling: _Settling) -> CommandReply:
    """Waits for the server to settle and for its doomed daemons to end, and returns the reply."""
    notes, all_well = await settling.wait()
    if not (all_gone := await server.services.keepers.in_use.until_ended(server.name)):
        notes.append("a process that was in use outlasts KILL")
    reply = _outcome(server, done, notes, failed=settling.is_stuck or not all_gone)
    return replace(reply, start_failed=not all_well) if isinstance(reply, Done) else reply


async def _kill(supervisor: Supervisor, command: messages.Kill) -> CommandReply:
    """Ends the chosen generations.

    With `force`, it also ends their daemons that are in use, and what their tools left running.
    """
    left_running = supervisor.keepers.left_running
    if command.force:
        await supervisor.list_left_running()
    server = supervisor.registry.find(command.server)
    jobs = left_running.of(server.name, command.generation) if command.force else []
    alive = {g.number: i for i in server.instances.values() if (g := i.record.generation)}
    in_use = (
        server.services.keepers.in_use.of(server.name, command.generation) if command.force else []
    )
    if command.force:
        server.services.keepers.leave_nothing(server.name, command.generation)
        server.services.keepers.end_in_use(
            server.name, command.generation, "killed by the user", force=True
        )
    if command.generation is not None:
        if command.generation not in alive and not in_use and not jobs:
            ended = 0 < command.generation <= server.lifecycle.last_number
            what = "has ended already" if ended else "does not exist"
            listed = ", ".join(f"#{number}" for number in alive) or "none"
            message = f"{server.name} #{command.generation} {what}. Alive: {listed}."
            return Refused(code=Refusal.UNKNOWN, message=message)
        alive = {n: instance for n, instance in alive.items() if n == command.generation}
    settling = _Settling(supervisor, _latest(alive.values()))
    for instance in alive.values():
        server.lifecycle.end(
            instance.record, Cause.KILLED, "killed by the user", force=command.force
        )
    pids = [*(daemon.pid for daemon in in_use), *(job.shown.pid for job in jobs)]
    killed = ", ".join([*(f"#{number}" for number in alive), *(f"pid {pid}" for pid in pids)])
    done = f"killed {killed}" if killed else "no generation is alive"
    all_gone = await left_running.end(jobs, 0)
    outcome = await _reply_once_ended(server, done, settling)
    # A teardown that was already under way may have left processes running despite the order.
    late = [job for n in alive if command.force for job in left_running.of(server.name, n)]
    if not await left_running.end(late, 0) or not all_gone:
        return _outcome(server, done, [OUTLASTS_KILL], failed=True)
    return outcome


async def _end_left_running(
    supervisor: Supervisor, command: messages.EndLeftRunning
) -> CommandReply:
    await supervisor.list_left_running()
    server, left_running = supervisor.registry.find(command.server), supervisor.keepers.left_running
    if not (jobs := [job for job in left_running.of(server.name) if job.shown.pid == command.pid]):
        message = f"{server.name}: pid {command.pid} has ended, or was not left running by it"
        return Refused(code=Refusal.UNKNOWN, message=message)
    all_gone = await left_running.end(jobs, server.lifecycle.policy.stop_timeout)
    notes = [] if all_gone else [OUTLASTS_KILL]
    return _outcome(server, f"killed pid {command.pid}", notes, failed=not all_gone)


async def _restart(supervisor: Supervisor, command: messages.Restart) -> CommandReply:
    """Replaces the server's generations, or refuses if a pin or the breaker would allow no new
    one.
    """
    server = supervisor.registry.find(command.server)
    lifecycle, now = server.lifecycle, server.services.clock.now()
    server.make_resident()
    server.services.catalog.forget_server(server.name)
    for instance in server.instances.values():
        instance.forget_npx_choice()
    instances = [i for i in server.instances.values() if i.record.generation or i.record.wanted]
    is_tried = command.trial and not lifecycle.pinned
    if is_tried:
        for scope in list(lifecycle.breakers):
            server.lifecycle.allow_retry(scope)
        instances += [
            i
            for i in server.instances.values()
            if server.sleep.has_crashed(i) and i not in instances
        ]
    barriers = [lifecycle.barrier(instance.record, now) for instance in instances]
    if instances and all(barriers) and (barrier := barriers[0]):
        why = barrier.for_command or barrier.message
        return Refused(code=Refusal.FAILED, message=f"{server.name} {why}")
    if not instances and server.is_notable and not is_tried:
        mend = f"mcptop {'unpin' if lifecycle.pinned else 'reset'} {shlex.quote(server.name)}"
        what = "is pinned off" if lifecycle.pinned else "is tripped"
        return Refused(code=Refusal.FAILED, message=f"{server.name} {what}. Run: {mend}")
    # A healthy generation is left running if the breaker would allow no successor.
    instances = [i for i, barrier in zip(instances, barriers, strict=True) if barrier is None]
    settling = _Settling(supervisor, _latest(instances))
    for instance in instances:
        instance.restart("restarted by the user", drain=command.drain)
    notes, all_well = await settling.wait()
    done = "restarted" if instances else "nothing is running; the next request starts it"
    if any(instance.is_wrapped for instance in server.instances.values()):
        # A client reads its entry once, and its shim holds that command for good.
        done += " with the same command (if you edit its entry, open a new client session)"
    return _outcome(server, done, notes, failed=not all_well)


async def _reload(supervisor: Supervisor) -> CommandReply:
    def settings_of(instance: Instance) -> object:
        record = instance.record
        return record.fingerprint, record.closed, record.resident, instance.policy.enabled

    before = {instance: settings_of(instance) for instance in supervisor.registry.instances()}
    latest = _latest(before)
    try:
        summary = supervisor.reload("on command")
    except ConfigError as error:
        return Refused(code=Refusal.CONFIG, message=str(error))
    # Only changed instances are waited for, since another may be in a long start or backoff.
    touched = (
        i for i in {*before, *supervisor.registry.instances()} if before.get(i) != settings_of(i)
    )
    await _Settling(supervisor, {instance: latest.get(instance) for instance in touched}).wait()
    return Done(message=f"reloaded: {summary}")


async def _shutdown(supervisor: Supervisor, command: messages.Shutdown) -> CommandReply:
    """Ends the supervisor, and replies once it has stopped, saying which processes remain."""
    if command.if_unused and (supervisor.users or not supervisor.on_demand):
        return Refused(code=Refusal.FAILED, message="the supervisor is still in use")
    if command.handover:
        supervisor.end(Ending.HANDOVER, "another supervisor takes over")
    elif command.if_unused:
        supervisor.end(Ending.RESTART, "its last user has gone")
    else:
        supervisor.end(Ending.FINAL, "the supervisor was shut down")
    await supervisor.stopped.wait()
    if stuck := sorted({i.server.name for i in supervisor.registry.instances()}):
        message = f"the supervisor has stopped, but a process of {', '.join(stuck)} outlasts KILL"
        return Refused(code=Refusal.FAILED, message=message)
    remarks = []
    if daemon := len(supervisor.keepers.in_use):
        remarks.append(f"{count(daemon, 'process')} in use will end when the last peer has gone")
    if jobs := len(supervisor.keepers.left_running):
        remarks.append(f"its servers' tools have left {count(jobs, 'process')} running")
    if remarks:
        return Done(message="; ".join(["the supervisor has stopped", *remarks]))
    return Done(message="the supervisor has stopped, and no process is left")
