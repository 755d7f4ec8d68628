"""Finds the copy of a wrapped server that may be the reason why another copy cannot start.

Many servers take a lock or a port, so only one process of them can run. When a second client's copy
dies before it is ready, the running copy is called the holder. The error then names the holder, and
the breaker gives a trial once the holder has gone.
"""

import shlex
from collections.abc import Iterable

from msgspec import Struct

from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.records import InstanceRecord


class Holder(Struct, frozen=True):
    """Names a running generation and its folder. A breaker stores these fields."""

    number: int
    scope: str

    def advice(self, name: str, policy: Policy, scope: str) -> str:
        """Returns sentences for a client in the folder `scope`, whose own copy cannot start."""
        text = (
            f"Another copy (#{self.number}, in {self.scope}) may hold a lock or port that it needs."
        )
        pool = "project" if scope == self.scope else "machine"
        if policy.pool in (pool, "machine"):
            return text
        return f"{text} With `mcptop set {shlex.quote(name)} pool {pool}`, new clients share one."


def find_holder(failed: InstanceRecord, instances: Iterable[InstanceRecord]) -> Holder | None:
    """Returns the only other copy that runs in the same folder, or else the only one anywhere.

    Where several copies run side by side, they evidently do not exclude each other.
    """
    running = [
        Holder(other.generation.number, other.scope)
        for other in instances
        if other is not failed and other.scope and other.generation and other.generation.was_ready
    ]
    candidates = [holder for holder in running if holder.scope == failed.scope] or running
    return candidates[0] if failed.scope and len(candidates) == 1 else None
