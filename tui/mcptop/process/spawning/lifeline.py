"""Starts a keeper, sends it orders, and reads its reports.

A keeper is the small process that parents a server, and ends all of the server's descendants.

The *lifeline* is the socket between a keeper and the process that started it, and `wire` defines
its lines. This module does no waiting, so the socket's owner can read and write in its own way,
blocking or on an event loop. Closing the socket is an order too: the keeper then tears down.
"""

import socket
import subprocess
from collections.abc import Callable, Iterable

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch, keeper_argv


def detached(
    argv: list[str], pass_fds: list[int], stderr: int | None = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    """Starts a process in a session of its own, with no stdin or stdout."""
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        argv, stdin=quiet, stdout=quiet, stderr=stderr, pass_fds=pass_fds, start_new_session=True
    )


def start_keeper(
    spawn: "Callable[..., subprocess.Popen[bytes]]" = detached,
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """Returns a new keeper and its lifeline, which the caller owns.

    Raises OSError on a shortage.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            return spawn([*keeper_argv(), str(theirs.fileno())], pass_fds=[theirs.fileno()]), ours
        except BaseException:
            ours.close()
            raise


class Orders:
    """Writes orders to a keeper.

    Each method returns False if `write` says that the order is lost.
    """

    def __init__(self, write: Callable[[bytes], bool | None]) -> None:
        self._write = write

    def start(
        self,
        lifeline: socket.socket,
        stdio: list[int],
        marker: str,
        stop_timeout: float,
        spare: Iterable[str] = (),
        npx_choice: bytes = b"",
    ) -> bool:
        """Sends the first order, which hands over the server's stdio.

        Raises OSError if that fails.
        """
        line = wire.encode("start", marker, stop_timeout, *spare)
        if npx_choice:
            line = wire.encode("choice", npx_choice) + line
        # The fds go with one byte, which a new socket always takes whole, even without blocking.
        wire.send_with_fds(lifeline, line[:1], stdio)
        return self._send(line[1:])

    def launch(self, launch: Launch) -> bool:
        return self._send(launch.encode())

    def policy(self, stop_timeout: float, spare: Iterable[str]) -> bool:
        return self._send(wire.encode("policy", stop_timeout, *spare))

    def watch(self, identities: Iterable[str]) -> bool:
        """Tells the keeper of members that it might not find by itself."""
        return self._send(wire.encode("watch", *identities))

    def stop(self, term_after: float, kill_after: float) -> bool:
        return self._send(wire.encode("stop", term_after, kill_after))

    def end_all(self) -> bool:
        """Tells the keeper that its teardown is to end the daemons that are in use too."""
        return self._send(wire.encode("all"))

    def end_launched(self) -> bool:
        """Tells the keeper that its teardown is to end what tools have launched too."""
        return self._send(wire.encode("force"))

    def calls(self, record: str) -> bool:
        return self._send(wire.encode("calls", record))

    def call(self, start: int, pid: int, tool: str) -> bool:
        return self._send(wire.encode("call", start, pid, tool.encode(errors="replace")))

    def _send(self, data: bytes) -> bool:
        return self._write(data) is not False


class ReportHandler:
    """Turns a keeper's reports into method calls.

    A subclass overrides the methods that it needs.
    """

    def take_report(self, verb: str, fields: list[bytes]) -> None:
        """Handles one report, and ignores an unknown verb.

        Raises ValueError for a garbled number.
        """
        match verb, fields:
            case "container", [engine]:
                self.on_container(engine.decode(errors="replace"))
            case "started", [pid, keeper_pid]:
                self.on_started(int(pid), int(keeper_pid))
            case "choice", [choice]:
                self.on_npx_choice(choice)
            case "npm", [size]:
                self.on_npm_size(int(size))
            case "failed", [reason]:
                self.on_failed(reason.decode(errors="replace"))
            case "starved", [why]:
                self.on_starved(why.decode(errors="replace"))
            case "exited", [code]:
                self.on_exited(int(code))
            case "stuck", pids:
                self.on_stuck([int(pid) for pid in pids])
            case "kept" | "launched", [warden]:
                self.on_warden(warden.decode())
            case "left", [message]:
                self.on_left(message.decode(errors="replace"))
            case "stragglers", programs:
                self.on_stragglers([program.decode(errors="replace") for program in programs])
            case "empty", [stragglers]:
                self.on_empty(int(stragglers))

    def on_container(self, engine: str) -> None:
        """Handles the news that the keeper is about to run a container with this engine."""

    def on_started(self, pid: int, keeper_pid: int) -> None:
        """Handles the server's start. The pids are those of the keeper's own PID namespace."""

    def on_npx_choice(self, choice: bytes) -> None:
        """Handles what npm chose to run, which a later keeper can start without npm."""

    def on_npm_size(self, size: int) -> None:
        """Handles the bytes that npm would have held as the server's parent."""

    def on_failed(self, reason: str) -> None:
        """Handles a server that could not start because its definition is at fault."""

    def on_starved(self, why: str) -> None:
        """Handles a server that could not start for lack of a pid, memory or an fd."""
        self.on_failed(why)

    def on_exited(self, code: int) -> None:
        """Handles the exit of the server's first process. Other processes may still be serving."""

    def on_stuck(self, pids: list[int]) -> None:
        """Handles processes that KILL has not ended."""

    def on_warden(self, warden: str) -> None:
        """Handles a new warden, which has taken over what is in use or was left running."""

    def on_left(self, message: str) -> None:
        """Handles the warning that a container may still run."""

    def on_stragglers(self, programs: list[str]) -> None:
        """Handles the program names of some processes that had outlived the server."""

    def on_empty(self, stragglers: int) -> None:
        """Handles the last report, which says that no process is left."""
