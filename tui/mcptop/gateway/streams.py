"""Reading and writing fds from the event loop, without tasks and without ever blocking it."""

import asyncio
import os
import select
from collections import deque
from collections.abc import Callable

CHUNK = 65536
HIGH_WATER = 4 * 2**20
"""Bytes waiting for a reader, past which whatever feeds them is paused."""
FIRST_RETRY, LAST_RETRY = 0.001, 0.25
DRAIN_CHUNKS = 32


def has_hung_up(fd: int) -> bool:
    """Whether nobody is left to read what is written to `fd`."""
    poller = select.poll()
    # macOS reports nothing at all unless some event is asked for.
    poller.register(fd, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


class Reader:
    """Owns `fd`. It rests after a chunk for as long as `should_rest` says so."""

    def __init__(
        self,
        fd: int,
        on_data: Callable[[bytes], None],
        on_eof: Callable[[], None],
        should_rest: Callable[[], bool] = lambda: False,
    ) -> None:
        self._fd = fd
        self._on_data = on_data
        self._on_eof = on_eof
        self._should_rest = should_rest
        self._loop = asyncio.get_running_loop()
        self._retry: asyncio.TimerHandle | None = None
        os.set_blocking(fd, False)
        self._loop.add_reader(fd, self._on_readable)

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    @property
    def is_resting(self) -> bool:
        return self._retry is not None

    def drain(self) -> None:
        """Take what is in the pipe now. Bounded, since a survivor may keep writing."""
        for _ in range(DRAIN_CHUNKS):
            if self._fd < 0 or not self._read():
                return

    def close(self) -> None:
        if self._fd < 0:
            return
        if self._retry is not None:
            self._retry.cancel()
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        self._fd, self._retry = -1, None

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            self._on_eof()
            return False
        self._on_data(data)
        return True

    def _on_readable(self) -> None:
        if self._read() and self._should_rest() and self._fd >= 0:
            self._loop.remove_reader(self._fd)
            self._retry = self._loop.call_later(FIRST_RETRY, self._rest, FIRST_RETRY)

    def _rest(self, delay: float) -> None:
        resting = self._should_rest()
        if self._fd < 0:
            return
        if resting:
            self._retry = self._loop.call_later(delay, self._rest, min(delay * 2, LAST_RETRY))
        else:
            self._retry = None
            self._loop.add_reader(self._fd, self._on_readable)


class Writer:
    """Owns `fd`. What the other end does not take at once waits in `backlog`."""

    def __init__(self, fd: int) -> None:
        self.backlog = 0
        self._fd = fd
        self._waiting: deque[memoryview] = deque()
        self._loop = asyncio.get_running_loop()
        self._prepare()

    @property
    def has_hung_up(self) -> bool:
        return self._fd < 0 or has_hung_up(self._fd)

    def write(self, data: bytes) -> bool:
        """False if nobody reads any more, so that no byte of it can have arrived."""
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
        """Drops the backlog."""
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
            while self._waiting:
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
            self._loop.remove_writer(self._fd)


class StderrWriter(Writer):
    """To a host's stderr: it drops what a host does not read, since some never do."""

    MAX_BACKLOG = 256 * 1024

    def write(self, data: bytes) -> bool:
        return self.backlog < self.MAX_BACKLOG and super().write(data)

    def _prepare(self) -> None:
        """The host may share this open file, and would get EAGAIN if it stayed non-blocking."""

    def _write(self, data: bytes | memoryview) -> int:
        blocking = os.get_blocking(self._fd)
        os.set_blocking(self._fd, False)
        try:
            return os.write(self._fd, data)
        finally:
            os.set_blocking(self._fd, blocking)
