"""Finds which of a generation's processes share a pipe or socket, and which use a display.

A generation is one spawn of a server with its descendants.
"""

import os
import sys

from mcptop.process.system.backend import system

if sys.platform == "darwin":
    from mcptop.process.system import channels_darwin as kernel
    from mcptop.process.system import sockets_darwin as sockets
else:
    from mcptop.process.system import channels_linux as kernel
    from mcptop.process.system import sockets_linux as sockets

__all__ = ["Channels", "kernel", "sockets"]

X11_FIRST_PORT = 6000


def is_display(path: bytes) -> bool:
    """True if an X11 server or a Wayland compositor listens at such a path."""
    name = os.path.basename(path)
    return b"/.X11-unix/X" in path or name.startswith((b"wayland-", b"org.xquartz:"))


def _display_ports(pids: list[int]) -> set[int]:
    """Returns the TCP port of each `DISPLAY=HOST:N` that these processes have, as `ssh -X` sets.

    All the processes are asked, because a browser writes its title over its own environment.
    """
    ports = set()
    for pid in pids:
        for entry in system.environment(pid):
            name, _, value = entry.partition(b"=")
            host, _, display = value.rpartition(b":")
            number = display.partition(b".")[0]
            if name == b"DISPLAY" and host and number.isdigit() and len(number) <= 5:
                ports.add(X11_FIRST_PORT + int(number))
    return ports


class Channels:
    """Holds what one look at the fds of these processes has shown."""

    def __init__(self, pids: list[int]) -> None:
        self.sharers: list[list[int]] = []
        """Each list has the pids that hold either end of one pipe or socket."""
        self.on_display: set[int] = set()
        """These pids are connected to an X11 or Wayland display outside the generation."""
        self.with_dead_end: set[int] = set()
        """These pids hold the generation's stdio, or a pipe or socket whose peer has gone."""
        self.unclear: set[int] = set()
        """These pids hold a socket whose peer cannot be seen, as in another network namespace."""
        pipes = {pid: kernel.pipes_of(pid) for pid in pids}
        held = {pid: sockets.keys_of(pid) or set() for pid in pids}
        described = sockets.describe(held)
        holders: dict[str, list[int]] = {}
        for pid in pids:
            for key in (*pipes[pid], *held[pid]):
                holders.setdefault(key, []).append(pid)

        peers = {key: end.peer for key, end in described.items()}
        to_ports = [e for e in described.values() if e.peer_port and e.peer not in holders]
        display_ports = _display_ports(pids) if to_ports else set()
        to_display = {end.key for end in to_ports if end.peer_port in display_ports}
        self.on_display.update(pid for key in to_display for pid in holders.get(key, ()))
        for pid in pids:
            peers |= pipes[pid]
            piped = {*pipes[pid], *kernel.stdio_sockets(pid)}
            if any(peers.get(key) not in holders for key in piped):
                self.with_dead_end.add(pid)
            if not held[pid] <= described.keys():
                self.unclear.add(pid)
            # Only a Unix socket that has dialled, or that is one of a pair, has no address.
            unnamed = [end for end in map(described.get, held[pid]) if end and not end.address]
            if any(end.peer is None for end in unnamed):
                self.with_dead_end.add(pid)
            outward = [end for end in unnamed if end.peer and end.peer not in holders]
            if outward and any(map(is_display, kernel.dialled_paths(pid, outward))):
                self.on_display.add(pid)
        for key, own in holders.items():
            self.sharers.append(own + holders.get(peers.get(key) or "", []))
