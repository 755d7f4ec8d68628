"""Checks what is assumed of fds: counting them, passing them, and finding their other ends."""

import asyncio
import fcntl
import os
import socket
import tty

from mcptop import home
from mcptop.census.recognise.table import ProcessTable
from mcptop.census.recognise.wiring import Ends, Wiring
from mcptop.cli.selftest.bench import Bench, Failure, expect, until
from mcptop.measure.backend import current_system
from mcptop.measure.meter import ASSUMED_FD_LIMIT, FD_TABLE_STEP
from mcptop.pipes.streams import StderrWriter, has_hung_up
from mcptop.process.containment.wardens import Wardens
from mcptop.process.in_use import outside_connections
from mcptop.process.spawning import wire
from mcptop.process.spawning.npx_choice import lock_folder
from mcptop.process.system.channels import Channels
from mcptop.process.system.peer import peer_of

FLOOD = 100_000
"""No terminal buffers so many bytes."""


def fd_counts(bench: Bench) -> None:
    """A process's fds are counted, and a limit above 256 shows before it is reached."""
    measured = current_system()
    for limit in (ASSUMED_FD_LIMIT, 4 * ASSUMED_FD_LIMIT):
        subject = bench.start()
        before = measured.fd_count(subject.pid) or 0
        subject.ask("open_files", FD_TABLE_STEP, limit)
        gained = (measured.fd_count(subject.pid) or 0) - before
        expect(gained == FD_TABLE_STEP, f"{FD_TABLE_STEP} fds were counted as {gained}")
        room = measured.fd_room(subject.pid) or 0
        is_right = (room > ASSUMED_FD_LIMIT) == (limit > ASSUMED_FD_LIMIT)
        expect(is_right, f"a limit of {limit} showed as room for {room}")
    with open(os.devnull) as file:
        expect(str(file.fileno()) in os.listdir("/dev/fd"), "/dev/fd does not list an open fd")


def pipes(bench: Bench) -> None:
    """The holder of a pipe's other end is found, and so is a pipe that nobody holds."""
    subject = bench.start()
    helper = subject.ask("start_helper")
    bench.track(helper)
    sharers = Channels([subject.pid, helper]).sharers
    expect({subject.pid, helper} in map(set, sharers), "a shared pipe does not show")

    def ends() -> Ends | None:
        wiring = Wiring(ProcessTable(current_system(), subject.pid))
        return wiring.ends(helper, subject.pid, {helper}) if helper in wiring.wires else None

    expect((live := ends()) and live.writer == subject.pid, "a pipe's writer is not found")
    expect(live and not live.stdin_hung_up, "a pipe that is held counts as hung up")
    subject.stdin.close()
    subject.process.wait()
    files = current_system().open_files([helper])
    stdin = files.target(helper, 0) or ""
    expect(files.is_hung_up(helper, 0, stdin, reading=True), "a pipe's hang-up does not show")


def connections(bench: Bench) -> None:
    """A daemon's port is seen, and so is the process that uses its port or socket."""
    client = bench.start()
    for kind, path in (("port", ""), ("socket", f"{bench.folder}/daemon")):
        daemon = bench.start()
        client.ask("connect", daemon.ask("listen", path))
        daemon.ask("accept")
        peers = [each.peer for each in outside_connections([daemon.pid], {daemon.pid}, Wardens())]
        expect(peers == [client.pid], f"the user of a {kind} is not found")
        listens = current_system().open_files([daemon.pid]).listens(daemon.pid)
        expect(listens == (kind == "port"), f"a listening {kind} is misread")


def sockets(bench: Bench) -> None:
    """A socket with the longest path names its peer, passes fds, and shows a hang-up."""
    path, stack = f"{bench.folder}/".ljust(home.MAX_SOCKET_PATH, "s"), bench.cleanup
    listener = stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
    subject = bench.start()
    subject.ask("connect", path)
    accepted = stack.enter_context(listener.accept()[0])
    expect(peer_of(accepted) == (os.geteuid(), subject.pid), "a socket's peer is wrong")
    ours, theirs = map(stack.enter_context, socket.socketpair())
    wire.send_with_fds(ours, b"x", [subject.stdin.fileno()])
    fds = wire.receive_with_fds(theirs)[1]
    for fd in fds:
        stack.callback(os.close, fd)
    expect(len(fds) == 1, "an fd was lost on its way")
    ends = (fds[0], accepted.fileno())
    expect(not any(map(has_hung_up, ends)), "poll shows a hang-up that has not happened")
    subject.tell("crash", 1)
    until(lambda: all(map(has_hung_up, ends)), "poll does not show a hang-up")


def folder_lock(bench: Bench) -> None:
    """A folder can be locked, so that two npx installs take turns."""
    folder = os.fsencode(bench.folder)
    bench.cleanup.callback(os.close, lock_folder(folder, fcntl.LOCK_EX))
    try:
        os.close(lock_folder(folder, fcntl.LOCK_SH))
    except BlockingIOError:
        return
    raise Failure("a locked folder was locked again")


def terminal(bench: Bench) -> None:
    """A log that fills a terminal goes on once the terminal is read."""
    screen, stderr = os.openpty()
    bench.cleanup.callback(os.close, screen)
    tty.setraw(stderr)
    os.set_blocking(screen, False)

    async def flood() -> None:
        writer, shown = StderrWriter(stderr), 0
        try:
            writer.write(b"x" * FLOOD)
            expect(writer.backlog, "nothing was held back for a full terminal")
            while shown < FLOOD:
                await asyncio.sleep(0.001)
                try:
                    shown += len(os.read(screen, FLOOD))
                except BlockingIOError:
                    continue
        finally:
            writer.close()

    asyncio.run(flood())
