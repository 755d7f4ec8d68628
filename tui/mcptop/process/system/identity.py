"""Naming a process so that a reused pid is never mistaken for it.

An identity is only ever made from a process that was read. One that cannot be read has none.
"""

import os

from mcptop.process.system.backend import system
from mcptop.process.system.stat import Stat

_BOOT = system.boot()


def identity_of(stat: Stat) -> str:
    return f"{stat.pid}:{stat.start}:{_BOOT}"


def identify(pid: int) -> str | None:
    stat = system.stat(pid)
    return None if stat is None else identity_of(stat)


def pid_of(identity: str) -> int:
    return int(identity.partition(":")[0])


def start_of(identity: str) -> int:
    return int(identity.split(":")[1])


def is_alive(identity: str) -> bool:
    """A zombie is not."""
    stat = system.stat(pid_of(identity))
    return stat is not None and not stat.zombie and identity_of(stat) == identity


def living(identities: list[str]) -> list[Stat]:
    stats = ((identity, system.stat(pid_of(identity))) for identity in identities)
    return [s for identity, s in stats if s and not s.zombie and identity_of(s) == identity]


def identify_local(pid: int | None) -> str | None:
    """Like `identify`, for a pid that a system call gave and the process table did not.

    In a PID namespace that kept the outer /proc, the table has a stranger under that number.
    """
    return identify(pid) if pid and system.own_pid() == os.getpid() else None
