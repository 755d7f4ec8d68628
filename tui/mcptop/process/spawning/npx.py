"""Starts an npx server so that npm does not stay in memory as its parent.

npm starts as it would without mcptop, but Node first loads `npx_hook.cjs` into it. npm reads its
own settings, asks its registry and runs install scripts as ever. Where it would start the server,
the hook writes the command line, cwd and environment to a socket, and npm exits. The keeper then
starts that command on the same stdio. If npm exits without having chosen, its exit is the server's.

The hook also names the folder in npm's cache that npm is about to use, and waits. The keeper locks
that folder until npm has exited, since two installs into one folder damage it. A server that waits
for a login therefore holds no lock.
"""

import fcntl
import os
import time

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import MARKER, Launch, LaunchError
from mcptop.process.spawning.npx_choice import NpxChoice, lock_folder
from mcptop.process.spawning.start import close_stdio, spawn_and_report, start_server
from mcptop.process.system.limits import raise_fd_limit
from mcptop.process.system.primitives import socket

HOOK = os.path.join(os.path.dirname(os.fsencode(__file__)), b"npx_hook.cjs")
NPM_PROGRAMS = (b"npx-cli.js", b"npm-cli.js", b"volta-shim", b"mise")
"""These are npm's own scripts, and the version managers that only choose which npm runs."""
NODE_FD_LIMITS = (2**20, 10240)
"""Node raises its soft fd limit so far, and a server inherits that from npm."""
LOCK_TIMEOUT = 60.0
"""After so many seconds the holder of a folder is taken to hang, and npm goes on without a lock."""
LOCK_PAUSE = 0.02


def is_npx(launch: Launch) -> bool:
    """True if the command is npm's own `npx` or `npm exec`, perhaps behind `env NAME=VALUE`.

    Any other program of that name may confine what it runs, which the keeper must not undo.
    """
    argv = list(launch.argv)
    if os.path.basename(argv[0]) == b"env":
        del argv[0]
        while argv and b"=" in argv[0] and not argv[0].startswith((b"-", b"PATH=")):
            del argv[0]
    name = os.path.basename(argv[0]) if argv else b""
    if name != b"npx" and (name != b"npm" or argv[1:2] not in ([b"exec"], [b"x"])):
        return False
    try:
        program = os.path.join(launch.cwd, Launch(argv, launch.env).find_program(launch.cwd))
    except LaunchError:
        return False
    folder, file = os.path.split(os.path.realpath(program))
    # asdf and nodenv keep a script for each program in a folder named `shims`.
    is_npm = file in NPM_PROGRAMS or os.path.basename(folder) == b"shims"
    # Node cannot open a file whose path is not UTF-8.
    return is_npm and os.access(HOOK.decode(errors="replace").encode(), os.R_OK)


def start_npx(
    lifeline: wire.Lines, launch: Launch, earlier_choice: bytes
) -> "tuple[int | None, NpmRun | None]":
    """Starts the earlier choice if that is current, and otherwise npm.

    Returns the new pid, which is None on failure, and the run of npm if there is one to follow.
    """
    if choice := NpxChoice.if_current(earlier_choice, launch):
        choice.command.env[MARKER] = launch.env[MARKER]
        return _start_choice(lifeline, choice, launch), None
    try:
        ours, theirs = socket.socketpair()
    except OSError:
        return start_server(lifeline, launch), None
    pid = spawn_and_report(lifeline, _with_hook(launch), theirs.fileno())
    theirs.close()
    if pid is None:
        close_stdio(lifeline)
        return None, None
    return pid, NpmRun(lifeline, launch, ours)


def _with_hook(launch: Launch) -> Launch:
    """Returns the launch with the hook in NODE_OPTIONS, from where the hook removes itself."""
    option = b'--require "%s"' % HOOK.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    users = launch.env.get(b"NODE_OPTIONS")
    options = option if users is None else option + b" " + users
    return Launch(launch.argv, {**launch.env, b"NODE_OPTIONS": options}, launch.cwd)


def _start_choice(lifeline: wire.Lines, choice: NpxChoice, original: Launch) -> int | None:
    """Starts what npm chose, and reports the choice so that a wake can use it again."""
    raise_fd_limit(NODE_FD_LIMITS)
    pid = start_server(lifeline, choice.command)
    lifeline.report("npm", choice.npm_size)
    if encoded := choice.encode(original):
        lifeline.report("choice", encoded)
    return pid


class NpmRun:
    """Follows npm until its exit, and holds the server's stdio in the meantime."""

    def __init__(self, lifeline: wire.Lines, original: Launch, hook: socket.socket) -> None:
        hook.setblocking(False)
        self.hook: socket.socket | None = hook
        """This is the keeper's end of the hook's socket, for as long as more may come from it."""
        self._lifeline = lifeline
        self._original = original
        self._received = b""
        self._command: Launch | None = None
        self._folder: bytes | None = None
        """This is the package's folder in npm's cache, once the hook has named one."""
        self._sizes: list[int] = []
        """These are npm's measures of its memory. The least counts, since an install swells it."""
        self._lock: int | None = None
        self._lock_deadline: float | None = None
        """This is set while the hook waits for the folder's lock."""

    @property
    def pause(self) -> float | None:
        """Returns the seconds after which `advance` is due even if the hook is silent."""
        return None if self._lock_deadline is None else LOCK_PAUSE

    def advance(self) -> None:
        """Takes what the hook has written, and lets the hook go on once its folder is locked."""
        *lines, self._received = (self._received + self._read()).split(b"\n")
        for line in lines:
            match wire.decode(line):
                case ("folder", [folder]):
                    self._unlock()
                    self._folder, self._lock_deadline = folder, time.monotonic() + LOCK_TIMEOUT
                case ("launch", fields):
                    self._command = Launch.from_fields(fields)
                case ("memory", [size]):
                    self._sizes.append(int(size))
                case ("stays", _):
                    # npm runs the server itself, and has finished with the folder.
                    self._unlock()
        if self._folder is not None and self._lock_deadline is not None:
            self._try_lock(self._folder, self._lock_deadline)

    def finish(self, *, may_start: bool) -> int | None:
        """Handles npm's exit. Returns the server's pid, or None if no server is started."""
        self.advance()
        self._close_hook()
        pid = None
        if self._command is not None and may_start:
            choice = NpxChoice(self._command, self._folder, min(self._sizes, default=0))
            pid = _start_choice(self._lifeline, choice, self._original)
        close_stdio(self._lifeline)
        self._unlock()
        return pid

    def _read(self) -> bytes:
        """Returns what has come from the hook, without waiting for more."""
        received = b""
        while self.hook is not None:
            try:
                data = self.hook.recv(65536)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data:
                self._close_hook()
            received += data
        return received

    def _try_lock(self, folder: bytes, deadline: float) -> None:
        """Lets the hook go on, unless another keeper holds the folder and the deadline is ahead."""
        try:
            self._lock = lock_folder(folder, fcntl.LOCK_EX)
        except OSError as error:
            # On a file system without locks, npm goes on as it would without mcptop.
            if isinstance(error, BlockingIOError) and time.monotonic() < deadline:
                return
        self._lock_deadline = None
        try:
            if self.hook is not None:
                self.hook.send(b"\n")
        except OSError:
            self._close_hook()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def _close_hook(self) -> None:
        if self.hook is not None:
            self.hook.close()
        self.hook = None
