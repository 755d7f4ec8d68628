"""Implements `mcptop status`, which prints a row for each server, its clients and its problems."""

import asyncio
import json
import shlex
import sys
import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

import msgspec

from mcptop import home
from mcptop.cli import left_running
from mcptop.cli.errors import AFTER_ADOPT
from mcptop.cli.machine.present import unsupervised_size
from mcptop.config.adopt import save
from mcptop.control import costs, memory, messages
from mcptop.control.client import ControlClient, NoSupervisor
from mcptop.control.older import older_notice, other_warnings
from mcptop.control.status import (
    BreakerState,
    Fds,
    Process,
    Server,
    ServerState,
    Status,
    how_to_end,
)
from mcptop.control.summary import (
    ON_TRIAL,
    Sleep,
    could_not_launch,
    countdown,
    has_failed_to_start,
    head_count,
    is_asleep,
    is_awake,
    state_word,
    tripped_in,
)
from mcptop.units import count, format_bytes, format_duration

NOTHING = "-"
MAX_HOSTS = 4
STATE_STYLES = {
    ServerState.RUNNING: "green",
    ServerState.STARTING: "yellow",
    ServerState.BACKOFF: "yellow",
    ServerState.TRIPPED: "bold red",
}
COLUMNS = ("SERVER", "STATE", "CRASHES", "UP", "PROCS", "MEM", "CPU", "FDS")
SLEEP_COLUMNS = ("ASLEEP", "SAVED")


def status(args: Namespace) -> int:
    # Any other socket may lead to another machine, of which this one's files say nothing.
    is_local = args.socket == home.socket_path()
    try:
        reply = asyncio.run(ControlClient(args.socket).ask(messages.GetStatus(), messages.Update))
    except NoSupervisor:
        # What tools left running outlives the supervisor, and so is listed without one.
        if is_local and not args.json:
            left_running.show()
            _show_unadopted()
        raise
    if args.json:
        print(json.dumps(msgspec.to_builtins(reply.status), indent=2))
    else:
        is_adopted = is_local and bool(save.adoption_times())
        show(
            reply.status,
            is_adopted=is_adopted,
            unsupervised=unsupervised_size(args),
            verbose=args.verbose,
        )
        if is_local:
            _show_unadopted()
    return 0


def _show_unadopted() -> None:
    """Names the servers that were added to the clients' files after `adopt`."""
    if not save.adoption_times():
        return
    from mcptop.census.adoption import unadopted
    from mcptop.config.adopt.coverage import coverage

    if added := unadopted(coverage()):
        what, advice = costs.offer_to_adopt(added)
        print("", f"! {what}", f"  {advice}", sep="\n")


def show(
    status: Status,
    *,
    is_adopted: bool = False,
    unsupervised: int | None = None,
    verbose: bool = False,
) -> None:
    """Prints the status. `unsupervised` is the footprint of all servers outside mcptop.

    `verbose` adds what needs nobody's attention: routine reasons to be awake, clients and calls.
    """
    print(_headline(status))
    if unsupervised:
        print(memory.total(status, unsupervised).sentence)
    if status.servers:
        print(*filter(None, [_totals(status), memory.balance(status)]), sep="\n")
        print()
        print(_table(status), end="")
    elif status.supervisor.has_past:
        print("\nNo client is using a supervised server now. `mcptop report` tells of earlier.")
    elif is_adopted:
        print(f"\nNo servers yet. {AFTER_ADOPT}")
    else:
        print("\nNo servers yet. `mcptop adopt` puts your clients' servers under supervision.")
    # Sleeping servers get a short form, since there may be dozens with no traffic to show.
    quiet = [server for server in status.servers if is_asleep(server) and not server.traffic.errors]
    traffic = [line for s in status.servers if s not in quiet for line in _traffic(s)]
    traffic += _sleepers(quiet)
    trouble = [f"! {warning}" for warning in other_warnings(status.supervisor)]
    if older := older_notice(status.supervisor):
        trouble += [f"! the supervisor is {older[0]}.", *_indented(older[1])]
    trouble += [line for server in status.servers for line in _trouble(server, status.time)]
    awake = [line for server in status.servers for line in _why_awake(server, verbose)]
    if verbose and any(each.stays_for_state for s in status.servers for each in s.instances):
        awake.append(
            "If a used server keeps no state, `mcptop set NAME stateless true` lets it sleep."
        )
    in_use = [line for server in status.servers for line in _in_use(server)]
    left = [job.sentence(server.name) for server in status.servers for job in server.left_running]
    if left:
        left.append(how_to_end(job for server in status.servers for job in server.left_running))
    sections = (awake, in_use, left, traffic, trouble) if verbose else (awake, left, trouble)
    for section in filter(None, sections):
        print("", *section, sep="\n")


