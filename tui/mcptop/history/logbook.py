"""Buffers what one server has done until the next batch is written to the history.

Usage and calls are summed into slots of FINEST seconds, both for each generation (one run of the
server's process) and for the whole server. This module does no I/O, and times are Unix seconds.
"""

from collections.abc import Mapping

from mcptop.control.crashes import CrashRecord
from mcptop.control.status import Usage
from mcptop.history.rows import (
    WHOLE_SERVER,
    Definition,
    GenerationRow,
    ServerChanges,
    Slot,
    ToolUse,
)
from mcptop.history.schema import FINEST

MAX_DURATIONS = 31
MAX_TOOLS = 1024
MAX_CPU_SLOTS = 6
_NOTHING = (0, 0, 0)


class Logbook:
    """Collects one server's unsaved changes in `news`, which is None while there are none."""

    def __init__(self, name: str) -> None:
        self.news: ServerChanges | None = None
        self.name = name
        self._levels: dict[int, tuple[int, int, int]] = {}

    def take(self) -> ServerChanges | None:
        """Returns the unsaved changes, and empties the buffer."""
        news, self.news = self.news, None
        return news

    def add_usage(self, now: float, generation: int, usage: Usage, seconds: float) -> None:
        """Adds a sample of a generation's usage, whose CPU is the mean over the last `seconds`."""
        self._levels[generation] = (usage.footprint, usage.fds, usage.processes)
        slots = min(int(seconds // FINEST) + 1, MAX_CPU_SLOTS) if usage.cpu else 1
        for number in (generation, WHOLE_SERVER):
            for back in range(slots):
                slot = self._slot(now - back * FINEST, number)
                slot.cpu_seconds += usage.cpu / 100 * seconds / slots

    def set_generation(self, now: float, life: GenerationRow) -> None:
        """Stores a generation's latest row. Once the generation has ended, its usage is zero."""
        number = life.generation.number
        self._pending().generations[number] = life
        if life.generation.ended is not None and number in self._levels:
            del self._levels[number]
            self._slot(now, number)
            self._slot(now, WHOLE_SERVER)

    def add_crash(self, record: CrashRecord) -> None:
        self._pending().crashes.append(record)

    def add_calls(self, now: float, generation: int, calls: int, errors: int) -> None:
        slot = self._slot(now, generation)
        slot.calls += calls
        slot.errors += errors

    def add_tool_use(self, tool: str, use: ToolUse) -> None:
        """Adds calls of a tool. Past MAX_TOOLS, further tools count under the empty name."""
        self.add_calls(use.last_call, WHOLE_SERVER, use.calls, use.errors)
        uses = self._pending().uses
        total = uses.setdefault(tool if tool in uses or len(uses) < MAX_TOOLS else "", ToolUse())
        total.calls += use.calls
        total.errors += use.errors
        total.last_call = max(total.last_call, use.last_call)
        total.durations = [*total.durations, *use.durations][-MAX_DURATIONS:]

    def set_leaks(self, leaks: Mapping[str, dict[str, float]], fd_type: str | None = None) -> None:
        """Stores what each of these tools leaks per call, and the type of the leaked fds."""
        self._pending().leaks.update(leaks)
        self._pending().fd_types.update(dict.fromkeys(leaks, fd_type))

    def set_tool_list(self, asker: str, definitions: dict[str, Definition]) -> None:
        """Stores the tools that the server has listed for the client `asker`."""
        self._pending().lists[asker] = definitions

    def _pending(self) -> ServerChanges:
        """Returns the unsaved changes, creating an empty set of them if needed."""
        if self.news is None:
            self.news = ServerChanges(self.name)
        return self.news

    def _slot(self, time: float, generation: int) -> Slot:
        """Returns the slot that covers `time`, after updating it with the present usage."""
        level = self._levels.get(generation, _NOTHING)
        if generation == WHOLE_SERVER:
            # Each figure is summed over the generations. The zeros cover the case of none.
            footprint, fds, processes = map(sum, zip(_NOTHING, *self._levels.values(), strict=True))
            level = (footprint, fds, processes)
        key = (generation, int(time // FINEST * FINEST))
        slot = self._pending().slots.setdefault(key, Slot(level, level))
        footprint, fds, processes = map(max, slot.highest, level)
        slot.highest, slot.last = (footprint, fds, processes), level
        return slot
