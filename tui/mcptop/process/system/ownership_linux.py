"""Reads a process's parent and users from /proc, also for a process of another user.

These functions are not in `procfs`, because a keeper of 0.2.0 may hold that release's `procfs` when
it loads this release's `signals`.
"""

import os

STATUS_HEAD = 4096
"""Both lines are within this many bytes of the file's start."""


def _status_numbers(pid: int, name: bytes) -> list[int]:
    try:
        with open(os.open(f"/proc/{pid}/status", os.O_RDONLY), "rb", buffering=0) as file:
            rest = file.read(STATUS_HEAD).partition(b"\n" + name + b":")[2]
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    return [int(word) for word in rest.partition(b"\n")[0].split()]


def parent(pid: int) -> int | None:
    return next(iter(_status_numbers(pid, b"PPid")), None)


def users(pid: int) -> list[int]:
    """Returns the real and the effective uid of the process."""
    return _status_numbers(pid, b"Uid")[:2]
