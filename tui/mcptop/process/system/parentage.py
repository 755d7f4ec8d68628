"""Tracks each process's parent, on a Linux kernel that lacks /proc/PID/task/TID/children.

Reading 2,000 processes takes 50 ms, so a refresh reads only the new and the orphaned processes.
"""

import os

from mcptop.process.system import procfs


class Parentage:
    """Caches the parent and the children of every process."""

    def __init__(self) -> None:
        self._inodes: dict[str, int] = {}
        """This maps each name in /proc to its inode. A reused pid gets a new inode."""
        self._parents: dict[int, int] = {}
        self._children: dict[int, set[int]] = {}

    def refresh(self) -> None:
        try:
            with os.scandir("/proc") as entries:
                inodes = {entry.name: entry.inode() for entry in entries}
        except (FileNotFoundError, PermissionError):
            return
        if inodes == self._inodes:
            return
        changed = {int(name) for name, _ in inodes.items() ^ self._inodes.items() if name.isdigit()}
        orphans = {child for pid in changed for child in self._children.get(pid, ())}
        for pid in changed | orphans:
            stat = procfs.stat(pid)
            self.set_parent(pid, stat.ppid if stat else None)
        self._inodes = inodes

    def children(self, parent: int) -> list[int]:
        """Returns the cached children.

        The caller checks each, and corrects it with `set_parent`.
        """
        return sorted(self._children.get(parent, ()))

    def set_parent(self, pid: int, parent: int | None) -> None:
        """Records the process's parent. With None, the process is forgotten."""
        if (before := self._parents.pop(pid, None)) is not None:
            self._children[before].remove(pid)
            if not self._children[before]:
                del self._children[before]
        if parent is not None:
            self._parents[pid] = parent
            self._children.setdefault(parent, set()).add(pid)
