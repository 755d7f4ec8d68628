"""Looking at supervised servers, and connecting to them, from a test."""

import socket

import psutil

from mcptop.control import messages
from tests.support.fixtures import mcptop_argv, records, server_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until

# The smallest server there is, for tests that start hundreds. It hangs while $1 exists.
TINY = """[ -e "$1" ] && exec sleep 120
read -r line; id=${line#*'"id":'}
printf '{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25"}}\\n' "${id%%,*}"
exec cat 3>&1 >/dev/null"""


def generations(sandbox, name, *states):
    server = sandbox.server(name)
    return [g for g in (server.generations if server else ()) if not states or g.state in states]


def ready(sandbox, name, after=0):
    """Wait for a ready generation with a number past `after`."""
    return until(
        lambda: [g for g in generations(sandbox, name, "ready") if g.number > after],
        f"{name} to be ready",
    )[-1]


def ended(sandbox, name, number=1):
    return until(
        lambda: [g for g in generations(sandbox, name, "ended") if g.number == number],
        f"{name} #{number} to end",
    )[0]


def kill_generations(sandbox, name):
    """Ends each ready generation of the server, as the user would."""
    for generation in generations(sandbox, name, "ready"):
        sandbox.ask(messages.Kill(server=name, generation=generation.number))
        ended(sandbox, name, generation.number)


def messages_of(sandbox, kind, server=None):
    return [event.message for event in sandbox.events(server) if event.kind == kind]


def logged_pids(log):
    """Of every server and helper that has written to a `--log` file."""
    return {line["pid"] for line in records(log) if line["event"] in ("start", "helper")}


def survivors(pids):
    return [pid for pid in pids if is_live(pid)]


def others(sandbox, *known):
    """The test's live processes, apart from the given Popens."""
    return [p for p in sandbox.descendants() if p.pid not in {process.pid for process in known}]


def fd_count(sandbox, supervisor):
    """With one connection of its own open, so that every earlier one has been seen to close."""
    process = psutil.Process(supervisor.pid)
    counts = []

    def is_steady():
        sandbox.ask(messages.Hello())
        counts.append(process.num_fds())
        return len(counts) >= 5

    until(is_steady)
    return min(counts)


def wrapped(sandbox, *flags, name="wrapped", argv=None, **options):
    """A raw client on `mcptop run`."""
    command = mcptop_argv("run", "--name", name, "--", *(argv or server_argv(*flags)))
    return sandbox.wire(command, **options)


def connected(sandbox, name, **options):
    return sandbox.wire(mcptop_argv("connect", name), **options)


def send_request(sandbox, request):
    """The open socket, for a request whose answer takes its time."""
    link = socket.socket(socket.AF_UNIX)
    sandbox.cleanup.callback(link.close)
    link.settimeout(60)
    link.connect(sandbox.socket)
    link.sendall(messages.encode(messages.Hello()) + messages.encode(request))
    # Its welcome, so that the request is known to have arrived.
    link.recv(1, socket.MSG_PEEK)
    return link
