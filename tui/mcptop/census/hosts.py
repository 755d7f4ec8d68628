"""Tells which of the clients in `config/clients.py` a process is, and who started a process."""

import re
import sys
from collections import defaultdict

from msgspec.structs import replace

from mcptop.cmdline.parse import CommandLine, read_launch
from mcptop.config.client_row import HostKind
from mcptop.config.clients import FORMATS
from mcptop.config.places import user_endings
from mcptop.measure.backend import current_system

OWN_SCRIPTS = ("/mcptop/process/keeper.py", "/mcptop/process/warden.py", "/mcptop/__main__.py")
MAX_WRAPPERS = 8


def _hosts() -> tuple[HostKind, ...]:
    """Returns each kind of host once, with the config files of all the formats that name it."""
    files: defaultdict[HostKind, list[str]] = defaultdict(list)
    for row in FORMATS:
        endings = [
            f"/{each.partition('*')[0]}" for each in (*user_endings(row), *row.project_files)
        ]
        for kind in row.hosts:
            files[kind] += endings
    return tuple(
        replace(kind, configs=(*kind.configs, *dict.fromkeys(files[kind]))) for kind in files
    )


HOSTS = _hosts()
_BY_PROGRAM = {program: kind for kind in HOSTS for program in kind.programs}
_BY_MARK = {mark: kind for kind in HOSTS for mark in kind.marks}
_MARKS = re.compile("|".join(map(re.escape, _BY_MARK)))


def host_kind(argv: tuple[str, ...], launch: CommandLine) -> HostKind | None:
    """Returns the kind of host, by the file that runs, not its arguments: `vim codex` is none."""
    # On Windows, Claude Desktop and Claude Code are both claude.exe.
    if sys.platform == "win32" and (found := _MARKS.search(launch.path)):
        return _BY_MARK[found[0]]
    if kind := _BY_PROGRAM.get(launch.program):
        return kind
    # psutil on Linux splits a title at its spaces, and a title is no path.
    title = " ".join(argv[:3]) if argv and "/" not in argv[0] and argv[0][:1].isupper() else ""
    # The leftmost mark counts: an editor's own folder comes before the files that it has inherited.
    found = _MARKS.search(launch.path) or _MARKS.match(title)
    return _BY_MARK[found[0]] if found else None


def is_mcptop(argv: tuple[str, ...], launch: CommandLine) -> bool:
    """True if the command is a keeper, warden, shim, supervisor or any other part of mcptop."""
    return (
        launch.program.partition(".")[0] == "mcptop"
        or launch.path.endswith(OWN_SCRIPTS)
        or is_shim(argv)
    )


def is_shim(argv: tuple[str, ...]) -> bool:
    return argv[3:4] == ("mcptop-shim",)


def host_of(pid: int) -> tuple[str, int]:
    """Returns the name and pid of the host that launched a process, past shells and launchers.

    The result is `("unknown", pid)` if the process or its parent has gone.
    """
    system = current_system()
    found = ("unknown", pid)
    entry = system.entry(pid)
    for step in range(MAX_WRAPPERS):
        entry = entry and system.entry(entry.ppid)
        if entry is None or (step and entry.pid == 1):
            break
        argv = system.argv(entry.pid) or (entry.name,)
        launch = read_launch(argv)
        kind = host_kind(argv, launch)
        found = (kind.name if kind else launch.name, entry.pid)
        if kind or not (launch.is_wrapper or is_mcptop(argv, launch)):
            break
    return found
