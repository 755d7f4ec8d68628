"""Records the command that npm chose for `npx PACKAGE`, so that it can be run again without npm.

mcptop ends an idle server and starts it again at the next request, which is called a wake. Each
start has a keeper, the process that parents the server. The keeper that ran npm encodes npm's
choice, the supervisor holds those bytes in memory, and the keeper of the wake decodes them.

The bytes include a checksum of the user's npx command and of the files that npm chose. If the
checksum differs at the wake, as after an upgrade or a cleared cache, npm has to choose again.
"""

import fcntl
import os
import zlib

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import MARKER, Launch, LaunchError

LOCKFILE = b".package-lock.json"
"""npm rewrites this file in a `node_modules` folder whenever it changes any package there."""


class NpxChoice:
    """Holds the command that npm would have started, and where npm installed its package."""

    def __init__(self, command: Launch, cache_folder: bytes | None, npm_size: int) -> None:
        self.command = command
        self.cache_folder = cache_folder
        """This is None if the package is not in npm's cache, but in the project or global."""
        self.npm_size = npm_size
        """npm would hold at least so many bytes if it had stayed as the command's parent."""

    def encode(self, original: Launch) -> bytes | None:
        """Returns the bytes for a later wake. `original` is the user's own npx command.

        Returns None if the chosen program cannot be found, as when npm runs a line of shell.
        """
        try:
            checksum = self._checksum(original)
        except (OSError, LaunchError):
            return None
        header = wire.encode("choice", checksum, self.cache_folder or b"", self.npm_size)
        return header + self.command.encode()

    @staticmethod
    def if_current(encoded: bytes, original: Launch) -> "NpxChoice | None":
        """Returns the encoded choice, or None if there is none or npm has to choose again."""
        try:
            header, command = encoded.splitlines()
            _checksum, cache_folder, npm_size = wire.decode(header)[1]
            launch = Launch.from_fields(wire.decode(command)[1])
            choice = NpxChoice(launch, cache_folder or None, int(npm_size))
            if choice.cache_folder is not None:
                # This fails while another keeper's npm is at work in the folder.
                os.close(lock_folder(choice.cache_folder, fcntl.LOCK_SH))
        except (OSError, ValueError):
            return None
        # Encoding takes the checksum afresh.
        return choice if choice.encode(original) == encoded else None

    def _checksum(self, original: Launch) -> int:
        # The marker differs at every start.
        variables = {name: value for name, value in original.env.items() if name != MARKER}
        fingerprints = list(map(_fingerprint, self._chosen_files()))
        cwd_inode = os.stat(self.command.cwd).st_ino
        facts = (original.argv, original.cwd, variables, cwd_inode, fingerprints)
        return zlib.crc32(repr(facts).encode())

    def _chosen_files(self) -> list[bytes]:
        """Returns the paths of the program, its trees' lockfiles and Node. Raises LaunchError."""
        env, cwd = self.command.env, self.command.cwd
        # npm 11 puts the program's name in quotes, and npm 10 does not.
        name = env.get(b"npm_lifecycle_script", b"").partition(b" ")[0].strip(b"'\"")
        program = os.path.join(cwd, Launch([name], env).find_program(cwd))
        # A package's program is a link in `node_modules/.bin`.
        files = [program, os.path.join(os.path.dirname(program), b"..", LOCKFILE)]
        if self.cache_folder is not None:
            files.append(os.path.join(self.cache_folder, b"node_modules", LOCKFILE))
        if node := env.get(b"npm_node_execpath"):
            files.append(node)
        return files


def lock_folder(folder: bytes, kind: int) -> int:
    """Returns an fd that holds the folder's lock. Raises BlockingIOError if the lock is taken.

    Only keepers take this lock: each holds it alone while its npm works in the folder (`npx.py`).
    """
    fd = os.open(folder, os.O_RDONLY)
    try:
        # macOS is assumed to lock a folder as it does a file.
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _fingerprint(file: bytes) -> tuple[int, int] | None:
    """Returns a value that changes when the file is written or replaced, or None if it is gone."""
    try:
        stat = os.stat(file)
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns
