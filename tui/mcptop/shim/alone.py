"""Runs a wrapped server under a keeper when no supervisor can be reached.

The shim, `mcptop run`, wraps a server: a client launches the shim in the server's place. A keeper
is the small process that parents the server and ends all of its descendants.

The server writes straight to the client's stdout. Its stdin passes through a `CallRelay`, so that
the keeper learns of calls. The server is contained, but is not restarted.
"""

import os
import select
import socket
import sys
import threading
from functools import partial

from mcptop import home
from mcptop.process.calls import Calls
from mcptop.process.containment.family import Family
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch
from mcptop.process.spawning.lifeline import Orders, ReportHandler, detached, start_keeper
from mcptop.process.system.identity import identify_local
from mcptop.shim.call_relay import CallRelay

STOP_TIMEOUT = 4.0
NOT_STARTED = 127


def run(launch: Launch, name: str = "") -> int:
    """Runs the server and returns its exit code.

    If this process is killed, the keeper ends the server.
    """
    for fd in (0, 1):
        # An earlier supervisor may have left stdio non-blocking. On macOS too, this call succeeds
        # on a file and on /dev/null.
        os.set_blocking(fd, True)
    keeper, lifeline = start_keeper(partial(detached, stderr=None))
    with lifeline:
        orders = Orders(lifeline.sendall)
        marker = os.urandom(8).hex()
        stdin, to_server = os.pipe()
        orders.start(lifeline, [stdin, 1, 2], marker, STOP_TIMEOUT)
        os.close(stdin)
        orders.launch(launch)
        calls = Calls(home.state_folder(), name or os.fsdecode(os.path.basename(launch.argv[0])))
        orders.calls(calls.encode())
        family = Family(identify_local(keeper.pid), marker.encode(), [])
        relay = CallRelay(calls, family, orders, to_server)
        threading.Thread(target=relay.run, daemon=True).start()
        code = _follow(lifeline, _ExitTracker(family))
    keeper.wait()
    return code if code >= 0 else 128 - code


class _ExitTracker(ReportHandler):
    """Takes the server's pid and exit code from the keeper's reports."""

    def __init__(self, family: Family) -> None:
        self.code: int | None = None
        self._family = family

    def on_started(self, pid: int, keeper_pid: int) -> None:
        self._family.set_first_pid(pid)

    def on_failed(self, reason: str) -> None:
        print(f"mcptop: {reason}", file=sys.stderr)
        self.code = NOT_STARTED

    def on_exited(self, code: int) -> None:
        if self.code is None:
            self.code = code


def _follow(lifeline: socket.socket, tracker: _ExitTracker) -> int:
    """Reads the keeper's reports until the server has failed or gone, and returns its exit code."""
    reports = wire.Lines(lifeline)
    # After exit 0, a launcher's child may still be serving.
    while not tracker.code:
        if not reports.has_line and not _wait_for_report(lifeline, after_exit=tracker.code == 0):
            # The client has gone. The caller closes the lifeline, which makes the keeper tear down.
            return 0
        if (report := reports.read()) is None:
            return 1 if tracker.code is None else 0
        tracker.take_report(*report)
    return tracker.code


def _wait_for_report(lifeline: socket.socket, *, after_exit: bool) -> bool:
    """Waits until the keeper sends a report. Returns False if the client goes first."""
    while not select.select([lifeline], [], [], 0.5)[0]:
        # macOS watches only the directions asked for, and gives POLLHUP for either.
        poller = select.poll()
        poller.register(1, select.POLLOUT)
        if after_exit:
            poller.register(0, select.POLLIN)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
            return False
    return True
