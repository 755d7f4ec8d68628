"""What is known of a generation's calls, for telling which of its processes a tool has launched.

Whoever sees the traffic keeps this record: the supervisor, or a shim that runs without one. A copy
goes to the keeper and into the ledger, since the generation may outlive whoever kept the record.
"""

import json

from mcptop.process.system.identity import identity_of
from mcptop.process.system.stat import Stat

MAX_RECENT = 256
MAX_TOOL = 100


class Calls:
    def __init__(self, home: str = "", server: str = "", number: int = 0) -> None:
        self.home = home
        """The state folder under which what is left running is listed."""
        self.server = server
        self.number = number
        self.first: tuple[int, int] | None = None
        """The moment of the first call."""
        self.recent: list[tuple[int, int, str]] = []
        """The moments from which another tool was at work, each with that tool."""
        self.tools: dict[str, str] = {}
        """The tool that started each process, as of the latest look at the living server."""
        self.shared: dict[str, bool] = {}
        """Whether each detached process shared a pipe or socket with the rest, at that look."""
        self.server_signs: list[str] = []
        """The signs of `nohup` that the server itself has, and so hands down to its helpers."""

    def add(self, start: int, pid: int, tool: str) -> None:
        self.first = self.first or (start, pid)
        self.recent.append((start, pid, tool[:MAX_TOOL]))
        del self.recent[:-MAX_RECENT]

    def has_started(self, stat: Stat) -> bool:
        """True if the process is younger than the first call. A tool may act after its answer."""
        return self.first is not None and (stat.start, stat.pid) > self.first

    def tool_of(self, stat: Stat) -> str:
        """Returns the tool that was at work when the process started, or "" if none is known."""
        earlier = (
            tool for start, pid, tool in self.recent[::-1] if (start, pid) < (stat.start, stat.pid)
        )
        return self.tools.get(identity_of(stat)) or next(earlier, "")

    def encode(self) -> str:
        """The text outlives upgrades, so its fields may be added to but never changed."""
        return json.dumps(vars(self), separators=(",", ":"))

    @staticmethod
    def decode(text: str | bytes) -> "Calls":
        calls = Calls()
        vars(calls).update(json.loads(text or "{}"))
        calls.first = calls.first and (calls.first[0], calls.first[1])
        return calls
