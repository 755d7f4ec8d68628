"""Starts a supervisor on demand. When several processes try at once, a lock picks one."""

import fcntl
import os
import select
import sys
import time

from mcptop import home
from mcptop.process.system.primitives import socket
from mcptop.shim import confinement
from mcptop.shim.environment import minimal_env, own_env
from mcptop.shim.protocol import Refused, check_answer

START_LOCK = "start.lock"


def open_lock(name: str) -> int:
    return os.open(os.path.join(home.state_folder(), name), os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(fd: int) -> bool:
    """Takes the lock without waiting, and returns whether that worked.

    On Linux and macOS alike, the lock is shared with every `dup` and `fork` of the fd.
    """
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def answers(path: str) -> bool:
    """True if a process accepts connections on the socket at `path`."""
    probe = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        probe.setblocking(False)
        probe.connect(path)
    except OSError:
        return False
    finally:
        probe.close()
    return True


def start_supervisor(
    path: str,
    config: str,
    env: dict[bytes, bytes],
    deadline: float,
    *,
    for_wrapped: bool,
    by_shim: bool = False,
) -> bool:
    """Returns once a supervisor listens, with True if this call started it.

    Raises Refused if none starts by the deadline. With `by_shim`, a supervisor that is more
    confined than the caller is replaced.
    """

    def one_will_do() -> bool:
        return answers(path) and not (by_shim and confinement.is_freer_than_supervisor(path))

    try:
        home.make_private(home.state_folder())
        lock = open_lock(START_LOCK)
        try:
            while not try_lock(lock):
                if one_will_do():
                    return False
                if time.monotonic() > deadline:
                    raise Refused("another supervisor is starting, and is taking too long")
                time.sleep(0.02)
            if one_will_do():
                return False
            env = minimal_env(env) if for_wrapped else env | own_env()
            starter = "wrapped" if for_wrapped else "connect" if by_shim else "all"
            if by_shim:
                confinement.leave_note()
            _spawn([path, config, starter + ("+takeover" if answers(path) else "")], env, deadline)
            return True
        finally:
            os.close(lock)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        raise Refused(f"cannot start a supervisor: {subject}{error.strerror}") from None


def _spawn(arguments: list[str], env: dict[bytes, bytes], deadline: float) -> None:
    report, reporter = os.pipe()
    try:
        try:
            pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-m", "mcptop.supervisor", *arguments],
                env,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, reporter, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
            )
        finally:
            os.close(reporter)
        line = _read_report(report, deadline)
        # The supervisor forks at once, so that it is no host's child. This reaps the first process.
        os.waitpid(pid, os.WNOHANG if line is None else 0)
    finally:
        os.close(report)
    if line is None:
        raise Refused("the supervisor is taking too long to start")
    if not line:
        raise Refused("the supervisor exited as it started. `mcptop serve` shows why.")
    check_answer(line)


def _read_report(fd: int, deadline: float) -> bytes | None:
    """Returns the last line that the starting supervisor wrote, or None at the deadline."""
    line, poller = b"", select.poll()
    poller.register(fd, select.POLLIN)
    while poller.poll(max(deadline - time.monotonic(), 0) * 1000):
        if not (data := os.read(fd, 65536)):
            return line.splitlines()[-1] if line else b""
        line += data
    return None
