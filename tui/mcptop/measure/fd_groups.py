"""Sums the fds of a process tree into a few groups, so that a leak stands out as one line.

A leak seldom opens the same path twice, so files count together if they share a folder and an
extension. Pipes and sockets count together if they lead to the same address or program.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mcptop.control.crashes import OpenFds
from mcptop.control.details import ProcessFds
from mcptop.control.status import Process

MAX_GROUPS = 8
_PID = re.compile(r"\[\d+\]")


def largest_groups(processes: Iterable[ProcessFds]) -> tuple[OpenFds, ...]:
    """Returns the largest groups of the processes' named fds, the largest first."""
    counts = Counter[tuple[str, str]]()
    files = defaultdict[tuple[str, str], Counter[str]](Counter)
    for process in processes:
        for group in process.groups:
            path = group.target or group.name
            if group.kind == "file" and path.startswith("/"):
                files[os.path.dirname(path), os.path.splitext(path)[1]][path] += len(group.fds)
            else:
                counts[group.kind, _PID.sub("", group.name)] += len(group.fds)
    for (_, extension), paths in files.items():
        counts["file", _pattern(list(paths), extension)] += paths.total()
    return _largest(counts)


def groups_by_type(processes: Iterable[Process]) -> tuple[OpenFds, ...]:
    """Returns one group for each type of fd, for a tree whose fds have not been named."""
    counts = Counter[tuple[str, str]]()
    for process in processes:
        counts.update({(kind, kind): count for kind, count in process.fds.by_type.items()})
    return _largest(counts)


def _largest(counts: Counter[tuple[str, str]]) -> tuple[OpenFds, ...]:
    return tuple(
        OpenFds(name=name, count=count, kind=kind)
        for (kind, name), count in counts.most_common(MAX_GROUPS)
    )


def _pattern(paths: Sequence[str], extension: str) -> str:
    """Returns a pattern such as `/tmp/export-*.csv` for paths with one folder and extension."""
    if len(paths) == 1:
        return paths[0]
    stems = [path.removesuffix(extension) for path in paths]
    prefix = os.path.commonprefix(stems)  # noqa: RUF071
    return f"{prefix.rstrip('0123456789')}*{extension}"
