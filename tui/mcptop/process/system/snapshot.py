"""Reads the process table lazily, and no further than the questions need."""

from mcptop.process.system.backend import system
from mcptop.process.system.parentage import Parentage
from mcptop.process.system.stat import Stat

_parentage = Parentage()


class Snapshot:
    """Answers questions about the process table at one moment.

    Several scans can share a snapshot.
    """

    def __init__(self) -> None:
        self._everyone: list[Stat] | None = None
        self._by_parent: dict[int, list[Stat]] = {}
        self._has_refreshed = False

    def everyone(self) -> list[Stat]:
        """Returns every process on the machine. The table is read only the first time."""
        if self._everyone is None:
            self._everyone = [stat for pid in system.pids() if (stat := system.stat(pid))]
            for stat in self._everyone:
                self._by_parent.setdefault(stat.ppid, []).append(stat)
        return self._everyone

    def children(self, parent: int) -> list[Stat]:
        """Returns the children of a process, by the cheapest way that the system offers."""
        if self._everyone is not None:
            return list(self._by_parent.get(parent, ()))
        if (pids := system.children(parent)) is not None:
            return [stat for pid in pids if (stat := system.stat(pid)) and stat.ppid == parent]
        if not self._has_refreshed:
            self._has_refreshed = True
            _parentage.refresh()
        stats = [stat for pid in _parentage.children(parent) if (stat := system.stat(pid))]
        for stat in stats:
            if stat.ppid != parent:
                _parentage.set_parent(stat.pid, stat.ppid)
        return [stat for stat in stats if stat.ppid == parent]
