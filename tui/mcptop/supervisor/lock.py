"""Makes this process the only supervisor of a state folder, by a lock and a listening socket.

Whoever holds `supervisor.lock` may bind the socket, and writes the socket's path into that file. A
newcomer waits for the lock while its predecessor finishes its calls. If another supervisor still
answers, the newcomer gives up, or asks for a handover if the other was started on demand.
"""

import asyncio
import os
import socket
import stat
import time
from contextlib import suppress

from mcptop import home
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError
from mcptop.shim.starter import START_LOCK, open_lock, try_lock
from mcptop.supervisor.state.store import inode_of

LOCK = "supervisor.lock"
LOCK_TIMEOUT = 45.0
"""A predecessor gets this many seconds to finish its calls and end its servers."""
BACKLOG = 1024


class CannotStart(Exception):
    """This process cannot be the supervisor. The message tells the user why."""


class AlreadyRunning(CannotStart):
    """Another supervisor answers on the socket, and is not to be replaced."""


class SupervisorLock:
    """Owns the lock file and the listening control socket."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._listener: socket.socket | None = None
        self._lock: int | None = None
        self._socket_inode: int | None = None

    async def take(self, *, take_over: bool) -> socket.socket:
        """Takes the lock and returns the listening socket, or raises CannotStart.

        With `take_over`, a supervisor that was started on demand is asked to leave.
        """
        if len(os.fsencode(self.path)) > home.MAX_SOCKET_PATH:
            raise CannotStart(f"{self.path} is too long for a socket. Give a shorter --socket.")
        try:
            home.make_private(home.state_folder())
            if self.path == home.socket_path():
                home.make_private(os.path.dirname(self.path))
            starters = open_lock(START_LOCK)
            try:
                await self._win_lock(starters, take_over)
                self._listener = self._listen()
            finally:
                os.close(starters)
        except OSError as error:
            self.release()
            raise CannotStart(
                f"cannot use {error.filename or self.path}: {error.strerror}"
            ) from None
        return self._listener

    def missing(self) -> list[str]:
        """Returns the names of the socket and of the lock file, if they were deleted or
        replaced.
        """
        names = [] if self._has_socket() else [os.path.basename(self.path)]
        return names if self._has_lock() else [*names, LOCK]

    async def retake(self) -> socket.socket:
        """Makes the deleted files again, and returns the new listening socket.

        A supervisor that a shim has started meanwhile knows less than this one, and is asked to
        leave.
        """
        self.stop_listening()
        if not self._has_lock():
            self.release()
        try:
            return await self.take(take_over=True)
        except CannotStart:
            self.release()
            raise

    def _has_socket(self) -> bool:
        return self._listener is not None and inode_of(self.path) == self._socket_inode

    def _has_lock(self) -> bool:
        path = os.path.join(home.state_folder(), LOCK)
        return self._lock is not None and inode_of(path) == os.fstat(self._lock).st_ino

    async def _win_lock(self, starters: int, take_over: bool) -> None:
        """Waits until this process holds the lock and no other supervisor answers.

        `starters` is the fd of the lock that a shim takes before it starts a supervisor.
        """
        if self._lock is None:
            self._lock = open_lock(LOCK)
        deadline = time.monotonic() + LOCK_TIMEOUT
        client = ControlClient(self.path)
        while True:
            if take_over:
                # While this is held, no shim starts another supervisor in the gap.
                try_lock(starters)
            locked = try_lock(self._lock)
            with suppress(NoSupervisor, RefusedError):
                welcome = await client.hello()
                if not (take_over and welcome.on_demand):
                    raise AlreadyRunning(
                        f"a supervisor is already running (pid {welcome.pid}). "
                        "Use `mcptop attach`, or stop it with `mcptop shutdown`."
                    )
                await client.ask(messages.Shutdown(handover=True), messages.Done)
                continue
            if locked:
                break
            other = os.pread(self._lock, 1024, 0)
            if other not in (b"", os.fsencode(self.path)):
                raise CannotStart(
                    f"{home.state_folder()} is in use by the supervisor at {os.fsdecode(other)}. "
                    "Use that --socket, or another MCPTOP_HOME."
                )
            if time.monotonic() > deadline:
                raise CannotStart(f"another supervisor holds {home.state_folder()} and is silent.")
            await asyncio.sleep(0.02)
        with suppress(OSError):
            os.ftruncate(self._lock, 0)
            os.pwrite(self._lock, os.fsencode(self.path), 0)

    def _listen(self) -> socket.socket:
        with suppress(FileNotFoundError):
            if not stat.S_ISSOCK(os.lstat(self.path).st_mode):
                raise CannotStart(f"{self.path} exists and is not a socket. Move it away.")
            os.unlink(self.path)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        mask = os.umask(0o177)
        try:
            listener.bind(self.path)
            listener.listen(BACKLOG)
        except OSError:
            listener.close()
            raise
        finally:
            os.umask(mask)
        listener.setblocking(False)
        self._socket_inode = inode_of(self.path)
        return listener

    def stop_listening(self) -> None:
        if self._listener is None:
            return
        with suppress(OSError), self._listener:
            if self._has_socket():
                os.unlink(self.path)
        self._listener = None
        with suppress(OSError):
            if self._lock is not None:
                # The path is cleared so that a successor with another socket waits, not refuses.
                os.ftruncate(self._lock, 0)

    def release(self) -> None:
        self.stop_listening()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
