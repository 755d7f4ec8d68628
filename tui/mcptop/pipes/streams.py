"""Reads and writes fds from the event loop, without tasks and without ever blocking the loop."""

import asyncio
import errno
import fcntl
import math
import os
import select
import sys
import termios
import time
from collections import deque
from collections.abc import Callable
from typing import ClassVar

from mcptop.pipes import heap
from mcptop.pipes.turns import BURST, TURN, Debt, Work

CHUNK = len(heap.READ_BUFFER)
BULK = 8192
"""A read of this many bytes may be part of a large message."""
HIGH_WATER = 4 * 2**20
"""When this many bytes wait for a slow reader, whatever produces them is paused."""
FIRST_RETRY, LAST_RETRY = 0.001, 0.25
"""The shortest and the longest pause, in seconds, when polling for a condition with backoff."""
DRAIN_CHUNKS = 32
WRITES_PER_TURN = 128


def has_hung_up(fd: int) -> bool:
    """True if nobody is left to read what is written to `fd`."""
    poller = select.poll()
    # macOS reports nothing at all unless some event is asked for.
    poller.register(fd, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def report(error: Exception) -> None:
    """Passes an error to the loop's exception handler, as if it had escaped from a callback."""
    context = {"message": "a message could not be handled", "exception": error}
    asyncio.get_running_loop().call_exception_handler(context)


def _unread_bytes(fd: int) -> int:
    """Returns how many bytes wait in `fd`, or a generous guess if the system will not say."""
    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return DRAIN_CHUNKS * CHUNK


def _ignore(*_: object) -> bool:
    return False


class Reader:
    """Reads an fd, which it owns, and passes each chunk to `on_data`.

    After a chunk the reader stops reading for as long as `should_rest` returns True, which is how a
    slow consumer pushes back. If `on_data` only queues its chunk, `work` is that queue, and the
    reader has it handled in turns with other peers, as `turns.py` describes.
    """

    _debtors: ClassVar[set[Debt]] = set()

    def __init__(
        self,
        fd: int,
        on_data: Callable[[bytes], object],
        on_eof: Callable[[], None],
        should_rest: Callable[[], bool] = _ignore,
        work: Work | None = None,
    ) -> None:
        self._fd = fd
        self._on_data = on_data
        self._on_eof: Callable[[], object] = on_eof
        self._should_rest = should_rest
        self._work = work
        self._has_work_left = self._is_resting = False
        self._debt = Debt(self._debtors)
        self._loop = asyncio.get_running_loop()
        self._retry: asyncio.TimerHandle | None = None
        """The timer that resumes reading. It is set only while the loop is not polling the fd."""
        os.set_blocking(fd, False)
        self._loop.add_reader(fd, self._on_readable)

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    @property
    def is_resting(self) -> bool:
        """True if reading is paused because of `should_rest`."""
        return self._is_resting

    def drain(self) -> None:
        """Handles the bytes that are in the pipe now, and an EOF that follows them.

        Later bytes are left unread, because a surviving child process may write for ever.
        """
        remaining = _unread_bytes(self._fd) if self._fd >= 0 else -1
        self._finish_work()
        while self._fd >= 0 and remaining >= 0 and (data := self._read()):
            remaining -= len(data)
            self._on_data(data)
            self._finish_work()

    def close(self) -> None:
        if self._fd < 0:
            return
        if self._retry is not None:
            self._retry.cancel()
        self._loop.remove_reader(self._fd)
        fd, self._fd, self._retry, self._is_resting = self._fd, -1, None, False
        self._on_data = self._on_eof = self._should_rest = _ignore
        self._work = None
        os.close(fd)

    def _read(self) -> bytes:
        """Returns the next chunk, or no bytes. At EOF or on an error it closes the reader."""
        try:
            data = bytes(heap.READ_BUFFER[: os.readv(self._fd, (heap.READ_BUFFER,))])
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            on_eof = self._on_eof
            self.close()
            on_eof()
        return data

    def _finish_work(self) -> None:
        if self._work is not None:
            self._work.work(math.inf)

    def _on_readable(self) -> None:
        began = time.monotonic()
        # The CPU clock leaves out other programs' time, but costs a system call. So only a peer
        # in debt is timed by it.
        cpu = time.thread_time() if began < self._debt.paid_at else None
        if not (data := self._read()):
            return
        self._on_data(data)
        if len(data) >= BULK:
            heap.trim_when_quiet(self._loop)
        rest = self._take_turn(began, cpu)
        is_resting = self._should_rest()
        if is_resting or rest is not None:
            self._pause(rest or 0.0, is_resting)

    def _take_turn(self, began: float, cpu: float | None) -> float | None:
        """Handles queued lines for one turn.

        Returns the seconds for which to leave the fd alone, or None to go on reading.
        """
        work = self._work
        if work is None:
            return None
        rest = 0.0
        self._has_work_left = work.work(began + TURN)
        if work.take_noise():
            now = time.monotonic()
            cost = min(now - began, BURST) if cpu is None else time.thread_time() - cpu
            rest = self._debt.charge(cost, now)
        return rest if rest or self._has_work_left else None

    def _pause(self, rest: float, is_resting: bool) -> None:
        if self._fd >= 0:
            self._is_resting = is_resting
            self._loop.remove_reader(self._fd)
            delay = max(rest, FIRST_RETRY) if is_resting else rest
            self._retry = self._loop.call_later(delay, self._wake, FIRST_RETRY)

    def _wake(self, delay: float) -> None:
        """Ends a pause, or tries again after `delay` if `should_rest` still returns True."""
        self._is_resting = self._should_rest() and self._fd >= 0
        if self._is_resting:
            self._retry = self._loop.call_later(delay, self._wake, min(delay * 2, LAST_RETRY))
        elif self._fd >= 0:
            self._retry = None
            self._loop.add_reader(self._fd, self._on_readable)
            if self._has_work_left:
                rest = self._take_turn(time.monotonic(), time.thread_time())
                if rest is not None:
                    self._pause(rest, False)


class Writer:
    """Writes to an fd, which it owns, and queues what the other end does not take at once."""

    def __init__(self, fd: int) -> None:
        self.backlog = 0
        """The number of queued bytes."""
        self._fd = fd
        self._waiting: deque[memoryview] = deque()
        self._loop = asyncio.get_running_loop()
        self._prepare()

    @property
    def has_hung_up(self) -> bool:
        return self._fd < 0 or has_hung_up(self._fd)

    def write(self, data: bytes) -> bool:
        """Writes or queues `data`. Returns False if nobody reads, so no byte can have arrived."""
        if self._fd < 0:
            return False
        written = 0
        if not self._waiting:
            try:
                written = self._write(data)
            except BlockingIOError:
                pass
            except OSError:
                self.close()
                return False
            if written == len(data):
                return True
            self._loop.add_writer(self._fd, self._on_writable)
        self._waiting.append(memoryview(data)[written:])
        self.backlog += len(data) - written
        return True

    def close(self) -> None:
        """Closes the fd and drops the queued bytes."""
        if self._fd >= 0:
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd, self.backlog = -1, 0
            self._waiting.clear()

    def _prepare(self) -> None:
        os.set_blocking(self._fd, False)

    def _write(self, data: bytes | memoryview) -> int:
        return os.write(self._fd, data)

    def _on_writable(self) -> None:
        try:
            for _ in range(min(len(self._waiting), WRITES_PER_TURN)):
                written = self._write(self._waiting[0])
                self.backlog -= written
                if written < len(self._waiting[0]):
                    self._waiting[0] = self._waiting[0][written:]
                    return
                self._waiting.popleft()
        except BlockingIOError:
            return
        except OSError:
            self.close()
        else:
            if not self._waiting:
                self._loop.remove_writer(self._fd)
                heap.trim_when_quiet(self._loop)


class StderrWriter(Writer):
    """Writes to a host's stderr, and drops what does not fit, because some hosts never read it."""

    MAX_BACKLOG = 256 * 1024

    def write(self, data: bytes) -> bool:
        return self.backlog < self.MAX_BACKLOG and super().write(data)

    def _prepare(self) -> None:
        """Leaves the fd blocking: the host may share this open file, and would then get EAGAIN."""

    def _write(self, data: bytes | memoryview) -> int:
        blocking = os.get_blocking(self._fd)
        os.set_blocking(self._fd, False)
        try:
            return os.write(self._fd, data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # The stderr is a file on a full disk, which may have room again for the next line.
            return len(data)
        finally:
            os.set_blocking(self._fd, blocking)
