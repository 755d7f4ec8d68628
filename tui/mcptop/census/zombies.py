"""Picks the zombies that may have been servers. A zombie has only a short name to go by."""

import os
from collections import defaultdict
from collections.abc import Collection

from mcptop.census.recognise.table import ProcessTable
from mcptop.cmdline.launchers import SHELLS, words
from mcptop.cmdline.not_servers import INTERPRETERS
from mcptop.cmdline.parse import mentions_mcp, program_name
from mcptop.measure.system import ProcessEntry

# Node calls its first thread MainThread.
RUNTIMES = (INTERPRETERS - SHELLS) | words("npm npx pnpm bunx uv uvx pipx docker java MainThread")
MIN_NAMELESS = 3


def suspects(snapshot: ProcessTable, hosts: Collection[int]) -> list[ProcessEntry]:
    """Returns every zombie of a host, and some zombies of other parents.

    Another parent's zombies count if their names mention MCP, or if it has MIN_NAMELESS or more
    zombies of runtimes such as `node`.
    """
    by_parent: defaultdict[int, list[ProcessEntry]] = defaultdict(list)
    for entry in snapshot.entries.values():
        if entry.zombie and entry.ppid in snapshot.scope and snapshot.parent(entry.pid):
            by_parent[entry.ppid].append(entry)
    # A process that is waiting for this census cannot reap its other children meanwhile.
    busy = {os.getpid(), *snapshot.ancestors(os.getpid())} - {1}
    found = []
    for parent, zombies in by_parent.items():
        if parent in hosts:
            found += zombies
        elif parent not in busy and parent not in snapshot.supervised:
            named = [each for each in zombies if mentions_mcp(each.name)]
            runtimes = [z for z in zombies if program_name(z.name.partition(" ")[0]) in RUNTIMES]
            found += {*named, *(runtimes if len(runtimes) >= MIN_NAMELESS else ())}
    return found
