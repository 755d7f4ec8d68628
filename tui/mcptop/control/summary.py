"""Derives from a status what both the app and `mcptop status` show: sleep, and an old release."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

import mcptop
from mcptop.control.status import BreakerState, Cause, Instance, Server, ServerState, Supervisor
from mcptop.units import count, first_few, format_duration, format_folder

ASLEEP, ON_TRIAL = "asleep", "on trial"
MAX_FOLDERS = 2

_STAGES = {"dev": 0, "a": 1, "b": 2, "rc": 3, "": 4, "post": 5}
_VERSION = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})\.?(dev|a|b|rc|post|)(\d{0,9})")
"""Captures a version's three numbers, and the kind and number of a suffix such as `.dev0`."""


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


def older_notice(supervisor: Supervisor) -> tuple[str, str] | None:
    """Returns a phrase and advice if the supervisor is an earlier release than this program."""
    release = supervisor.release or ""
    theirs, ours = _order(release), _order(mcptop.__version__)
    if not theirs or not ours or theirs >= ours:
        return None
    what = f"older ({release}) than this mcptop ({mcptop.__version__})"
    if not supervisor.on_demand:
        return what, "Restart `mcptop serve` to replace it: connections stay, servers restart."
    return what, (
        f"`kill {supervisor.pid}` replaces it now: connections stay, servers restart. "
        "Or it goes when its last client leaves."
    )


def _order(version: str) -> tuple[int, ...] | None:
    """Returns a key that sorts versions such as `0.2.0rc1`, or None for text that is no version."""
    if not (found := _VERSION.match(version)):
        return None
    return (*map(int, found.group(1, 2, 3)), _STAGES[found[4]], int(found[5] or 0))
