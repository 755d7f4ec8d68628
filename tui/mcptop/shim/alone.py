"""Running a wrapped server without a supervisor: under a keeper, on the caller's own stdio."""

import os
import select
import socket
import subprocess
import sys

from mcptop.process import wire
from mcptop.process.launch import Launch, keeper_argv

STOP_TIMEOUT = 4.0
NOT_STARTED = 127


def run(launch: Launch) -> int:
    """Returns the server's exit code. If this process is killed, the keeper ends the server."""
    for fd in (0, 1):
        # An earlier supervisor may have left them non-blocking.
        os.set_blocking(fd, True)
    lifeline, theirs = socket.socketpair()
    with lifeline:
        with theirs:
            keeper = subprocess.Popen(
                [*keeper_argv(), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        start = wire.encode("start", os.urandom(8).hex(), STOP_TIMEOUT)
        wire.send_with_fds(lifeline, start, [0, 1, 2])
        lifeline.sendall(launch.encode())
        code = _follow(lifeline)
    keeper.wait()
    return code if code >= 0 else 128 - code


def _follow(lifeline: socket.socket) -> int:
    reports, code = wire.Lines(lifeline), None
    while True:
        if not reports.has_line and not _wait_for_report(lifeline, after_exit=code is not None):
            # The client has gone. A closed lifeline is the keeper's cue.
            return code or 0
        match reports.read():
            case None:
                return 1 if code is None else code
            case ("failed" | "starved", [reason]):
                print(f"mcptop: {os.fsdecode(reason)}", file=sys.stderr)
                return NOT_STARTED
            case ("exited", [status]) if code is None:
                # After exit 0, a launcher's child may still be serving.
                if (code := int(status)) != 0:
                    return code


def _wait_for_report(lifeline: socket.socket, *, after_exit: bool) -> bool:
    """False if the client goes first."""
    while not select.select([lifeline], [], [], 0.5)[0]:
        poller = select.poll()
        poller.register(1, select.POLLOUT)
        if after_exit:
            poller.register(0, select.POLLIN)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
            return False
    return True
