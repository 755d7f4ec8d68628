"""Tells whether calls have started processes or threads in a generation, which may be jobs."""

from collections.abc import Collection, Iterable

from mcptop.measure.evidence import thread_count
from mcptop.process.system.identity import pid_of


class BeforeCalls:
    """What a generation consisted of just before its first call."""

    def __init__(self, members: Collection[str]) -> None:
        self._members = frozenset(members)
        self._pids = frozenset(map(pid_of, members))
        self._threads = sum(map(thread_count, self._pids))

    def lacks_any(self, pids: Iterable[int]) -> bool:
        return not self._pids.issuperset(pids)

    def compare(self, members: Collection[str]) -> tuple[bool, bool]:
        """Returns whether there is now a process, and whether a thread, that was not there."""
        threads = sum(thread_count(pid_of(member)) for member in members)
        return not self._members.issuperset(members), threads > self._threads
