"""Derives from a status what both the app and `mcptop status` show: sleep and crashes."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from mcptop.control.status import BreakerState, Cause, Instance, Server, ServerState
from mcptop.units import count, first_few, format_duration, format_folder

ASLEEP, ON_TRIAL = "asleep", "on trial"
MAX_FOLDERS = 2


class Sleep(Struct, frozen=True):
    """Counts the instances that are awake and asleep, and the bytes that are saved.

    An instance that is neither, such as a pinned one, is in no count.
    """

    awake: int
    asleep: int
    saved: int

    @classmethod
    def of(cls, servers: Iterable[Server]) -> "Sleep":
        instances = [instance for server in servers for instance in server.instances]
        return cls(
            sum(map(is_awake, instances)),
            sum(instance.state == ServerState.SLEEPING for instance in instances),
            sum(instance.saved or 0 for instance in instances),
        )

    @property
    def tally(self) -> str:
        return f"{self.awake:,} awake, {self.asleep:,} {ASLEEP}"


def head_count(servers: Sequence[Server]) -> list[str]:
    """Returns phrases such as `12 servers` and `22 connections asleep`."""
    instances = (instance for server in servers for instance in server.instances)
    asleep = sum(len(each.clients) for each in instances if each.state == ServerState.SLEEPING)
    sleepers = [f"{count(asleep, 'connection')} {ASLEEP}"] if asleep else []
    return [count(len(servers), "server"), *sleepers]


def countdown(servers: Iterable[Server]) -> str | None:
    """Returns a phrase such as `next sleep in 40 s`, or None if no instance waits to sleep."""
    waits = [each.sleeps_in for server in servers for each in server.instances if each.sleeps_in]
    return f"next sleep in {format_duration(min(waits))}" if waits else None


def is_awake(instance: Instance) -> bool:
    return instance.state in (ServerState.STARTING, ServerState.RUNNING)


def is_asleep(server: Server) -> bool:
    """True if the server has clients, and no process until one of them calls."""
    states = {instance.state for instance in server.instances} - {ServerState.IDLE}
    is_quiet = server.state in (ServerState.IDLE, ServerState.SLEEPING)
    return is_quiet and states == {ServerState.SLEEPING}


def has_failed_to_start(server: Server) -> bool:
    """True if the server is idle only because its latest generation died before it was ready."""
    if server.state != ServerState.IDLE or not server.generations or not server.breaker.crashes:
        return False
    latest = server.generations[-1]
    return latest.cause == Cause.CRASHED and latest.ready is None


def could_not_launch(server: Server) -> bool:
    """True if the server's latest crash was a start that ran no process, and so left no stderr."""
    crashed = [each for each in server.generations if each.cause == Cause.CRASHED]
    return any(each.pid is None and each.ready is None for each in crashed[-1:])


def state_word(server: Server) -> str:
    """Returns the word by which both the app and the commands name the server's state."""
    if server.breaker.state == BreakerState.HALF_OPEN and server.live:
        return ON_TRIAL
    if has_failed_to_start(server):
        return "failed"
    return ASLEEP if is_asleep(server) else server.state.value


def tripped_in(server: Server) -> str:
    """Returns words such as ` in ~/shop`, or "" unless the server also has clients elsewhere."""
    folders = server.breaker.folders
    if not folders or all(instance.cwd in folders for instance in server.instances):
        return ""
    return f" in {first_few([format_folder(folder) for folder in folders], MAX_FOLDERS)}"
