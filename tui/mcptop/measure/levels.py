"""Reads a generation's fds, memory and processes, cheaply enough to do it after every call.

A generation is one spawn of a server with its descendants.
"""

from collections.abc import Iterable

from mcptop.measure.backend import current_system
from mcptop.measure.blame import Reading
from mcptop.measure.system import System


class Levels:
    """Reads the totals of one generation.

    On Linux a footprint costs a walk over every page. So each process's footprint is read once, and
    is then moved along with its resident memory. That also keeps other programs' starts and exits
    out of the figure. On macOS the footprint is read every time.
    """

    def __init__(self, system: System | None = None) -> None:
        self._system = system or current_system()
        self._shared: dict[tuple[int, int], int] = {}

    def read(self, pids: Iterable[int]) -> Reading:
        system, earlier, self._shared = self._system, self._shared, {}
        fds = memory = 0
        for entry in filter(None, map(system.entry, pids)):
            key, resident = (entry.pid, entry.birth), entry.memory or 0
            shared = earlier.get(key)
            if shared is None or system.counts_footprints:
                shared = resident - (system.unshared_memory(entry.pid) or resident)
            self._shared[key] = shared
            memory += resident - shared
            fds += system.fd_count(entry.pid) or 0
        return Reading(fds, memory, len(self._shared))
