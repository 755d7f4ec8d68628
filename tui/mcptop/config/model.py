"""Defines what a loaded config holds, whichever format it was read from."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from mcptop.lifecycle.definition import Definition
from mcptop.lifecycle.policy import Policy

DEFAULT_SCAN = 60.0


class ConfigError(Exception):
    """The file cannot be used. The message names the file, the line or key, and the fix."""


class ServerSpec(Struct, frozen=True, kw_only=True):
    """Describes one configured server. Its repr hides the definition, which can hold secrets."""

    name: str
    definition: Definition
    policy: Policy = Policy()
    origin: str = ""
    """This says where the server is defined, such as `config.toml:12`."""
    problem: str | None = None
    """This says why the server cannot start, such as an unset `${VAR}`. Other servers still run."""
    secrets: tuple[str, ...] = ()
    """These values in the definition are secrets, and must be masked in all output."""

    def __repr__(self) -> str:
        return f"ServerSpec({self.name!r}, ...)"


class Skipped(Struct, frozen=True):
    """Names an entry that mcptop leaves alone, and gives the reason."""

    name: str
    reason: str


class Settings(Struct, frozen=True, kw_only=True):
    """Holds the `[supervisor]` table. Durations are in seconds, and None means "off"."""

    max_starting: int = 8
    http: int | None = None
    on_alert: tuple[str, ...] | None = None
    memory_budget: int | None = None
    history: float | None = 30 * 86400.0
    scan: float | UnsetType | None = UNSET
    """This is UNSET unless the user has set it, because only then do findings raise alerts."""
    reap_orphans: float | None = None
    notify: bool = False

    @property
    def scan_interval(self) -> float | None:
        return DEFAULT_SCAN if self.scan is UNSET else self.scan


class Keys(Struct, frozen=True):
    """Holds a file's policy and supervisor keys as written. These are stored in state.db.

    Nothing here may be a secret, so servers' definitions and `on_alert` are left out.
    """

    defaults: dict[str, Any] = {}
    policies: dict[str, dict[str, Any]] = {}
    supervisor: dict[str, Any] = {}


class Config(Struct, frozen=True, kw_only=True):
    servers: tuple[ServerSpec, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    settings: Settings = Settings()
    defaults: Policy = Policy()
    policies: dict[str, Policy] = {}
    """These are the `[policy.NAME]` tables, with missing keys filled in from `defaults`."""
    client: str = "mcptop"
    """This names the client whose format the file is in."""
    keys: Keys = Keys()
    """The next supervisor falls back on these keys if the file then has an error."""

    def wrapped_policy(self, name: str) -> Policy:
        """Returns the policy of a server that has no policy keys in an entry of its own."""
        return self.policies.get(name, self.defaults)
