"""Checks the evidence on which a server is put to sleep, or kept awake."""

import shutil
from functools import partial
from pathlib import Path

from mcptop.cli.selftest.bench import Bench, Skip, Subject, expect, until
from mcptop.measure import evidence
from mcptop.process.system.identity import is_alive

IDLE_NODE = """
require('dns').lookup('localhost', () => console.log(process.pid))
process.stdin.resume().on('end', () => process.exit())
setTimeout(() => process.exit(), 60000)
"""


def _look(subject: Subject) -> evidence.Activity:
    return evidence.look([subject.pid], subject.pid)


def idle(bench: Bench) -> None:
    """A Python process that has only started shows nothing that would keep it awake."""
    expect(_look(bench.start("settle")).holds is None, "it seems to hold something")


def idle_node(bench: Bench) -> None:
    """A Node process that has only started shows nothing that would keep it awake."""
    process = bench.spawn([find_npm_program("node"), "-e", IDLE_NODE])
    assert process.stdout
    pid = int(process.stdout.readline())
    expect(evidence.look([pid], pid).holds is None, "it seems to hold something")


def find_npm_program(name: str) -> str:
    """Returns the path of `node` or `npx`. Raises Skip unless npm's own `npx` is in the PATH.

    A version manager's shim is not run, since it might download Node into the scratch home.
    """
    npx, program = shutil.which("npx"), shutil.which(name)
    if not npx or not program or Path(npx).resolve().name != "npx-cli.js":
        raise Skip("Node and npm's own npx are not in the PATH")
    return program


def holding(bench: Bench) -> None:
    """A watch, a lock, a written file, a named pipe, a listener and a connection each show."""
    port, path = bench.start(), bench.start()
    address = port.ask("listen")
    path.ask("listen", f"{bench.folder}/daemon")
    to_port, to_path = bench.start(), bench.start()
    to_port.ask("connect", address)
    to_path.ask("connect", f"{bench.folder}/daemon")
    path.ask("accept")
    signs = {
        "holds a file watch": bench.start("watch"),
        "holds a lock on locked": bench.start("lock"),
        "has written open for writing": bench.start("write"),
        "listens on the named pipe fifo": bench.start("read_fifo"),
        f"listens on port {address[1]}": port,
        "listens on daemon": path,
        f"is connected to 127.0.0.1:{address[1]}": to_port,
        "is connected to daemon": to_path,
    }
    missed = [sign for sign, subject in signs.items() if _look(subject).holds != sign]
    expect(not missed, f"not seen: {', '.join(missed)}")


def heartbeat(bench: Bench) -> None:
    """Rewriting one small file shows as work each time, and doing nothing does not."""
    subject, file = bench.start(), Path(bench.write("heartbeat", ""))

    def has_text(text: str) -> bool:
        return file.read_text() == text

    def has_written(before: evidence.Activity) -> bool:
        after = _look(subject)
        return after.written != before.written or evidence.has_written_data(before, after)

    for beat in ("the first beat", "the next beat", "the last beat"):
        before = _look(subject)
        # An answer would be a write too.
        subject.tell("rewrite", beat)
        until(partial(has_text, beat), "a file was not written")
        expect(has_written(before), f"{beat} does not show")
    until(lambda: not has_written(_look(subject)), "an idle process seems to write")


def sleep(bench: Bench) -> None:
    """An unused server sleeps and wakes, while one that holds a lock stays awake."""
    bench.write(".config/mcptop/config.toml", '[defaults]\nunused_timeout = "1s"\n')
    holder = bench.wrap("holder", bench.argv("lock"))
    unused = bench.wrap("unused", bench.argv())
    first = bench.track(unused.pid)
    until(lambda: not is_alive(first), "the unused server did not sleep")
    woken = unused.ask("facts")["pid"]
    bench.track(woken)
    expect(woken != unused.pid, "the server did not wake")
    expect(holder.ask("facts")["pid"] == holder.pid, "the server with a lock slept")
