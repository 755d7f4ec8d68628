"""Matches running processes with the servers in the user's client files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

from mcptop.census.recognise.table import ProcessId
from mcptop.cmdline.not_servers import INTERPRETERS
from mcptop.cmdline.parse import CommandLine, read_launch
from mcptop.config.client_row import HostKind
from mcptop.config.clients import FORMATS
from mcptop.config.model import ServerSpec
from mcptop.process.system import backend
from mcptop.redaction import masked, secret_values, without_certain_secrets

PROJECT_CONFIG_FOLDERS = {os.path.dirname(name) for row in FORMATS for name in row.project_files}

EITHER = " or "
"""This joins the names of entries that a process cannot be told apart by."""

Signature = tuple[str, str]


@lru_cache(maxsize=4096)
def signature(launch: CommandLine) -> Signature:
    """Returns a key that is equal for launches that differ only in version, launcher or secret."""
    name = f"{launch.name} {launch.program}" if launch.has_borrowed_name else launch.name
    return name, " ".join(without_certain_secrets(launch.args))


class ConfiguredServers:
    """Indexes the servers in clients' files by command line, and collects their secrets."""

    def __init__(self, specs: Iterable[ServerSpec]) -> None:
        self._specs: defaultdict[Signature, list[tuple[ServerSpec, CommandLine]]] = defaultdict(
            list
        )
        self._open_ended: defaultdict[str, list[tuple[ServerSpec, CommandLine]]] = defaultdict(list)
        self.secrets: list[str] = []
        for spec in specs:
            definition = spec.definition
            self.secrets += (*spec.secrets, *secret_values(definition.argv, definition.env))
            launch = read_launch(definition.argv)
            if launch.args or launch.program not in INTERPRETERS:
                self._specs[signature(launch)].append((spec, launch))
            if spec.problem and launch.is_script and any("${" in arg for arg in launch.args):
                self._open_ended[launch.name].append((spec, launch))

    def matches(self, launches: Iterable[CommandLine], cwd: str | None) -> list[ServerSpec]:
        """Returns the servers that match any of these readings of one process's command line."""
        return [
            spec
            for launch in launches
            for spec, configured in self._specs.get(signature(launch)) or self._by_start(launch)
            if not configured.is_script or _is_same_file(spec, configured, launch, cwd)
        ]

    def _by_start(self, launch: CommandLine) -> Iterator[tuple[ServerSpec, CommandLine]]:
        """Yields the scripts whose arguments agree up to a `${...}` that their client fills in."""
        for spec, configured in self._open_ended.get(launch.name, ()):
            known = tuple(takewhile(lambda arg: "${" not in arg, configured.args))
            if launch.args[: len(known)] == known:
                yield spec, configured


def _is_same_file(
    spec: ServerSpec, configured: CommandLine, running: CommandLine, cwd: str | None
) -> bool:
    """True if the running script is the configured script.

    Any project may have a `server.py`, so a relative path counts only in its own folder.
    """
    in_project = cwd and os.path.dirname(spec.origin) in _config_folders(cwd)
    folder = spec.definition.cwd or (cwd if in_project else None)
    if folder is None and not os.path.isabs(configured.path):
        return False
    expected = os.path.realpath(os.path.join(cwd or "/", folder or "", configured.path))
    return expected == os.path.realpath(os.path.join(cwd or "/", running.path))


def _config_folders(project: str) -> list[str]:
    return [project, *(f"{project}/{name}" for name in PROJECT_CONFIG_FOLDERS)]


def likeliest(specs: Sequence[ServerSpec], host: HostKind | None) -> ServerSpec:
    """Returns the entry in the host's own file if there is one, and otherwise the first entry."""
    hints = host.configs if host else ()
    return next((spec for spec in specs if any(hint in spec.origin for hint in hints)), specs[0])


def name_among_twins(specs: Sequence[ServerSpec], process: ProcessId, cwd: str | None) -> str:
    """Returns the name of the entry that a process runs, among entries with one command line.

    Such entries differ in their folder or their env. The entry that fits the process best wins,
    and the names of entries that fit equally well are joined. No variable's value is stored.
    """
    variables = _hashed_variables(process)

    def fit(spec: ServerSpec) -> tuple[bool, int]:
        folder, env = spec.definition.cwd, spec.definition.env
        is_in_folder = not folder or f"{cwd}/".startswith(f"{folder}/")
        # A value that only the client can expand says nothing.
        known = [f"{name}={value}" for name, value in env.items() if "${" not in value]
        return is_in_folder, sum(1 if hash(each) in variables else -1 for each in known)

    best = max(map(fit, specs))
    return EITHER.join(dict.fromkeys(masked(spec.name) for spec in specs if fit(spec) == best))


@lru_cache(maxsize=1024)
def _hashed_variables(process: ProcessId) -> frozenset[int]:
    """Returns a hash of each `NAME=value` of the process, so that one reading serves all scans."""
    with suppress(OSError):
        return frozenset(hash(os.fsdecode(each)) for each in backend.system.environment(process[0]))
    return frozenset()


def twins(specs: Iterable[ServerSpec]) -> int:
    """Returns how many of these servers one file has. Such servers differ only in their env."""
    names: defaultdict[str, set[str]] = defaultdict(set)
    for spec in specs:
        names[spec.origin].add(spec.name)
    return max(map(len, names.values()), default=1)
