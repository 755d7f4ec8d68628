"""Holds the limits for one server. Durations are seconds, sizes are bytes, and None is "off".

A key whose default behaves unlike any value that a user can write has the value "auto" for it. Two
policies that compare equal behave alike, since a reload applies only a policy that differs.
"""

from typing import Literal

from msgspec import Struct

Auto = Literal["auto"]

DEFAULT_START_TIMEOUT = 120.0
DEFAULT_SUPERSEDED_TIMEOUT = 1800.0


class Policy(Struct, frozen=True, kw_only=True):
    max_crashes: int = 5
    crash_window: float | None = 300.0
    stable_after: float | None = 60.0
    cooldown: float | None = 30.0
    start_timeout: float | Auto | None = "auto"
    """With "auto" the limit is two minutes, and only a warning while a host still waits."""
    stop_timeout: float = 4.0
    drain_timeout: float | None = 30.0
    enabled: bool = True
    spare: tuple[str, ...] = ()
    share: bool = True
    unused_timeout: float | None = 60.0
    superseded_timeout: float | Auto | None = "auto"
    """With "auto" the limit is half an hour, and holds only above `max_instances`."""
    idle_timeout: float | None = None
    hang_timeout: float | None = None
    slow_call: float | None = 60.0
    max_instances: int | None = 8
    max_processes: int | Auto | None = "auto"
    """With "auto" a wide job is only a warning, and a runaway is ended."""
    max_memory: int | None = None
    max_fds: int | None = None
    max_message: int | None = 64 * 2**20
    lazy: bool | None = None
    """None stands for "auto"."""
    stateless: bool = False
    catalog_age: float | None = 86400.0
    pool: Literal["project", "machine"] | None = None
    watch: tuple[str, ...] = ()

    @property
    def start_limit(self) -> float | None:
        """A start may be silent for so many seconds. None means that there is no limit."""
        return DEFAULT_START_TIMEOUT if self.start_timeout == "auto" else self.start_timeout

    @property
    def superseded_limit(self) -> float | None:
        """A used connection counts as abandoned after so many seconds. None means never."""
        timeout = self.superseded_timeout
        return DEFAULT_SUPERSEDED_TIMEOUT if timeout == "auto" else timeout
