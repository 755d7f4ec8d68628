"""Defines what the supervisor tells the app about one process, its fds and its server.

All text has had its control characters removed and its secrets masked.
"""

from msgspec import Struct


class ProcessDetails(Struct, frozen=True, kw_only=True):
    pid: int
    identity: str
    """This names the process for good, whereas its pid can be reused."""
    ppid: int
    command: str
    """This is the whole command line, quoted as for a shell."""
    state: str
    """This is one of `running`, `sleeping`, `stopped` and `zombie`."""
    started: float
    cwd: str | None = None
    threads: int | None = None
    variables: tuple[str, ...] | None = None
    """These are the names of the environment variables, given only for a supervised process."""


class Origin(Struct, frozen=True, kw_only=True):
    """Says where a supervised server is defined and where its code is."""

    defined_in: str
    """This is a place such as `/home/me/config.toml:12`."""
    cwd: str | None = None
    watch: tuple[str, ...] = ()
    code: str | None = None
    """This is a glob for the files that seem to be the server's source."""


class FdGroup(Struct, frozen=True, array_like=True):
    """Holds the fds of one process that lead to the same thing."""

    kind: str
    """This is a key of `Fds.by_type`."""
    name: str
    """This is a path, a peer's address, or who holds a pipe's other end."""
    fds: tuple[int, ...]
    target: str | None = None
    """This is `name` without what can change, such as a state. A supervisor of 0.2.0 sends none."""


class ProcessFds(Struct, frozen=True, kw_only=True):
    pid: int
    identity: str
    groups: tuple[FdGroup, ...]
    """The group with the most fds comes first."""
