"""What every program in this folder needs: a self-destruct timer and a log of what it did."""

import json
import os
import signal
import sys
import time

LIFETIME = 300


def self_destruct(seconds: int) -> None:
    """Die of SIGALRM, even while spinning. The timer survives exec but not fork."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(max(seconds, 1))


def time_left() -> int:
    return int(signal.getitimer(signal.ITIMER_REAL)[0])


def fork() -> int:
    """Fork a child that dies no later than this process would."""
    seconds = time_left()
    if (pid := os.fork()) == 0:
        self_destruct(seconds)
    return pid


def linger() -> None:
    while True:
        time.sleep(3600)


def stop_self() -> None:
    """SIGSTOP. A stopped process never sees its timer, so an orphan stays to continue it."""
    from mcptop.process.identity import identify, is_alive
    from mcptop.process.signals import send_signal

    stopped = identify(os.getpid())
    deadline = time.monotonic() + time_left()
    if (child := os.fork()) == 0:
        # A child could not do it, since no signal is ever sent to an ancestor.
        if os.fork() == 0:
            self_destruct(int(deadline - time.monotonic()) + 5)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.closerange(0, 256)
            while stopped and is_alive(stopped):
                if time.monotonic() > deadline:
                    send_signal(stopped, signal.SIGCONT)
                time.sleep(0.1)
        os._exit(0)
    os.waitpid(child, 0)
    signal.raise_signal(signal.SIGSTOP)


def script_argv(name: str) -> list[str]:
    folder = os.path.dirname(os.path.abspath(__file__))
    return [sys.executable, "-I", "-S", os.path.join(folder, f"{name}.py")]


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def say(text: str) -> None:
    try:
        write_all(2, os.fsencode(text) + b"\n")
    except OSError:
        return


def record(log: str | None, event: str, **fields: object) -> None:
    """Append one JSON line, in a single write, since several processes share the file."""
    if log is not None:
        line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **fields})
        with open(log, "ab", buffering=0) as file:
            file.write(line.encode() + b"\n")
