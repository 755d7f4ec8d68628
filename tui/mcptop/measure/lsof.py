"""Runs lsof and reads its field output, in the dialects of macOS and of Linux.

On macOS each end of a pipe or socket pair has a kernel handle as its device, and its peer's as its
name, `->0x…`. Once the peer is closed, the name is empty or `->(none)`. A pipe's direction is not
told. On Linux lsof gives only inodes, so peers and hang-ups are asked of the kernel itself.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping

from mcptop.measure.peers import LinuxEnds
from mcptop.measure.system import EVENT, PIPE, SOCKET
from mcptop.process.command import run_briefly
from mcptop.process.system.sockets import ESTABLISHED, TCP, UDP, UNIX, Endpoint
from mcptop.redaction import plain_text

TIMEOUT = 20.0
MAX_SAID = 200
NO_LSOF = "lsof is not installed, so no server can be recognised. Install it."
# These ask for numbered fds only, with no look-up of names. The fields are the fd, access mode,
# device, inode, type, name and TCP state.
OPTIONS = ("-n", "-P", "-w", "-a", "-d", "0-1048575", "-F", "faditnT", "-Ts")
# macOS has lsof in /usr/sbin, which the PATH of a GUI program may lack.
USUAL_FOLDERS = "/usr/sbin:/usr/bin"
NETWORK_TYPES = frozenset({"IPv4", "IPv6", "sock", "netlink", "systm", "rte", "ndrv"})
MACOS_11 = 20
"""This is the Darwin release of macOS 11, which is assumed to ship lsof-68, the first with -X."""
EVENT_TYPES = frozenset({"a_inode", "KQUEUE", "FSEVENT"})


def find_program() -> str | None:
    return shutil.which("lsof", path=USUAL_FOLDERS) or shutil.which("lsof")


def options() -> tuple[str, ...]:
    """Returns lsof's options for this system.

    On macOS, -b keeps lsof from waiting 15 s on each stale mount, and -X spares it a walk through
    every process's memory map. Elsewhere those two options mean other things.
    """
    system = os.uname()
    if system.sysname != "Darwin":
        return OPTIONS
    has_fds_only = int(system.release.split(".")[0]) >= MACOS_11
    return ("-b", "-X", *OPTIONS) if has_fds_only else ("-b", *OPTIONS)


def look_at(pids: Collection[int]) -> "LsofFiles":
    """Runs lsof on the processes.

    If lsof is missing, fails or does not finish, every fd is unknown and `problem` says why.
    """
    ends = LinuxEnds() if sys.platform == "linux" else None
    program = find_program() if pids else None
    if program is None:
        return LsofFiles("", ends, NO_LSOF if pids else None)
    try:
        done = run_briefly(
            [program, *options(), "-p", ",".join(map(str, pids))],
            env={"LC_ALL": "C", "HOME": os.path.expanduser("~")},
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        cause = f"did not finish in {TIMEOUT:.0f} s (a network drive that hangs can cause that)"
    except OSError as error:
        cause = f"could not be run ({error.strerror})"
    else:
        # lsof also exits with 1 whenever one of the pids has gone.
        if done.returncode in (0, 1) and done.stdout.startswith(b"p"):
            return LsofFiles(done.stdout.decode(errors="replace"), ends)
        said = plain_text(done.stderr.decode(errors="replace").strip().partition("\n")[0])
        how = f"signal {-done.returncode}" if done.returncode < 0 else f"exit {done.returncode}"
        cause = f"gave no list ({how}{f': {said[:MAX_SAID]}' if said else ''})"
    return LsofFiles("", ends, f"lsof {cause}, so no server could be recognised.")


class LsofFiles:
    """Implements `OpenFiles` from the output of one run of lsof."""

    def __init__(
        self, output: str, linux_ends: LinuxEnds | None = None, problem: str | None = None
    ) -> None:
        self._linux_ends = linux_ends
        self._problem = problem
        self._targets: dict[int, dict[int, str]] = {}
        self._writes: dict[tuple[int, int], bool] = {}
        self._peers: dict[str, str | None] = {}
        self._listeners: set[int] = set()
        self._endpoints: dict[str, Endpoint] = {}
        for pid, fd, fields in _records(output):
            target = self._targets.setdefault(pid, {})[fd] = self._enter(pid, fd, fields)
            self._add_endpoint(target, fields)

    def _add_endpoint(self, target: str, fields: dict[str, str]) -> None:
        state = fields.get("T", "").removeprefix("ST=")
        if fields.get("t") == "unix":
            has_path = not fields["n"].startswith(("->", "type=", "no address"))
            path = fields["n"].partition(" type=")[0] if has_path else ""
            # Only Linux's lsof tells a Unix socket's state.
            state = ESTABLISHED if state == "CONNECTED" else state
            self._endpoints[target] = Endpoint(target, UNIX, path, "", state)
        elif fields.get("t") in ("IPv4", "IPv6"):
            own, _, peer = fields["n"].partition("->")
            # UDP has no state, and a socket that is not bound yet is named `*:*`.
            own = "" if own == "*:*" else own
            self._endpoints[target] = Endpoint(target, TCP if state else UDP, own, peer, state)

    @property
    def problem(self) -> str | None:
        return self._problem or (self._linux_ends.problem if self._linux_ends else None)

    def _enter(self, pid: int, fd: int, fields: dict[str, str]) -> str:
        """Stores what one record tells, and returns the fd's target as /proc would name it."""
        kind, name = fields.get("t", ""), fields.get("n", "")
        if kind == "FIFO" and name == "pipe" and "i" in fields:
            if fields.get("a") in ("r", "w"):
                self._writes[pid, fd] = fields["a"] == "w"
            return f"{PIPE}{fields['i']}]"
        if kind == "unix" and "i" in fields:
            return f"{SOCKET}{fields['i']}]"
        if kind in ("PIPE", "unix") and "d" in fields:
            return self._enter_handle(PIPE if kind == "PIPE" else SOCKET, fields["d"], name)
        if kind in NETWORK_TYPES:
            if fields.get("T") == "ST=LISTEN":
                self._listeners.add(pid)
            return f"{SOCKET}network {fields.get('d', '')}]"
        if kind in EVENT_TYPES:
            return EVENT + name
        if kind == "REG" and fields.get("a") in ("r", "w", "u"):
            self._writes[pid, fd] = fields["a"] != "r"
        return name if name.startswith("/") else "unknown"

    def _enter_handle(self, prefix: str, handle: str, name: str) -> str:
        """Stores the peer of a pipe or Unix socket on macOS, and returns its target."""
        target = f"{prefix}{_unpadded(handle)}]"
        peer = name.partition(",")[0].strip()
        if peer.startswith("->0x"):
            self._peers[target] = f"{prefix}{_unpadded(peer[2:])}]"
        elif peer == ("" if prefix == PIPE else "->(none)"):
            self._peers[target] = None
        return target

    def target(self, pid: int, fd: int) -> str | None:
        return self._targets.get(pid, {}).get(fd)

    def targets(self, pid: int) -> Mapping[int, str] | None:
        return self._targets.get(pid)

    def far_end(self, target: str) -> str | None:
        return self._linux_ends.far_end(target) if self._linux_ends else self._peers.get(target)

    def writes(self, pid: int, fd: int) -> bool | None:
        return self._writes.get((pid, fd))

    def is_hung_up(self, pid: int, fd: int, target: str, *, reading: bool) -> bool:
        if self._linux_ends:
            return self._linux_ends.is_hung_up(pid, fd, target, reading=reading)
        return target in self._peers and self._peers[target] is None

    def listens(self, pid: int) -> bool:
        return pid in self._listeners

    def endpoints(self, pid: int) -> Mapping[str, Endpoint]:
        return self._endpoints


def _unpadded(handle: str) -> str:
    return handle.strip().removeprefix("0x").lstrip("0")


def _records(output: str) -> Iterator[tuple[int, int, dict[str, str]]]:
    """Yields the pid, the fd and the fields of each open file.

    Each line of output is a letter and a value. `p` begins a process, and `f` one of its files.
    """
    pid = None
    fields: dict[str, str] = {}
    for line in [*output.split("\n"), "p"]:
        letter, value = line[:1], line[1:]
        if letter in ("p", "f"):
            # The name comes last, so a record without a name was cut short. Such a record is
            # dropped, because an empty name would mean that the peer has hung up.
            if pid is not None and fields.get("f", "").isdecimal() and "n" in fields:
                yield pid, int(fields["f"]), fields
            fields = {}
        if letter == "p":
            pid = int(value) if value.isdecimal() else None
        else:
            fields.setdefault(letter, value)
