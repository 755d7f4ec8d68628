"""Adds to a scan what `mcptop adopt` has done, and what it would do to each copy that was seen."""

import os
import time
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from mcptop import home
from mcptop.census.recognise.configs import EITHER
from mcptop.config.adopt import overrides, save
from mcptop.config.adopt.coverage import Coverage, coverage
from mcptop.config.clients import CLAUDE_CODE
from mcptop.config.loader import load
from mcptop.config.model import Config, ConfigError
from mcptop.control.costs import copies_of
from mcptop.control.machine import Copy, Finding, FindingKind, Host, HostServer, Machine, Unadopted
from mcptop.measure import evidence
from mcptop.measure.meter import without_home
from mcptop.redaction import masked, plain_text

REREAD_INTERVAL = 10
"""A watch reads the config files again after this many seconds."""
MENDED_BY_ADOPTION = {
    FindingKind.SUPERSEDED: "unused copies sleep",
    FindingKind.CRASH_LOOP: "a breaker ends the loop",
}


def with_adoption(machine: Machine) -> Machine:
    adopted = max(save.adoption_times().values(), default=None)
    if adopted is None and not any(copy.config for copy in copies_of(machine.hosts)):
        return replace(machine, findings=tuple(_advised(each, set()) for each in machine.findings))
    covered, config = _read_files(int(time.monotonic() // REREAD_INTERVAL), adopted)
    hosts = tuple(
        replace(host, servers=tuple(_judged(s, host, covered, config) for s in host.servers))
        for host in machine.hosts
    )
    files = {copy.config for copy in copies_of(hosts) if copy.config and not copy.left_alone}
    names = {name for _, name in (covered.entries | covered.overrides) - covered.pending}
    return replace(
        machine,
        findings=tuple(_advised(finding, names) for finding in machine.findings),
        hosts=hosts,
        adopted=adopted,
        adoptable=tuple(sorted(files)),
        unadopted=unadopted(covered),
    )


def unadopted(covered: Coverage) -> tuple[Unadopted, ...]:
    """Returns the servers that were added after `adopt`, in a form that is safe to show."""
    return tuple(
        Unadopted(masked(name), without_home(plain_text(file)) if file else None)
        for name, file in covered.added.items()
    )


def _advised(finding: Finding, adopted_names: set[str]) -> Finding:
    """Returns the finding with what mcptop would mend, and the step that is still missing."""
    if finding.kind not in MENDED_BY_ADOPTION or finding.doubtful:
        return finding
    is_adopted = finding.server in adopted_names
    step = "Once its client is restarted" if is_adopted else "After `mcptop adopt`"
    return replace(finding, advice=f"{finding.advice} {step}, {MENDED_BY_ADOPTION[finding.kind]}.")


@lru_cache(maxsize=1)
def _read_files(_period: int, _adopted: float | None) -> tuple[Coverage, Config]:
    """Returns the coverage and mcptop's own config. The arguments only make the cache miss."""
    config = Config()
    with suppress(ConfigError):
        config = load(home.default_config())
    return coverage(), config


def _judged(server: HostServer, host: Host, covered: Coverage, config: Config) -> HostServer:
    """Returns the server with each copy marked if it is adopted, left alone or would not sleep."""
    names = server.name.split(EITHER)

    def judged(copy: Copy) -> Copy:
        if not copy.config:
            return copy
        taken = {key for name in names if (key := _taken_as(name, copy.config, host, covered))}
        if not taken:
            return replace(copy, left_alone=True)
        copy = replace(copy, is_adopted=taken.isdisjoint(covered.pending))
        if config.wrapped_policy(names[0]).lazy is False:
            return replace(copy, awake_because="lazy = false")
        pids = tuple(process.pid for process in copy.processes)
        return replace(copy, awake_because=_holds(copy.identity, pids))

    return replace(server, generations=tuple(map(judged, server.generations)))


def _taken_as(name: str, file: str, host: Host, covered: Coverage) -> tuple[str, str] | None:
    """Returns the entry or override that covers `name` in `file` under this host, if one does."""
    if (entry := (os.path.expanduser(file), name)) in covered.entries:
        return entry
    # Other hosts read `.mcp.json` too, and know nothing of Claude Code's overrides.
    is_claude_code = any(kind.name == host.name for kind in CLAUDE_CODE.hosts)
    if not is_claude_code or not host.cwd or os.path.basename(file) != ".mcp.json":
        return None
    override = overrides.project_key(os.path.expanduser(host.cwd)), name
    return override if override in covered.overrides else None


@lru_cache(maxsize=1024)
def _holds(_identity: str, pids: tuple[int, ...]) -> str | None:
    """Returns what a copy holds that would keep it from sleeping, or None.

    A look reads every fd, so a copy is looked at again only when its processes have changed.
    """
    return evidence.look(pids, pids[0]).holds
