"""Lists one process's file descriptors by name, with similar names bundled into one line.

The supervisor reports fds in groups that share a name. A bundle joins groups whose names differ
only in their numbers, or that are files in one folder. Fds that were opened since a mark count as
new, and the bundles with the most new fds come first.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from mcptop.control.details import FdGroup
from mcptop.ui.draw.line import Line, Span, Style, flow, width_of

ALIKE, CROWD = 3, 8
"""A bundle takes `ALIKE` names that differ in their numbers, or `CROWD` sibling files."""
MAX_LINES, MAX_MEMBERS, MAX_NUMBERS = 200, 20, 3
NAME_COLUMN = 21
_NUMBER = re.compile(r"\b[0-9a-f][0-9a-f-]{7,}\b|\d+")

Mark = Collection[tuple[int, str]]
"""A mark records the number and name of each fd that was open at one moment."""


class Bundle(Struct, frozen=True):
    kind: str
    name: str
    members: Sequence[FdGroup]
    total: int
    new: int


def mark_of(groups: Sequence[FdGroup]) -> Mark:
    return frozenset((fd, _lasting(group)) for group in groups for fd in group.fds)


def bundles_of(groups: Sequence[FdGroup], mark: Mark) -> list[Bundle]:
    found: list[tuple[str, Sequence[FdGroup]]] = []
    rest = _gather(groups, _without_numbers, ALIKE, found)
    rest = _gather(rest, _folder, CROWD, found)
    bundles = [
        Bundle(
            members[0].kind,
            name,
            members,
            sum(len(group.fds) for group in members),
            sum((fd, _lasting(group)) not in mark for group in members for fd in group.fds),
        )
        for name, members in [*found, *((group.name, [group]) for group in rest)]
    ]
    return sorted(bundles, key=lambda b: (-b.new, -b.total, b.members[0].fds[:1]))


def bundle_lines(bundles: Sequence[Bundle], width: int, *, whole: bool) -> list[Line]:
    """Returns a line for each bundle. With `whole`, names wrap and members are listed too."""
    lines = []
    for bundle in bundles[:MAX_LINES]:
        fds = sorted(fd for group in bundle.members for fd in group.fds)
        head = [
            Span(f"{bundle.total:>7,}", Style.STRONG),
            Span(f" +{bundle.new:<5}" if bundle.new else " " * 7, Style.WARN),
            Span(f"{bundle.kind:<7}", Style.MUTED),
        ]
        lines += _named(head, bundle.name, fds, width, whole)
        if whole and len(bundle.members) > 1:
            indent = [Span(" " * (NAME_COLUMN + 2))]
            for group in bundle.members[-MAX_MEMBERS:]:
                lines += _named(indent, group.name, group.fds, width, whole)
    if rest := bundles[MAX_LINES:]:
        lines.append([Span(f"{sum(bundle.total for bundle in rest):>7,} others", Style.MUTED)])
    return lines


def _named(head: Line, name: str, fds: Sequence[int], width: int, whole: bool) -> list[Line]:
    numbers = f"{fds[0]}…{fds[-1]}" if len(fds) > MAX_NUMBERS else ", ".join(map(str, fds))
    line = [*head, Span(name), Span(f"  fd {numbers}", Style.FAINT)]
    if whole:
        return flow(line, width, NAME_COLUMN)
    name_width = max(width - width_of(head), 2)
    if len(name) > name_width and name.startswith("/"):
        # The end of a path says more than its beginning.
        return [[*head, Span(f"…{name[1 - name_width :]}")]]
    return [line if width_of(line) <= width else line[:-1]]


def _gather(
    groups: Sequence[FdGroup],
    name_of: Callable[[FdGroup], str],
    least: int,
    found: list[tuple[str, Sequence[FdGroup]]],
) -> list[FdGroup]:
    """Adds to `found` each set of `least` or more groups with one name. Returns the others."""
    alike = defaultdict[tuple[str, str], list[FdGroup]](list)
    for group in groups:
        alike[group.kind, name_of(group)].append(group)
    found += [(name, members) for (_, name), members in alike.items() if len(members) >= least]
    return [group for members in alike.values() if len(members) < least for group in members]


def _without_numbers(group: FdGroup) -> str:
    if group.kind == "pipe":
        return re.sub(r"\[\d+\]", "[*]", group.name)
    folder, slash, name = group.name.rpartition("/")
    return folder + slash + _NUMBER.sub("*", name) if group.kind == "file" else group.name


def _folder(group: FdGroup) -> str:
    return os.path.join(os.path.dirname(group.name), "*") if group.kind == "file" else group.name


def _lasting(group: FdGroup) -> str:
    """Returns a group's name without the parts that can change: its state and its peer."""
    if group.target is not None:
        return group.target
    # A supervisor of 0.2.0 sends only the name, whose wording is fixed for that release.
    return group.name.partition(", other end")[0].partition(" (")[0]
