"""Runs the checks of `mcptop selftest`, and prints one line for each.

The output is safe to paste because of what it is made of: this package's own sentences, numbers,
versions, and for an unexpected error only its type and its place in mcptop's source.
"""

import errno
import os
import platform
import signal
import site
import sys
import tempfile
import time
import traceback
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

import psutil

import mcptop
from mcptop.cli.errors import FAILED
from mcptop.cli.selftest import descriptors, macos, processes, servers, sleep
from mcptop.cli.selftest.bench import Bench, Failure, Skip
from mcptop.process.system import backend

Check = Callable[[Bench], None]

EVERYWHERE: tuple[Check, ...] = (
    *(processes.table, processes.identity, processes.environment, processes.signals),
    *(processes.cpu, processes.memory, descriptors.fd_counts, descriptors.pipes),
    *(descriptors.connections, descriptors.sockets, descriptors.folder_lock, descriptors.terminal),
    *(sleep.idle, sleep.idle_node, sleep.holding, sleep.heartbeat, sleep.sleep),
    *(servers.adopt, servers.containment, servers.jobs, servers.crash, servers.npx),
)
ON_MACOS: tuple[Check, ...] = (
    *(macos.agent, macos.launched, macos.sandbox, macos.privacy, macos.clipboard),
)
PASSED, WRONG, SKIPPED = "ok", "FAILED", "skipped"
CHECK_TIMEOUT = 15.0
LAST_START = 70.0
"""No check begins after so many seconds, so that the command ends within two minutes."""


def selftest(_args: Namespace) -> int:
    python = f"Python {platform.python_version()}, psutil {psutil.__version__}"
    print(f"mcptop {mcptop.__version__}, {backend.name()} back end, {_system()}, {python}\n")
    began, outcomes = time.monotonic(), Counter[str]()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # The usual temporary folder of macOS is too deep for a socket's path.
    with tempfile.TemporaryDirectory(prefix="mcptop-selftest-", dir="/tmp") as folder:
        _move_into(folder)
        for check in (*EVERYWHERE, *(ON_MACOS if sys.platform == "darwin" else ())):
            is_late = time.monotonic() - began > LAST_START
            outcome, why = (WRONG, "there was no time left") if is_late else run(check, folder)
            outcomes[outcome] += 1
            print(f"{outcome:8}{check.__name__:12}{why or check.__doc__ or ''}", flush=True)
    totals = f"{outcomes[PASSED]} ok, {outcomes[WRONG]} failed, {outcomes[SKIPPED]} skipped"
    print(f"\n{totals}, in {time.monotonic() - began:.0f} s. This output is safe to paste.")
    return FAILED if outcomes[WRONG] else 0


def _system() -> str:
    """Names the system by its version numbers, since a kernel's name may hold its builder's."""
    version = platform.mac_ver()[0] or platform.release().partition("-")[0]
    return f"{'macOS' if sys.platform == 'darwin' else 'Linux'} {version} {platform.machine()}"


def _move_into(folder: str) -> None:
    """Makes the folder this process's home, so that no check meets the user's config or state."""
    # An installation by `pip install --user` is found through the home folder.
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": folder, "TMPDIR": folder}
    os.environ.pop("MCPTOP_HOME", None)
    tempfile.tempdir = folder


def run(check: Check, folder: str) -> tuple[str, str]:
    """Runs the check on a new bench. Returns its outcome, and the reason unless it has passed."""
    handler = signal.signal(signal.SIGALRM, _give_up)
    try:
        with Bench(folder) as bench:
            signal.setitimer(signal.ITIMER_REAL, CHECK_TIMEOUT)
            try:
                check(bench)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    except Skip as skip:
        return SKIPPED, str(skip)
    except Failure as failure:
        return WRONG, str(failure)
    except Exception as error:
        return WRONG, _describe(error)
    finally:
        signal.signal(signal.SIGALRM, handler)
    return PASSED, ""


def _give_up(*_: object) -> NoReturn:
    raise Failure(f"it did not finish in {CHECK_TIMEOUT:.0f} s")


def _describe(error: Exception) -> str:
    """Returns an error's type and place. Its message is left out, since that may hold anything."""
    package = os.path.dirname(mcptop.__file__) + os.sep
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(package)
    ]
    code = errno.errorcode.get(error.errno or 0, "") if isinstance(error, OSError) else ""
    place = f"at {frames[-1].filename.removeprefix(package)}:{frames[-1].lineno}"
    return " ".join(filter(None, (type(error).__name__, code, place)))
