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
    stdio = subprocess.PIPE if child["part"].get("piped") else stdio
    return subprocess.Popen(child["argv"], env=env, stdin=stdio, stdout=stdio)


def staged(name):
    return os.path.join(os.environ["STAGE"], name)


def listen(kind):
    """Greets each client, and keeps its connection."""
    import _thread
    import socket

    if kind == "unix":
        address = staged(f"{os.getpid()}.sock")
        listener = socket.create_server(address, family=socket.AF_UNIX)
    else:
        listener = socket.create_server(("127.0.0.1", 0))
        address = str(listener.getsockname()[1])
    with open(staged(f"{os.getpid()}.address"), "w") as file:
        file.write(address)

    def serve(links):
        while True:
            links.append(listener.accept()[0])
            links[-1].send(b"!")

    _thread.start_new_thread(serve, ([],))


def write_results(how):
    """A byte at a time. One that keeps its file open also has a pipe that could wake it."""
    kept = os.pipe() if how == "open" else None
    with open(staged(f"{os.getpid()}.results"), "ab", buffering=0) as file:
        while kept:
            file.write(b"x")
            time.sleep(0.1)
    while True:
        with open(file.name, "ab") as file:
            file.write(b"x")
        time.sleep(0.1)


def run_timer():
    """Wakes itself as an event loop does, with a log open that it does not write."""
    read, write = os.pipe()
    with open(staged(f"{os.getpid()}.log"), "w") as log:
        os.utime(log.name, (0, 0))
        while True:
            time.sleep(0.1)
            os.write(write, b"\0")
            os.read(read, 1)


def take_call(how):
    """Waits for one line, and answers it or starts the child that it describes."""
    line = sys.stdin.readline()
    started = start(json.loads(line)) if how == "start" else os.write(1, line.encode())
    open(staged("called"), "w").close()
    return started


def tell_signal(number, _):
    with open(staged("signals"), "a") as file:
        file.write(f"{os.getpid()} {number}\n")


def main():
    signal.alarm(LIFETIME)
    part = json.loads(os.environ.get("PART", "{}"))
    held = []
    if part.get("ignore_term"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if part.get("fork_on_term"):
        signal.signal(signal.SIGTERM, lambda *_: os.fork())
    if part.get("listen"):
        listen(part["listen"])
    if part.get("tell_signals"):
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCONT):
            signal.signal(number, tell_signal)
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
    with open(staged("ready"), "a") as ready:
        ready.write(f"{os.getpid()} {name}\n")
    if part.get("on_call"):
        held.append(take_call(part["on_call"]))
    if part.get("write"):
        write_results(part["write"])
    if part.get("timer"):
        run_timer()
    while part.get("spin"):
        pass
    time.sleep(part.get("seconds", LIFETIME))


main()
