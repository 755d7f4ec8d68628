"""Notices that another mcptop has been installed over this one, and makes way for it.

The supervisor leaves once the new code has been seen to load, and no server would lose anything by
a restart. Its shims, or `mcptop serve`, then start the successor. Until then the supervisor must
import no further module, because the module would come from the new release.
"""

import os
import sys

import mcptop
from mcptop.control.older import OUTDATED
from mcptop.lifecycle.problems import ProblemKind
from mcptop.supervisor.supervisor import Ending, Supervisor

LOAD_TIMEOUT = 60.0
REASON = "a newer mcptop has been installed"

Signature = tuple[int, int, int] | None


def _installed() -> Signature:
    """Returns what identifies the installed `mcptop/__init__.py`, or None if it is missing."""
    try:
        status = os.stat(mcptop.__file__)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


_LOADED = _installed()


def is_outdated() -> bool:
    """True if the installed files are no longer the ones that this process has loaded."""
    return _installed() != _LOADED


class Upgrade:
    def __init__(self, supervisor: Supervisor) -> None:
        self.has_made_way = False
        self._supervisor = supervisor
        self._last_seen = self._tried = _LOADED
        self._loads = False

    def check(self) -> None:
        """Takes the next step at each tick: wait for the installer, try the new code, then
        leave.
        """
        before, self._last_seen = self._last_seen, _installed()
        if self._last_seen != before:
            # An installer is at work.
            self._loads = False
        elif self._last_seen != self._tried:
            self._tried = self._last_seen
            self._supervisor.tasks.start(self._try_loading())
        elif self._loads and not self._supervisor.holds_state:
            self.has_made_way = True
            self._supervisor.end(Ending.HANDOVER, REASON)

    async def _try_loading(self) -> None:
        """Imports the new release in a child process, and sets the warning that fits the result."""
        supervisor, tried = self._supervisor, self._tried
        argv = [sys.executable, "-P", "-c", "import mcptop.supervisor.main"]
        try:
            loads = await supervisor.children.run(argv, b"", LOAD_TIMEOUT) == 0
        except OSError:
            loads = False
        if tried != self._last_seen:
            return
        self._loads = loads
        if not loads:
            problem = "mcptop was moved or removed. Install it again, or no server can restart."
        else:
            problem = (
                f"{OUTDATED}It hands over by itself once no app is attached, and no running "
                "server has been called or is working."
            )
        supervisor.set_problem(ProblemKind.UPGRADE, problem)
