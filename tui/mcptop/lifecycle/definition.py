"""Defines what a server runs, and compares two such definitions."""

import hashlib

from msgspec import Struct


class Definition(Struct, frozen=True):
    """Holds a command with variables and `~` expanded. `env` adds to the supervisor's own."""

    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None

    def __repr__(self) -> str:
        # Args and env values can be secrets, and a repr ends up in tracebacks.
        return f"Definition({self.command!r}, ...)"

    @property
    def argv(self) -> tuple[str, ...]:
        return (self.command, *self.args)


def changed_fields(old: Definition, new: Definition) -> list[str]:
    """Returns the names of what differs, such as `args` or `env.API_KEY`, and never a value."""
    changed = [
        field for field in ("command", "args", "cwd") if getattr(old, field) != getattr(new, field)
    ]
    names = sorted(old.env.keys() | new.env.keys())
    return changed + [f"env.{name}" for name in names if old.env.get(name) != new.env.get(name)]


def fingerprint(definition: Definition) -> str:
    """Returns a hash that shows when a definition has changed, and can be stored safely."""
    parts = [definition.argv, sorted(definition.env.items()), definition.cwd]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
