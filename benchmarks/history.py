"""What a month of history costs on disk, and how long it takes to read.

Fifty servers with 40 tools each are played on a fast clock through the supervisor's own writer. All
are busy at every step, and crash at every third. Only the points that would still be kept at the
end are played, so every table is as full as it gets. The size is that of the file and its spare.

The times are those of the whole command, `history --json`, with no supervisor, in interleaved
rounds. The app's questions about the past are timed on the socket of a supervisor that has that
history, from connecting until the reply is decoded.
"""

import socket
import subprocess
import time
from functools import partial

from benchmarks.bench import MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import limit_row, ratio_row
from benchmarks.rounds import medians
from mcptop.control import messages
from tests.history.played import busy_month


def month(options):
    servers = options.pick(50, 10)
    with scratch() as bench:
        folder = bench.folder / "state"
        # The playing takes a while, and the last hour should still be full after it.
        busy_month(folder, time.time() + 60, servers).save(is_last=True)
        size = sum(file.stat().st_size for file in folder.iterdir())
        periods = {period: partial(_read, bench, period) for period in ("30d", "1h")}
        times = medians(periods, options.pick(7, 3))
        answers = _answer_times(bench, options.pick(15, 3))
    yield limit_row(f"30 days of {servers} busy servers, on disk", size / 1e6, 40, "MB")
    figures = times["30d"], times["1h"], "ms"
    yield ratio_row("`history --since 30d`", *figures, "`--since 1h`", at_most=2)
    for question, milliseconds in answers.items():
        yield limit_row(f"The app asks for {question}", milliseconds, 50, "ms")


def _answer_times(bench, rounds):
    """Returns the median milliseconds in which a supervisor answers each question."""
    bench.serve([])
    now, night = time.time(), 12 * 3600.0
    crash = _reply(bench, messages.GetCrashes()).crashes[-1]
    questions = {
        "the list of crashes": messages.GetCrashes(),
        "a crash record": messages.GetCrashes(server=crash.server, generation=crash.generation),
        "the stored servers": messages.GetStoredServers(span=night),
        "a past moment": messages.GetMoment(time=now - 600),
        "a past graph": messages.GetHistory(server=crash.server, span=night, until=now - 600),
        "past trends": messages.GetTrends(span=600, width=12, until=now - 600),
    }
    return medians({name: partial(_ask, bench, each) for name, each in questions.items()}, rounds)


def _reply(bench, question):
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as lines:
        link.connect(str(bench.folder / "state" / "control.sock"))
        link.sendall(messages.encode(messages.Hello()) + messages.encode(question))
        lines.readline()
        return messages.reply_decoder.decode(lines.readline())


def _ask(bench, question):
    began = time.perf_counter()
    reply = _reply(bench, question)
    milliseconds = (time.perf_counter() - began) * 1000
    if b"server-" not in messages.encode(reply) and not getattr(reply, "points", None):
        raise BenchmarkError(f"the answer to {question} is empty")
    return milliseconds


def _read(bench, period):
    began = time.perf_counter()
    command = bench.spawn([MCPTOP, "history", "--json", "--since", period], stdout=subprocess.PIPE)
    output, _ = command.communicate()
    if command.returncode or b'"footprint"' not in output:
        raise BenchmarkError(f"`history --since {period}` printed no point")
    return (time.perf_counter() - began) * 1000
