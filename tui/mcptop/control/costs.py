"""Sums up what the servers that hosts run without mcptop cost, for `doctor` and the app.

A copy is one running process tree of such a server. Memory is counted as footprint, in which shared
pages count once.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from mcptop.control.machine import Copy, Host, Leftover, Machine, Unadopted, Verdict
from mcptop.units import count, format_bytes, format_duration

SUPERVISOR_BYTES, SHIM_BYTES = 25_000_000, 500_000
"""These are roughly what the supervisor and each shim hold while every server sleeps."""
KEEPER_BYTES = 4_000_000
"""This is roughly what mcptop adds to each server that stays awake."""
MAX_NAMED = 6


class Item(Struct, frozen=True):
    """Holds all copies of the servers with one name, across hosts."""

    name: str
    copies: Sequence[Copy]

    @property
    def footprint(self) -> int:
        return footprint(self.copies)

    @property
    def launchers_share(self) -> float:
        """Returns the share of the memory that is held by launchers such as `npm exec`."""
        launchers = sum(copy.launchers_footprint or 0 for copy in self.copies)
        return launchers / (self.footprint or 1)


def copies_of(hosts: Iterable[Host]) -> Iterator[Copy]:
    return (copy for host in hosts for server in host.servers for copy in server.generations)


def footprint(copies: Iterable[Copy]) -> int:
    return sum(copy.footprint or 0 for copy in copies)


def items(machine: Machine) -> list[Item]:
    """Returns an item for each server name that has a live copy, the largest first."""
    by_name: dict[str, list[Copy]] = {}
    for server in (server for host in machine.hosts for server in host.servers):
        by_name.setdefault(server.name, []).extend(server.generations)
    found = (Item(name, copies) for name, copies in by_name.items() if copies)
    return sorted(found, key=lambda item: (-item.footprint, item.name))


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def headline(machine: Machine) -> str | None:
    """Returns a line such as `40 copies of 8 servers hold 3.1 GB`, or None with no server."""
    totals = machine.totals
    if not totals.generations:
        return None
    servers = len(items(machine))
    who = count(servers, "server")
    if totals.generations > servers:
        who = f"{totals.generations:,} copies of {who}"
    if not totals.footprint:
        return f"{who}, whose memory could not be read"
    text = _holding(who, totals.generations, totals.footprint)
    if totals.machine_memory:
        text += f", {percent(totals.footprint / totals.machine_memory)} of this machine's memory"
    return text


def sessions_headline(machine: Machine) -> str | None:
    """Returns a line on what leftovers and agent sessions hold, or None with neither."""
    phrases = [leftovers_in_brief(machine.leftovers)] if machine.leftovers else []
    if number := len(machine.sessions):
        size = sum(session.footprint for session in machine.sessions)
        phrases.append(
            f"{_holding(count(number, 'agent session'), number, size)}, servers included"
        )
    return "; ".join(phrases) or None


def leftovers_in_brief(leftovers: Sequence[Leftover]) -> str:
    size = sum(each.footprint for each in leftovers)
    return _holding(count(len(leftovers), "leftover"), len(leftovers), size)


def _holding(who: str, number: int, size: int) -> str:
    return f"{who} {'holds' if number == 1 else 'hold'} {format_bytes(size)}"


def saving(machine: Machine) -> int:
    """Returns the bytes that `adopt` would save with nothing called, after mcptop's own memory."""
    copies = _adoptable(machine, copies_of(machine.hosts))
    own = SHIM_BYTES * len(copies) + SUPERVISOR_BYTES
    sleeping = [copy for copy in copies if not copy.awake_because]
    awake = [copy for copy in copies if copy.awake_because]
    own += KEEPER_BYTES * len(awake)
    # Under mcptop, npm exits once it has chosen what to run, even if its server stays awake.
    processes = (process for copy in awake for process in copy.processes)
    npm = sum(each.footprint or 0 for each in processes if each.command.startswith("npm exec"))
    return max(footprint(sleeping) + npm - own, 0)


def advice(machine: Machine) -> list[str]:
    """Returns sentences on what the last `adopt` missed, and on what running it would save."""
    sentences = [] if machine.adopted is None else list(_unwrapped(machine, machine.adopted))
    if size := saving(machine):
        copies = _adoptable(machine, copies_of(machine.hosts))
        step = "a restart" if all(copy.is_adopted for copy in copies) else "`mcptop adopt`"
        about = format_bytes(size)
        sentences.append(f"Estimate: {step} saves about {about}, as uncalled servers sleep.")
    return sentences


def offer_to_adopt(added: Sequence[Unadopted]) -> tuple[str, str]:
    """Returns a phrase that names the servers added after `adopt`, and a sentence on what to do."""
    return f"not supervised yet: {_named([server.name for server in added])}", _how_to_adopt(added)


def _how_to_adopt(added: Sequence[Unadopted]) -> str:
    files = sorted({server.file for server in added if server.file})
    commands = [f"`mcptop adopt {_shell_path(file)} --yes`" for file in files]
    if not files or not all(server.file for server in added):
        commands.insert(0, "`mcptop adopt --yes`")
    return f"Run {' and '.join(commands)}, then restart the clients."


def _shell_path(path: str) -> str:
    """Quotes a path for a shell, which must still expand a leading `~/`."""
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def _adoptable(machine: Machine, copies: Iterable[Copy]) -> list[Copy]:
    """Returns the copies that still have a host, and whose entry `adopt` takes."""
    hosted = (copy for copy in copies if copy.verdict is not Verdict.ORPHAN)
    return [copy for copy in hosted if copy.config in machine.adoptable and not copy.left_alone]


def _unwrapped(machine: Machine, adopted: float) -> Iterator[str]:
    """Yields sentences on the servers that still run outside mcptop, and why.

    `adopted` is the time of the last `adopt`.
    """
    pending, not_adoptable = [], []
    for item in items(machine):
        copies = _adoptable(machine, item.copies)
        if not all(copy.is_adopted for copy in copies):
            pending.append(item.name)
        elif not copies and any(copy.verdict is not Verdict.ORPHAN for copy in item.copies):
            not_adoptable.append(item.name)
    if pending:
        last = f"the last `mcptop adopt`, {format_duration(machine.time - adopted)} ago"
        yield f"Unwrapped since {last}: {_named(pending)}. {_how_to_adopt(machine.unadopted)}"
    to_restart = [
        f"{host.name}[{host.pid}]"
        for host in machine.hosts
        if any(copy.is_adopted for copy in _adoptable(machine, copies_of([host])))
    ]
    if to_restart:
        yield f"Restart {_named(to_restart)}, opened before the servers were adopted."
    if not_adoptable:
        yield f"Unwrapped, and not taken by `adopt`: {_named(not_adoptable)}."


def _named(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    return ", ".join(names[:MAX_NAMED]) + more
