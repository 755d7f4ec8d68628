"""Names the syntaxes of config files, and defines how their readers address and locate a value."""

from enum import StrEnum
from typing import Any, Protocol, Self

from msgspec import Struct

KeyPath = tuple[str | int, ...]
"""A key path is the keys and list indexes that lead from the top of a file to a value."""


class Syntax(StrEnum):
    JSON = "JSON"
    TOML = "TOML"
    YAML = "YAML"


class Place(Struct, frozen=True):
    """Holds the offsets, in a file's text, of a value's key and of the value's start and end.

    An item of a list has no key, so its `key` equals its `start`.
    """

    key: int
    start: int
    end: int
    inline: bool = False
    """True if the value is inside TOML's or YAML's brackets, where commas separate the values."""
    is_shared: bool = False
    """True if the value is a YAML anchor or alias, so that an edit would affect other values."""


class Layout(Protocol):
    """A layout finds the place of a value in a file's text, or returns None if it has none."""

    def find(self, path: KeyPath) -> Place | None: ...


class WrittenFloat(float):
    """A float that prints as it was written, so that an unquoted 3.10 does not become 3.1."""

    written: str

    def __new__(cls, written: str) -> Self:
        number = super().__new__(cls, written)
        number.written = written
        return number

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.written,)

    def __str__(self) -> str:
        return self.written