def _headline(status: Status) -> str:
    supervisor = status.supervisor
    parts = [f"supervisor {supervisor.pid}" + (" (on demand)" if supervisor.on_demand else "")]
    if supervisor.started is not None:
        parts.append(f"up {format_duration(status.time - supervisor.started)}")
    parts.append(f"fds {_fds(supervisor.fds)}")
    if supervisor.http:
        parts.append(f"http://127.0.0.1:{supervisor.http}")
    if supervisor.config:
        parts.append(f"config {supervisor.config}")
    return ", ".join(parts)


def _totals(status: Status) -> str:
    size = memory.total(status, 0).supervised
    used = f"{format_bytes(size)} in use"
    if budget := status.supervisor.memory_budget:
        used = f"{format_bytes(size)} of a budget of {format_bytes(budget)} in use"
    return ", ".join(filter(None, [*head_count(status.servers), used, countdown(status.servers)]))


def _indented(text: str) -> list[str]:
    return textwrap.wrap(text, 79, initial_indent="  ", subsequent_indent="  ")


def _table(status: Status) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    total = Sleep.of(status.servers)
    shows_sleep = bool(total.asleep or total.saved)
    for index, title in enumerate(COLUMNS + SLEEP_COLUMNS if shows_sleep else COLUMNS):
        table.add_column(title, justify="left" if index < 2 else "right", no_wrap=True)
    for server in status.servers:
        where = tripped_in(server) if server.state == ServerState.TRIPPED else ""
        state = Text(state_word(server) + where, style=STATE_STYLES.get(server.state, ""))
        figures = _figures(server, status.time)
        if shows_sleep:
            figures += _sleep_figures(server)
        table.add_row(Text(server.name), state, *figures)
    # No name is ever shortened, because the user may have to type it into the next command.
    console = Console(file=sys.stdout, width=10_000)
    with console.capture() as captured:
        console.print(table)
    return captured.get()


def _figures(server: Server, now: float) -> list[str]:
    """Returns a server's cells from CRASHES to FDS.

    FDS is that of the process nearest its limit.
    """
    live = server.live
    processes = [process for generation in live for process in generation.processes]
    memory = [process.size for process in processes if process.size is not None]
    cpu = [process.cpu for process in processes if process.cpu is not None]
    breaker = server.breaker
    crashes, limit = breaker.crashes, breaker.max_crashes
    return [
        # Failed trials count beyond the limit. The note below the table has the full number.
        f"{min(crashes, limit)}/{limit}" if limit else str(crashes),
        format_duration(now - live[0].started) if live else NOTHING,
        str(len(processes)) if processes else NOTHING,
        format_bytes(sum(memory)) if memory else NOTHING,
        f"{sum(cpu):.0f}%" if cpu else NOTHING,
        _fds(max(processes, key=_fullness).fds) if processes else NOTHING,
    ]


def _sleep_figures(server: Server) -> list[str]:
    sleep = Sleep.of([server])
    return [
        f"{sleep.asleep}/{sleep.asleep + sleep.awake}" if sleep.asleep else NOTHING,
        format_bytes(sleep.saved) if sleep.saved else NOTHING,
    ]


def _why_awake(server: Server, verbose: bool) -> Iterator[str]:
    """Yields a line for each sign of work that keeps the server awake, or for every reason."""
    numbers = {generation.instance: generation.number for generation in server.live}
    by_reason: dict[str, list[str]] = {}
    for instance in filter(is_awake, server.instances):
        is_shown = verbose or instance.stays_for_work
        if is_shown and instance.awake_because and instance.id in numbers:
            pool = f" (pool of {len(instance.clients)})" if instance.pooled else ""
            by_reason.setdefault(instance.awake_because, []).append(
                f"#{numbers[instance.id]}{pool}"
            )
    for reason, names in by_reason.items():
        yield f"{server.name} {', '.join(names)} awake: {reason}"


def _in_use(server: Server) -> Iterator[str]:
    """Yields a line for each process that outlives its generation because it is in use."""
    for each in server.in_use:
        size = sum(process.size or 0 for process in each.processes)
        figures = (
            f" ({count(len(each.processes), 'process')}, {format_bytes(size)})" if size else ""
        )
        yield (
            f"{server.name}: pid {each.pid} of #{each.generation} is in use{figures}, "
            "and ends when its last peer has gone"
        )


