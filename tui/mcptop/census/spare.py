"""Reads the user's `spare` globs, which protect the processes of other hosts' servers too.

A host is a program that launches MCP servers itself, such as an editor.
"""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from mcptop import home
from mcptop.config.loader import load
from mcptop.config.model import ConfigError


class Spare(Struct, frozen=True):
    globs: tuple[str, ...] = ()
    is_unknown: bool = False
    """True if a config cannot be read, and so might spare any process."""

    def matches(self, argv: Sequence[str]) -> bool:
        return any(fnmatchcase(" ".join(argv), glob) for glob in self.globs)


def read_spare(config: str | None) -> Spare:
    """Returns the globs of every server, since another host may know a server by another name."""
    spares = []
    for path in dict.fromkeys(filter(None, (home.default_config(), config))):
        try:
            status = os.stat(os.path.expanduser(path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return Spare(is_unknown=True)
        spares.append(_read(path, (status.st_ino, status.st_size, status.st_mtime_ns)))
    globs = tuple(glob for spare in spares for glob in spare.globs)
    return Spare(globs, any(spare.is_unknown for spare in spares))


@lru_cache(maxsize=4)
def _read(path: str, _version: tuple[int, ...]) -> Spare:
    """Reads one config's globs. `_version` only makes the cache miss when the file has changed."""
    try:
        config = load(path)
    except ConfigError:
        return Spare(is_unknown=True)
    policies = [config.defaults, *config.policies.values(), *(s.policy for s in config.servers)]
    return Spare(tuple({glob: None for policy in policies for glob in policy.spare}))
