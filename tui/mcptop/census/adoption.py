"""Adds to a scan when `mcptop adopt` last ran, and which clients' files it could still adopt."""

import glob
import os
from contextlib import suppress

from msgspec.structs import replace

from mcptop import home
from mcptop.config import discovery
from mcptop.control.bill import copies_of
from mcptop.control.machine import Machine
from mcptop.measure.meter import without_home


def with_adoption(machine: Machine) -> Machine:
    named = {copy.config for copy in copies_of(machine.hosts) if copy.config}
    folders = {os.path.expanduser(host.cwd) for host in machine.hosts if host.cwd}
    files = discovery.own_files() if named else []
    files += [path for folder in folders for path in discovery.project_files(folder)]
    adoptable = tuple(sorted(named.intersection(map(without_home, files))))
    return replace(machine, adopted=_last_adoption(), adoptable=adoptable)


def _last_adoption() -> float | None:
    """Returns when a client's file that is still adopted was last changed by `adopt`.

    Each change of a file leaves a backup, `NUMBER-ACTION-NAME`, in a folder of backups for that
    file.
    """
    times = []
    for folder in glob.glob(f"{glob.escape(home.state_folder())}/backups/*"):
        with suppress(OSError, ValueError):
            backups = (name for name in os.listdir(folder) if name[0].isdecimal())
            latest = max(backups, key=lambda name: int(name.partition("-")[0]))
            if latest.partition("-")[2].startswith("adopt-"):
                times.append(os.stat(os.path.join(folder, latest)).st_mtime)
    return max(times, default=None)