def _fullness(process: Process) -> float:
    return (process.fds.open or 0) / (process.fds.limit or sys.maxsize)


def _fds(fds: Fds) -> str:
    """Returns open fds and their limit, such as `12/1024`. A `~` marks a limit that is assumed."""
    if fds.open is None:
        return NOTHING
    if fds.limit is None:
        return str(fds.open)
    return f"{fds.open}/{'~' if fds.limit_assumed else ''}{fds.limit}"


def _traffic(server: Server) -> Iterator[str]:
    if hosts := _hosts(server):
        yield f"{server.name}: connected to {', '.join(hosts)}"
    traffic = server.traffic
    if traffic.calls or traffic.in_flight:
        parts = [
            count(traffic.calls, "call"),
            f"{traffic.per_minute:,.0f}/min",
            f"{traffic.in_flight} in flight",
            count(traffic.errors, "error"),
        ]
        parts += [f"{label} {format_duration(seconds)}" for label, seconds in traffic.times]
        yield f"{server.name}: {', '.join(parts)}"


def _sleepers(servers: list[Server]) -> Iterator[str]:
    """Yields lines that name sleeping servers' hosts. Servers with the same hosts share a line."""
    by_hosts: dict[str, list[str]] = {}
    for server in servers:
        if hosts := ", ".join(_hosts(server)):
            by_hosts.setdefault(hosts, []).append(server.name)
    for hosts, names in by_hosts.items():
        text = f"{', '.join(names)}: connected to {hosts}"
        yield from textwrap.wrap(
            text, 79, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )


def _hosts(server: Server) -> list[str]:
    """Returns a description of each host that is connected to the server, up to MAX_HOSTS."""
    connections: Counter[tuple[str, int | None]] = Counter()
    sleeping: Counter[tuple[str, int | None]] = Counter()
    for instance in server.instances:
        for client in instance.clients:
            connections[client.host, client.pid] += 1
            sleeping[client.host, client.pid] += instance.state == ServerState.SLEEPING
    # Several hosts of one name whose connections all sleep make a single entry.
    dormant = Counter(host[0] for host, number in connections.items() if sleeping[host] == number)
    hosts = [
        _connections(name if pid is None else f"{name}[{pid}]", number, sleeping[name, pid])
        for (name, pid), number in connections.most_common()
        if sleeping[name, pid] < number or dormant[name] == 1
    ]
    hosts += [f"{name} ×{number} (asleep)" for name, number in dormant.items() if number > 1]
    others = [count(len(hosts) - MAX_HOSTS, "other host")] if hosts[MAX_HOSTS:] else []
    return hosts[:MAX_HOSTS] + others


def _connections(host: str, number: int, sleeping: int) -> str:
    notes = [count(number, "connection")] if number > 1 else []
    if sleeping:
        notes.append(f"{sleeping} asleep" if number > 1 else "asleep")
    return f"{host} ({', '.join(notes)})" if notes else host


def _trouble(server: Server, now: float) -> Iterator[str]:
    """Yields lines on the server's pin, crashes and warnings, with the command that mends each."""
    breaker, name = server.breaker, shlex.quote(server.name)
    reason = breaker.reason or "no reason was recorded"
    if server.state == ServerState.PINNED:
        yield f"- {server.name}: pinned off. `mcptop unpin {name}` lets it run again."
    elif breaker.state != BreakerState.CLOSED:
        span = f" in {format_duration(breaker.span)}" if breaker.span else ""
        crashes = count(breaker.crashes, "crash")
        look = f"`mcptop logs {name}` shows its stderr;"
        if could_not_launch(server):
            crashes, look = count(breaker.crashes, "failure"), "It could not be launched;"
        word = ServerState.TRIPPED if breaker.state == BreakerState.OPEN else ON_TRIAL
        yield f"! {server.name}: {word}{tripped_in(server)} after {crashes}{span}: {reason}"
        yield f"  {look} `mcptop reset {name}` tries again."
        if breaker.retry_at is not None and breaker.state == BreakerState.OPEN:
            wait = breaker.retry_at - now
            when = f"In {format_duration(wait)}, a" if wait > 0 else "A"
            yield f"  {when} client's next request gets one trial."
    elif has_failed_to_start(server):
        crashes = count(breaker.crashes, "recent crash")
        yield f"! {server.name}: its last start failed ({crashes}): {reason}"
    elif breaker.crashes:
        yield f"! {server.name}: {count(breaker.crashes, 'recent crash')}, the latest: {reason}"
    if breaker.advice:
        yield from _indented(breaker.advice)
    for warning in server.warnings:
        yield f"! {server.name}: {warning}"
