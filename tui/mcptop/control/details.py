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
    """The whole command line, quoted as for a shell."""
    state: str
    """One of `running`, `sleeping`, `stopped` and `zombie`."""
    started: float
    cwd: str | None = None
    threads: int | None = None
    variables: tuple[str, ...] | None = None
    """The names of the environment variables, given only for a supervised process."""


class Origin(Struct, frozen=True, kw_only=True):
    """Says where a supervised server is defined and where its code is."""

    defined_in: str
    """A place such as `/home/me/config.toml:12`."""
    cwd: str | None = None
    watch: tuple[str, ...] = ()
    code: str | None = None
    """A glob for the files that seem to be the server's source."""


class FdGroup(Struct, frozen=True, array_like=True):
    """The fds of one process that lead to the same thing."""

    kind: str
    """A key of `Fds.by_type`."""
    name: str
    """A path, a peer's address, or who holds a pipe's other end."""
    fds: tuple[int, ...]


class ProcessFds(Struct, frozen=True, kw_only=True):
    pid: int
    identity: str
    groups: tuple[FdGroup, ...]
    """The group with the most fds comes first."""
