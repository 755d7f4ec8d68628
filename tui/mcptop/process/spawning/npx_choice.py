"""Describes the command that npm chose for a server, so that a wake can do without npm.

A keeper reports the choice to its supervisor, which holds the bytes in memory without reading
them, and hands them to the keeper that wakes the same instance.
"""

import fcntl
import os
import zlib

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import MARKER, Launch, LaunchError


class NpxChoice:
    def __init__(self, command: Launch, folder: bytes) -> None:
        self.command = command
        self.folder = folder
        """This is the package's folder in npm's cache, or empty if it is installed elsewhere."""

    def encode(self, original: Launch) -> bytes | None:
        """Returns the choice with a checksum of the `original` npx command and the chosen files.

        Returns None if the chosen program cannot be found, as when npm runs a line of shell.
        """
        try:
            checksum = self._checksum(original)
        except (OSError, LaunchError):
            return None
        return wire.encode("choice", checksum, self.folder) + self.command.encode()

    @staticmethod
    def if_current(encoded: bytes, original: Launch) -> "NpxChoice | None":
        """Returns the choice, or None if the npx command or the chosen files have changed since."""
        try:
            (_, (_, folder)), (_, fields) = map(wire.decode, encoded.splitlines())
            choice = NpxChoice(Launch.from_fields(fields), folder)
            if folder:
                # This fails while another npm is at work in the folder.
                os.close(lock_folder(folder, fcntl.LOCK_SH))
        except (OSError, ValueError):
            return None
        return choice if choice.encode(original) == encoded else None

    def _checksum(self, original: Launch) -> int:
        env, cwd = self.command.env, self.command.cwd
        # npm 11 puts the program's name in quotes, and npm 10 does not.
        name = env.get(b"npm_lifecycle_script", b"").partition(b" ")[0].strip(b"'\"")
        program = os.path.join(cwd, Launch([name], env).find_program(cwd))
        files = (
            program,
            env.get(b"npm_node_execpath", b""),
            # npm rewrites these two whenever it changes any package in their trees.
            os.path.join(os.path.dirname(program), b"../.package-lock.json"),
            os.path.join(self.folder, b"node_modules/.package-lock.json"),
        )
        variables = {name: value for name, value in original.env.items() if name != MARKER}
        versions = [_version(cwd, file) for file in files]
        facts = (original.argv, original.cwd, variables, os.stat(cwd).st_ino, versions)
        return zlib.crc32(repr(facts).encode())


def lock_folder(folder: bytes, kind: int) -> int:
    """Returns an fd that holds the folder's lock. Raises BlockingIOError if the lock is taken."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        # macOS is assumed to lock a folder as it does a file.
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _version(cwd: bytes, file: bytes) -> tuple[int, int] | None:
    """Returns a value that changes when the file is written or replaced, or None if it is gone."""
    try:
        stat = os.stat(os.path.join(cwd, file))
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns
