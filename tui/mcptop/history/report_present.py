"""Writes the report's lines on the present: what servers hold now, and how to free some of it."""

import shlex
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mcptop.control import memory
from mcptop.control.status import Status
from mcptop.history.markdown import quoted
from mcptop.units import format_bytes

MAX_OFFERS = 8


class Present(Struct, frozen=True):
    """Holds the readings that were taken as the report was asked for."""

    status: Status | None = None
    """This is None if no supervisor runs."""
    unsupervised: int | None = None
    """This is the footprint of the servers that hosts run themselves, or None if it is unknown."""

    def total(self) -> Iterator[str]:
        if self.unsupervised is not None:
            total = memory.total(self.status, self.unsupervised)
            if total.size:
                yield total.sentence
        if self.status and self.status.servers and (balance := memory.balance(self.status)):
            yield balance

    def offers(self, asked: str | None) -> Iterator[str]:
        """Yields a line for `sleep` and for each `stateless`, of the server `asked` or of all."""
        if self.status is None:
            return
        servers = tuple(server for server in self.status.servers if asked in (None, server.name))
        status = replace(self.status, servers=servers)
        if size := sum(sleeper.size for sleeper in memory.sleepers(status)):
            command = quoted(shlex.join(["mcptop", "sleep", *([asked] if asked else [])]))
            freed = format_bytes(size)
            yield f"- {command} frees up to {freed} now. Clients are told what they lose."
        for name, size in list(memory.freed_by_stateless(status).items())[:MAX_OFFERS]:
            command = quoted(f"mcptop set {shlex.quote(name)} stateless true")
            condition = f"If {quoted(name)} keeps nothing between calls"
            yield f"- {condition}, {command} frees up to {format_bytes(size)}."
