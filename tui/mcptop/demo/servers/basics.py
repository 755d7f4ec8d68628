"""Gives the programs in this folder a self-destruct timer, a log and a few process helpers."""

import json
import os
import signal
import sys
import time

LIFETIME = 300


def self_destruct(seconds: int) -> None:
    """Makes this process die of SIGALRM, even while spinning. The timer survives exec, not fork."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(max(seconds, 1))


def time_left() -> int:
    """Returns the seconds until this process self-destructs."""
    return int(signal.getitimer(signal.ITIMER_REAL)[0])


def fork() -> int:
    """Forks a child that self-destructs when this process would."""
    seconds = time_left()
    if (pid := os.fork()) == 0:
        self_destruct(seconds)
    return pid


def sleep_forever() -> None:
    """Sleeps until the process is killed."""
    while True:
        time.sleep(3600)


def stop_self() -> None:
    """Stops this process with SIGSTOP.

    A stopped process never sees its timer, so an orphan stays behind to continue it at its
    deadline.
    """
    from mcptop.process.system.identity import identify, is_alive
    from mcptop.process.system.signals import send_signal

    stopped = identify(os.getpid())
    deadline = time.monotonic() + time_left()
    if (child := os.fork()) == 0:
        # The second fork makes an orphan, because `send_signal` never signals an ancestor.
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


def limit_fds(soft: int) -> None:
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def script_argv(name: str) -> list[str]:
    """Returns the command line that runs another program of this folder."""
    folder = os.path.dirname(os.path.abspath(__file__))
    return [sys.executable, "-I", "-S", os.path.join(folder, f"{name}.py")]


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def say(text: str) -> None:
    """Writes a line to stderr, ignoring the error if stderr is closed."""
    try:
        write_all(2, os.fsencode(text) + b"\n")
    except OSError:
        return


def record(log: str | None, event: str, **fields: object) -> None:
    """Appends one JSON line to `log`, in a single write, since several processes share the file."""
    if log is not None:
        line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **fields})
        with open(log, "ab", buffering=0) as file:
            file.write(line.encode() + b"\n")
