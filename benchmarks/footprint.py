"""What mcptop costs while nothing happens: memory, and the supervisor's CPU time.

Memory is PSS, which divides a shared page among the processes that map it, so it falls as siblings
are added. It is read twice, under a supervisor without HTTP: with one wrapped server, the worst
case, and with 20, where a shim's and a keeper's figures are medians. Every connection has made a
call and then rested. The benchmark and the echo servers share the interpreter's pages too, as any
other Python on the machine would.

It is also read 3 s after five calls of 8 MiB: through `run` and `connect`, both ways and as results
only. The figure is the largest of the four, since what the heap keeps depends on the order.

Side by side, a gateway's memory is that of all its own processes for one client, without the
server: for `run`, the supervisor, the shim and the keeper.

Idle CPU time is that of a supervisor with 20 configured servers and no client, and of any child
that it reaps, from 20 s after they are ready. It is the total over one span, since a median would
leave out periodic work.
"""

import os
import statistics
import time
from itertools import product

from benchmarks import routes, usage
from benchmarks.bench import ECHO, SERVERS, scratch, server_names
from benchmarks.calls import LARGE
from benchmarks.echo_server import fill
from benchmarks.report import Comparison, Row, limit_row, number

REST = 1.5
LARGE_CALLS = 5
LARGE_REST = 3
IDLE_LIMIT = 0.1


def memory(options):
    for count in (1, SERVERS):
        with scratch() as bench:
            supervisor = bench.serve([])
            clients = [routes.run(bench, name) for name in server_names(count)]
            for client in clients:
                client.call()
            time.sleep(REST)
            among = f"{count} wrapped server{'s' * (count > 1)}"
            for what, pids, limit in (
                ("waiting shim", [client.process.pid for client in clients], 1),
                ("keeper", usage.keepers(os.getpid()), 4),
                ("idle supervisor without HTTP", [supervisor.pid], 25),
            ):
                size = statistics.median(map(usage.pss, pids))
                yield limit_row(f"PSS, {what}, {among}", size, limit, "MiB")
    yield limit_row("PSS, idle supervisor after 8 MB messages", _after_large_messages(), 25, "MiB")
    sizes = {
        "`run`": _own_memory(routes.run, serving=[]),
        "`connect`": _own_memory(routes.connect, serving=[routes.SHARED]),
        "HTTP": _own_memory(routes.http),
    }
    peers = routes.PEERS | routes.RIVALS if options.peers else {}
    sizes |= {name: _own_memory(route) for name, route in peers.items()}
    yield Comparison("gateways", "own PSS with one client, MiB", sizes)


def _after_large_messages():
    text, sizes = fill(LARGE), []
    echoed = {"name": "echo", "arguments": {"text": text}}
    filled = {"name": "fill", "arguments": {"size": LARGE}}
    with scratch() as bench:
        supervisor = bench.serve([routes.SHARED])
        for client, params in product((routes.run(bench), routes.connect(bench)), (echoed, filled)):
            for _ in range(LARGE_CALLS):
                client.call(params, text)
            time.sleep(LARGE_REST)
            sizes.append(usage.pss(supervisor.pid))
    return max(sizes)


def _own_memory(route, serving=None):
    with scratch() as bench:
        if serving is not None:
            bench.serve(serving)
        route(bench).call()
        time.sleep(REST)
        return sum(usage.pss(pid) for pid in usage.descendants(os.getpid()) if not _is_echo(pid))


def _is_echo(pid):
    with open(f"/proc/{pid}/cmdline") as file:
        return file.read().split("\0")[:-1] == ECHO


def idle(options):
    seconds = options.pick(40, 10)
    with scratch() as bench:
        supervisor = bench.serve(server_names())
        time.sleep(options.pick(20, REST))
        keepers = usage.keepers(supervisor.pid)
        groups = {"supervisor": lambda: [supervisor.pid], "keepers": lambda: keepers}
        shares = usage.shares_of_a_core(groups, seconds)
    yield Row(
        f"idle supervisor, {SERVERS} servers, nobody attached, over {seconds} s",
        f"under {IDLE_LIMIT}% of a core",
        f"{number(shares['supervisor'])}%: {number(shares['supervisor'] / IDLE_LIMIT)}x "
        f"(all keepers: {number(shares['keepers'])}%)",
        shares["supervisor"] < IDLE_LIMIT,
    )
