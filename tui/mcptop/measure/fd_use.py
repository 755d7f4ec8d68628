"""Describes what a process does with an fd, beyond what the fd's name tells."""

from enum import Flag, auto


class FdUse(Flag):
    WRITES = auto()
    LOCKS = auto()
    WATCHES = auto()
    """The fd is an inotify, fanotify or kqueue instance with at least one file watch."""
    FIFO = auto()
