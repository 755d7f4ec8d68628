"""Records a generation's calls, so that its teardown can tell which processes a tool has launched.

A generation is one spawn of a server with its descendants. Its keeper, the small process that
parents it, performs the teardown.

The process that sees the traffic fills the record: the supervisor, or a shim that runs without a
supervisor. A copy goes to the keeper and another into the supervisor's ledger of live generations,
because the generation may outlive that process.

A *moment* is a pair `(start time, pid)`. A process started after a moment if its own pair is the
greater.
"""

import json

from mcptop.process.system.identity import identity_of
from mcptop.process.system.stat import Stat

MAX_RECENT = 256
MAX_TOOL = 100


class Calls:
    """Holds when a generation's tools were called, and what a scan of the live server has shown."""

    def __init__(self, home: str = "", server: str = "", number: int = 0) -> None:
        self.home = home
        """This is the state folder whose `status` lists what the generation leaves running."""
        self.server = server
        self.number = number
        self.first: tuple[int, int] | None = None
        """This is the moment of the first call."""
        self.recent: list[tuple[int, int, str]] = []
        """Each entry is a moment at which a different tool began to work, with that tool's name."""
        self.tools: dict[str, str] = {}
        """This maps each process's identity to the tool that started it, as of the latest scan."""
        self.shared: dict[str, bool] = {}
        """This tells whether each detached process shared a pipe or socket with the server."""
        self.server_signs: list[str] = []
        """These are the signs of `nohup` that the server has, and so its helpers inherit."""
        self.just_before: list[int] | None = None
        """These members started before the first call, but maybe in the same tick of the clock."""

    def add(self, start: int, pid: int, tool: str) -> None:
        """Records that this tool is at work from the moment `(start, pid)` on."""
        self.first = self.first or (start, pid)
        self.recent.append((start, pid, tool[:MAX_TOOL]))
        del self.recent[:-MAX_RECENT]

    def has_started(self, stat: Stat) -> bool:
        """True if the process started after the first call.

        A tool may act after it has answered.
        """
        if self.first is None:
            return False
        # Pids wrap around, so within one tick a lower pid may still be the later.
        if stat.start == self.first[0] and self.just_before is not None:
            return stat.pid not in self.just_before
        return (stat.start, stat.pid) > self.first

    def tool_of(self, stat: Stat) -> str:
        """Returns the tool that was at work when the process started, or "" if none is known."""
        earlier = (
            tool for start, pid, tool in self.recent[::-1] if (start, pid) < (stat.start, stat.pid)
        )
        return self.tools.get(identity_of(stat)) or next(earlier, "")

    def encode(self) -> str:
        """Returns the record as JSON.

        Other releases read it, so a field may be added but not changed.
        """
        return json.dumps(vars(self), separators=(",", ":"))

    @staticmethod
    def decode(text: str | bytes) -> "Calls":
        calls = Calls()
        vars(calls).update(json.loads(text or "{}"))
        calls.first = calls.first and (calls.first[0], calls.first[1])
        return calls
