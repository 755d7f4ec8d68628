"""Names a process so that another process with the same pid is never mistaken for it.

An *identity* is the text `PID:START:BOOT`. It is only ever made from a process that was read, so a
process that cannot be read has no identity.
"""

import os

from mcptop.process.system.backend import system
from mcptop.process.system.stat import Stat

_BOOT = system.boot()


def identity_of(stat: Stat) -> str:
    return f"{stat.pid}:{stat.start}:{_BOOT}"


def identify(pid: int) -> str | None:
    """Returns the identity of the process that has this pid now, or None if it cannot be read."""
    stat = system.stat(pid)
    return None if stat is None else identity_of(stat)


def pid_of(identity: str) -> int:
    return int(identity.partition(":")[0])


def start_of(identity: str) -> int:
    return int(identity.split(":")[1])


def stat_of(identity: str) -> Stat | None:
    """Returns None once the process has been reaped. A zombie still holds its pid and session."""
    stat = system.stat(pid_of(identity))
    return stat if stat and identity_of(stat) == identity else None


def is_alive(identity: str) -> bool:
    """True if the process exists and is not a zombie."""
    stat = stat_of(identity)
    return stat is not None and not stat.zombie


def living(identities: list[str]) -> list[Stat]:
    """Reads the processes that are still alive, in the given order."""
    return [stat for stat in map(stat_of, identities) if stat and not stat.zombie]


def identify_local(pid: int | None) -> str | None:
    """Returns the identity for a pid that came from a system call, not from the process table.

    The result is None in a PID namespace that kept the outer /proc, because the table there has
    some other process under that number.
    """
    return identify(pid) if pid and system.own_pid() == os.getpid() else None
