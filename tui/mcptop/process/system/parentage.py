"""Who is whose child, on a Linux kernel that was built without /proc/PID/task/TID/children.

Reading every process takes 50 ms among 2,000, so this reads only those that are new or orphaned.
"""

import os

from mcptop.process.system import procfs


class Parentage:
    def __init__(self) -> None:
        self._inodes: dict[str, int] = {}
        """By pid. A reused pid has another one."""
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
        """They may have been reparented since: check each, and `note` what is found."""
        return sorted(self._children.get(parent, ()))

    def set_parent(self, pid: int, parent: int | None) -> None:
        if (before := self._parents.pop(pid, None)) is not None:
            self._children[before].remove(pid)
            if not self._children[before]:
                del self._children[before]
        if parent is not None:
            self._parents[pid] = parent
            self._children.setdefault(parent, set()).add(pid)
