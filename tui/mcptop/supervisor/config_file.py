"""Reads the supervisor's config file, and notices when an editor has finished saving it."""

import os

from mcptop import home
from mcptop.config.loader import load
from mcptop.config.model import Config

Signature = tuple[int, int, int, int] | None


class ConfigFile:
    """Follows the config file by polling its inode, size and times."""

    def __init__(self, path: str | None) -> None:
        self.path = os.path.abspath(os.path.expanduser(path or home.default_config()))
        self._last_seen: Signature = None
        self._read_as = self._last_seen = self._signature()

    @property
    def exists(self) -> bool:
        return self._signature() is not None

    @property
    def is_changing(self) -> bool:
        """True if a change was seen that has not been read yet."""
        return self._last_seen != self._read_as

    def read(self) -> Config:
        """Returns the config, or raises ConfigError. Only the default file may be missing."""
        self._read_as = self._last_seen = self._signature()
        if _is_absent(self.path) and self.path == os.path.abspath(home.default_config()):
            return Config()
        return load(self.path)

    def has_settled_anew(self) -> bool:
        """True if the file has changed and then stayed the same between two calls, once per change.

        An editor may truncate and then write, or remove and then rename, and the file is no config
        in between.
        """
        before, self._last_seen = self._last_seen, self._signature()
        if before != self._last_seen or self._last_seen == self._read_as:
            return False
        self._read_as = self._last_seen
        return True

    def _signature(self) -> Signature:
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            # A passing error, such as a lack of permission, does not mean that the file has gone.
            return self._last_seen
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_absent(path: str) -> bool:
    """True if nothing is at the path. A dangling link or an unreadable folder is not absence."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
