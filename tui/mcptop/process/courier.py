"""Carries a connection's half-sent messages from one supervisor to the next, in memory.

`python -I -S courier.py SOCKET SHIM` reads the bytes from stdin. Its stdout is a socket that
listens at the path SOCKET, and the first process to connect gets the bytes. The courier then exits.
It also exits when the shim with the identity SHIM has gone, or when no supervisor has come in time.
An older supervisor may run this file, so the path and the arguments never change.
"""

import os
import socket
import sys
import time

SUPERVISOR_TIMEOUT = 120.0
"""The courier waits this many seconds, which is longer than a shim looks for a supervisor."""
POLL_INTERVAL = 0.2
SEND_TIMEOUT = 10.0


def carry(path: str, shim: str) -> None:
    from mcptop.process.system.identity import is_alive

    data, deadline = sys.stdin.buffer.read(), time.monotonic() + SUPERVISOR_TIMEOUT
    listener = socket.socket(fileno=os.dup(1))
    listener.settimeout(POLL_INTERVAL)
    while time.monotonic() < deadline and (not shim or is_alive(shim)):
        try:
            caller, _ = listener.accept()
        except TimeoutError:
            continue
        caller.settimeout(SEND_TIMEOUT)
        caller.sendall(data)
        return
    # A supervisor that connects removes the socket itself, and may have put a new socket at the
    # path. So the courier removes the socket only if nobody came.
    os.unlink(path)


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    carry(*sys.argv[1:3])
