"""What one peer's flood, or its one huge line, costs the client of another server.

The bystander calls a wrapped echo server, and pauses 2 ms between calls. Without the pause most of
its calls would fall into the flood's rests, and flatter the median. Each flood alternates with a
quiet spell, and a figure is the median of the rounds. For a huge line the figure is the longest
call while that line was handled, again as the median of the rounds.
"""

import json
import select
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks import installs, routes
from benchmarks.bench import MCPTOP, free_port, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import limit_row, number, ratio_row

NOISY_SERVER = [installs.PYTHON, str(Path(__file__).with_name("noisy_server.py"))]
NOISY_HOST = [installs.PYTHON, str(Path(__file__).with_name("noisy_host.py"))]
PAUSE = 0.002
CROWD = 20
HUGE = 10_000_000

LOG_LINE = b"INFO " + b"e" * 74 + b"\n"
NOTIFICATION = b'{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"%s"}}'
PING = b'{"jsonrpc":"2.0","id":%d,"method":"ping"}'


def block(line):
    return line * (2**16 // len(line))


def floods():
    """What is sent over and over, from where, and by how many."""
    yield "log lines on stdout", block(LOG_LINE), "stdout", 1
    yield "`y` lines on stdout", block(b"y\n"), "stdout", 1
    yield "notifications", block(NOTIFICATION % (b"x" * 40) + b"\n"), "stdout", 1
    yield "stderr", block(LOG_LINE), "stderr", 1
    yield f"stderr from {CROWD} servers", block(LOG_LINE), "stderr", CROWD
    yield "a client's pings", b"".join(PING % id + b"\n" for id in range(1500)), "client", 1


def huge_lines():
    yield "array of zeros", b"[0" + b",0" * (HUGE // 2) + b"]"
    yield "array of zeros and a NaN", b"[NaN" + b",0" * (HUGE // 2) + b"]"
    yield "batch of 1,000 messages", b"[%s]" % b",".join([NOTIFICATION % (b"x" * 10_000)] * 1000)
    yield "object", b"{%s}" % b",".join(b'"%d":0' % n for n in range(HUGE // 10))
    yield "line that is not JSON", b'{"a":[0' + b",0" * (HUGE // 2)


class Noise:
    def __init__(self, bench):
        port, token = free_port(), bench.folder / "state" / "token"
        bench.serve(["noisy"], "--http", str(port), argv=NOISY_SERVER)
        bench.until(token.exists, "the HTTP token")
        self._http = {"port": port, "token": token.read_text().strip()}
        self._file = bench.folder / "noise"
        argv = [*NOISY_HOST, str(CROWD), MCPTOP, "run", "--name", "loud", "--", *NOISY_SERVER]
        self._host = bench.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        bench.cleanup.callback(self._host.stdin.close)
        bench.cleanup.callback(self._host.stdout.close)
        self.finish()

    def start(self, data, source, peers=1, seconds=0):
        self._file.write_bytes(data)
        order = {"source": source, "peers": peers, "seconds": seconds, "http": self._http}
        self._host.stdin.write(json.dumps(order | {"path": str(self._file)}).encode() + b"\n")

    def is_over(self):
        return bool(select.select([self._host.stdout], [], [], 0)[0])

    def finish(self):
        """The bytes that got through."""
        if not (line := self._host.stdout.readline()):
            raise BenchmarkError("the noisy host has exited")
        return int(line)


def calls_until(client, is_over):
    """Each call's milliseconds."""
    samples = []
    while not samples or not is_over():
        samples.append(1000 * client.call())
        time.sleep(PAUSE)
    return samples


def p50_for(client, seconds):
    end = time.monotonic() + seconds
    return statistics.median(calls_until(client, lambda: time.monotonic() > end))


def bystander(options):
    rounds, seconds = options.pick(5, 1), options.pick(1, 0.7)
    with scratch() as bench:
        noise, client = Noise(bench), routes.run(bench)
        for name, data, source, peers in floods():
            quiet, loud, rates = [], [], []
            for _ in range(rounds):
                quiet.append(p50_for(client, seconds / 2))
                began = time.monotonic()
                noise.start(data, source, peers, seconds)
                loud.append(p50_for(client, seconds))
                rates.append(noise.finish() / 1e6 / (time.monotonic() - began))
            measure = f"a bystander's p50 beside {name} ({number(statistics.median(rates))} MB/s)"
            figures = statistics.median(loud), statistics.median(quiet), "ms"
            yield ratio_row(measure, *figures, "its quiet p50", at_most=3)
        for source in ("stdout", "client", "HTTP client"):
            waits = {}
            for name, line in huge_lines():
                longest = []
                for _ in range(options.pick(3, 1)):
                    noise.start(line + b"\n", source)
                    longest.append(max(calls_until(client, noise.is_over)))
                    noise.finish()
                waits[name] = statistics.median(longest)
            worst, sender = max(waits, key=waits.get), source.replace("stdout", "server")
            measure = f"longest call beside one {sender}'s 10 MB line (the worst: {worst})"
            yield limit_row(measure, waits[worst], 250, "ms")
