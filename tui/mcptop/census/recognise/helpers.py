"""Finds what servers have left behind: browsers, workers and other helpers with no stdio to go by.

The census is mcptop's scan for servers that other programs run without it.

A census that keeps scanning knows a helper from having seen it among a server's processes. A single
scan has only hints. Either way somebody may still want the process, so each is doubtful.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from mcptop.census.recognise.sightings import Sighting
from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.cmdline.launchers import CODE_FLAGS, SHELLS
from mcptop.cmdline.not_servers import INTERPRETERS
from mcptop.cmdline.parse import mentions_mcp, program_name
from mcptop.measure.system import NULL_DEVICE
from mcptop.process.system.backend import system

SEEN_IN_A_COPY = "it was seen as a part of this server, which has ended"
_PROFILE = re.compile(r"(?:^| )--user-data-dir=(\S+)")


class _Hint(Struct, frozen=True):
    evidence: str
    doubt: str


_OUTLIVED = _Hint(SEEN_IN_A_COPY, "it has outlived its server, and may have been meant to")
_BROWSER = _Hint(
    "its parent has gone, and its profile is an MCP server's",
    "it is a browser that a server has left, and somebody may be using it",
)
_INLINE = _Hint(
    "its parent has gone, and it runs inline code in a session of its own, with children",
    "it looks like a helper that was left behind, but nothing ties it to a server",
)


class Helpers:
    """Remembers the helpers of running servers from scan to scan."""

    def __init__(self) -> None:
        self._known: dict[ProcessId, tuple[str, ProcessId]] = {}
        """This maps each helper to the name and the process of the server that it was seen with."""

    def vouch_for(self, helper: ProcessId) -> None:
        """Records that another census saw the process as the helper of a server that has ended."""
        self._known[helper] = ("helper", (0, 0))

    def left_behind(
        self,
        snapshot: ProcessTable,
        sightings: Sequence[Sighting],
        is_spared: Callable[[Sequence[str]], bool],
    ) -> list[Sighting]:
        """Returns each helper whose server has gone as a doubtful orphan, with its descendants."""
        self._known = {each: seen for each, seen in self._known.items() if snapshot.runs(each)}
        taken: set[int] = set()
        for sighting in sightings:
            taken.update(sighting.pids)
            if len(sighting.pids) > len(sighting.chain):
                seen = (sighting.name, snapshot.id_of(sighting.chain[-1]))
                others = (pid for pid in sighting.pids if pid not in sighting.chain)
                self._known |= dict.fromkeys(map(snapshot.id_of, others), seen)
        roots = {pid: (name, hint) for pid, name, hint in _hinted(snapshot)}
        for (pid, _), (name, server) in self._known.items():
            if not snapshot.runs(server):
                roots[pid] = (name, _OUTLIVED)

        def is_free(pid: int) -> bool:
            return pid not in taken and snapshot.may_belong(pid)

        found = []
        for root in sorted(roots, key=snapshot.age_order):
            if is_free(root):
                pids = snapshot.tree([root], is_free)
                taken.update(pids)
                if not is_spared(snapshot.argv(root)):
                    found.append(_sighting(tuple(pids), *roots[root]))
        return found


def is_browser(argv: Sequence[str]) -> bool:
    """True if the command line names a browser's profile, as a driver's browser does."""
    return bool(_PROFILE.search(" ".join(argv)))


def _hinted(snapshot: ProcessTable) -> Iterator[tuple[int, str, _Hint]]:
    """Yields the orphans whose command lines suggest a helper, each with a name and a hint."""
    adopters = {1, snapshot.under or 1}
    adopters.update(
        p for p in snapshot.children.get(1, ()) if snapshot.entries[p].name == "systemd"
    )
    for adopter in adopters:
        for pid in snapshot.children.get(adopter, ()):
            # Both kinds of helper have children, which spares reading the many orphans that have
            # none.
            if snapshot.children.get(pid) and snapshot.may_belong(pid):
                hint = _hint(snapshot.argv(pid))
                if hint is _BROWSER or (hint and _is_detached(snapshot, pid)):
                    yield pid, snapshot.role(pid).launch.name, hint


@lru_cache(maxsize=1024)
def _hint(argv: tuple[str, ...]) -> _Hint | None:
    if profile := _PROFILE.search(" ".join(argv)):
        return _BROWSER if any(map(mentions_mcp, profile[1].split("/")[-2:])) else None
    is_interpreter = bool(argv) and program_name(argv[0]) in INTERPRETERS - SHELLS
    first = next((n for n, word in enumerate(argv) if n and not word.startswith("-")), 0)
    return _INLINE if is_interpreter and first and argv[first - 1] in CODE_FLAGS else None


def _is_detached(snapshot: ProcessTable, pid: int) -> bool:
    """True if the process leads its own session, and all its stdio is /dev/null."""
    is_mute = all(snapshot.files.target(pid, fd) == NULL_DEVICE for fd in range(3))
    return is_mute and (stat := system.stat(pid)) is not None and stat.session == pid


def _sighting(pids: tuple[int, ...], name: str, hint: _Hint) -> Sighting:
    return Sighting(
        name=name,
        is_configured=False,
        key=pids[0],
        wanted=1,
        pids=pids,
        host=None,
        is_orphan=True,
        stdin_hung_up=False,
        evidence=(hint.evidence,),
        chain=pids[:1],
        doubt=hint.doubt,
    )
