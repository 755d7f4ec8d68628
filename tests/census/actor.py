"""Plays a server, a wrapper or a look-alike, under whatever name it is linked to.

Its part comes in the env, so that its arguments are free to be anything. Tests start hundreds
of these, so slow imports wait until a part needs them.
"""

import fcntl
import json
import os
import signal
import sys
import time

LIFETIME = 170


def move_stdio():
    """As the Python SDK's server does, inside its event loop."""
    import socket

    waker = socket.socketpair()
    fcntl.fcntl(0, fcntl.F_DUPFD, 3)
    fcntl.fcntl(1, fcntl.F_DUPFD, 3)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return waker


def start(child):
    import subprocess

    env = os.environ | {"PART": json.dumps(child["part"])}
    stdio = subprocess.DEVNULL if child.get("detached") else None
    return subprocess.Popen(child["argv"], env=env, stdin=stdio, stdout=stdio)


def main():
    signal.alarm(LIFETIME)
    part = json.loads(os.environ.get("PART", "{}"))
    held = []
    if part.get("ignore_term"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if part.get("fork_on_term"):
        signal.signal(signal.SIGTERM, lambda *_: os.fork())
    if part.get("listen"):
        import socket

        held.append(socket.create_server(("127.0.0.1", 0)))
    if part.get("move_stdio"):
        held.append(move_stdio())
    if part.get("ballast"):
        held.append(b"x" * part["ballast"])
    for _ in range(part.get("forks", 0)):
        if os.fork() == 0:
            signal.alarm(LIFETIME)
            signal.pause()
    held += map(start, part.get("children", ()))
    name = os.path.basename(sys.argv[0])
    with open(os.path.join(os.environ["STAGE"], "ready"), "a") as ready:
        ready.write(f"{os.getpid()} {name}\n")
    while part.get("spin"):
        pass
    time.sleep(part.get("seconds", LIFETIME))


main()
