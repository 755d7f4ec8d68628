"""Measures what a flood from one server or client costs the client of another server.

The bystander calls a wrapped echo server, and pauses 2 ms between calls. Without the pause most of
its calls would fall into the flood's rests, and flatter the median. Each flood follows a quiet
spell, and the figure is that of the flood that costs most.
"""

import json
import os
import shlex
import signal
import statistics
import subprocess
import time
from contextlib import contextmanager

from benchmarks import installs, routes
from benchmarks.bench import MCPTOP, scratch
from benchmarks.clients import HANDSHAKE
from benchmarks.errors import BenchmarkError
from benchmarks.report import ratio_row
from tests.support.fixtures import CHECKOUT

NOISY_SERVER = [installs.PYTHON, str(CHECKOUT / "tests/gateway/noisy_server.py")]
PAUSE = 0.002
LONGEST_FLOOD = 60
MAX_RATIO = 3
BLOCK = 2**16


def _line(method, params, **id):
    return json.dumps({"jsonrpc": "2.0", **id, "method": method, "params": params}) + "\n"


LOG_LINE = f"INFO {'e' * 74}\n"
FLOODS = {
    "log lines on stdout": (LOG_LINE, "stdout", 1),
    "one-letter lines on stdout": ("y\n", "stdout", 1),
    "notifications": (_line("notifications/message", {"data": "x" * 40}), "stdout", 1),
    "stderr": (LOG_LINE, "stderr", 1),
    "stderr from 20 servers": (LOG_LINE, "stderr", 20),
    "a client's pings": ("".join(_line("ping", {}, id=n) for n in range(1000)), "client", 1),
}
"""Each flood has a text that is sent over and over, its source, and a number of senders."""


def floods(options):
    with scratch() as bench:
        client, medians = routes.run(bench), {}
        for name, flood in FLOODS.items():
            quiet = _median_call(client, options.pick(1, 0.3))
            with _flooding(bench, *flood):
                medians[name] = _median_call(client, options.pick(2, 0.5)), quiet
        worst = max(medians, key=lambda name: medians[name][0] / medians[name][1])
        yield ratio_row(f"A call beside the worst flood: {worst}", *medians[worst], "ms", MAX_RATIO)


def _median_call(client, seconds):
    """Returns the median milliseconds of the calls that fit in that time."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        samples.append(1000 * client.call())
        time.sleep(PAUSE)
    return statistics.median(samples)


@contextmanager
def _flooding(bench, text, source, senders):
    """Enters once every sender's flood is getting through, and leaves when its server has gone."""
    script, before = _host_script(bench, text, source), bench.processes().keys()
    hosts = [bench.spawn(["/bin/sh", "-c", script], stdout=subprocess.PIPE) for _ in range(senders)]
    if not all(host.stdout.readline() == b"%d\n" % BLOCK for host in hosts):
        raise BenchmarkError(f"a flood from {source} did not get through")
    yield
    for host in hosts:
        if host.poll() is not None:
            raise BenchmarkError(f"a flood from {source} ended early")
        os.killpg(host.pid, signal.SIGKILL)
        host.communicate()
    bench.until(lambda: bench.processes().keys() <= before, "the flood to end", pause=0.1)


def _host_script(bench, text, source):
    """Returns a host as a shell pipeline, so that it takes no time from the bystander's process.

    The host prints a count of bytes once that many have come through, and discards the rest.
    """
    (noise := bench.folder / "noise").write_text(text * max(BLOCK // len(text), 1))
    opening = _line("initialize", HANDSHAKE, id="hello") + _line("notifications/initialized", {})
    if source == "client":
        then = ["timeout", "--foreground", str(LONGEST_FLOOD), "sh", "-c"]
        then += ['while cat "$0"; do :; done', str(noise)]
    else:
        order = {"path": str(noise), "fd": 1 if source == "stdout" else 2, "seconds": LONGEST_FLOOD}
        opening += _line("flood", order, id="flood")
        then = ["sleep", str(LONGEST_FLOOD)]
    shim = [MCPTOP, "run", "--name", "loud", "--", *NOISY_SERVER]
    return (
        f"{{ printf %s {shlex.quote(opening)}; {shlex.join(then)}; }} | {shlex.join(shim)} 2>&1"
        f" | {{ head -c {BLOCK} | wc -c; cat >/dev/null; }}"
    )
