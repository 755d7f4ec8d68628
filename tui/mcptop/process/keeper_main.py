"""Starts the keeper, which parents one generation of a server and sees it to its end.

A generation is one spawn of the server, with every process that descends from it.

The keeper gets its *lifeline*, the socket to whoever started it, either as an fd or by connecting
to the supervisor with a ticket. It reads the `start` order with the server's stdio, spawns the
server, and runs the loop in `watch` until no process is left. Then it stops the server's container,
if there is one, and reports `empty`.

A host is waiting for the server to start, so `watch` is imported only after the spawn.
"""

import os
import sys
import time

from mcptop.process.spawning import wire
from mcptop.process.spawning.container import Container, unstopped
from mcptop.process.spawning.launch import MARKER, Launch, keeper_argv
from mcptop.process.spawning.npx import is_npx, start_npx
from mcptop.process.spawning.start import start_server
from mcptop.process.system import coalition
from mcptop.process.system.limits import become_subreaper, set_fd_limit
from mcptop.process.system.primitives import signal, socket

SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
CALL_ATTEMPTS, CALL_PAUSE = 50, 0.05


def main(arguments: list[str]) -> int:
    """Runs the keeper and returns its exit code. The arguments are `FD`, or `SOCKET TICKET`."""
    if os.getsid(0) != os.getpid():
        os.setsid()
    if len(arguments) == 1:
        lifeline = socket.socket(fileno=int(arguments[0]))
        os.set_inheritable(lifeline.fileno(), False)
        lifeline.setblocking(True)
        return _keep(wire.Lines(lifeline), None)
    path = arguments[0]
    ticket, *options = arguments[1].split("+")
    if wire.DETACHED in options:
        options.remove(wire.DETACHED)
        # A host may end whatever descends from its shim. So this process starts the real keeper and
        # exits, which takes that keeper out of the shim's tree.
        os.posix_spawn(
            sys.executable, [*keeper_argv(), path, "+".join([ticket, *options])], os.environ
        )
        return 0
    called = _call_in(path, ticket)
    if called is None:
        return 1
    launch = None if wire.SENT_LAUNCH in options else Launch.from_variables()
    return _keep(wire.Lines(called), launch)


def _call_in(path: str, ticket: str) -> socket.socket | None:
    """Connects to the supervisor and shows the ticket. Returns None if that keeps failing."""
    # macOS cuts a listener's queue to 128, and refuses a connection when Linux would wait.
    # A socket that was deleted is back within the supervisor's next tick.
    for _ in range(CALL_ATTEMPTS):
        lifeline = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            lifeline.connect(path)
            lifeline.sendall(b'{"op":"keeper","version":1,"ticket":"%s"}\n' % ticket.encode())
        except (ConnectionRefusedError, FileNotFoundError):
            lifeline.close()
            time.sleep(CALL_PAUSE)
        except OSError:
            return None
        else:
            return lifeline
    return None


def _keep(lifeline: wire.Lines, launch: Launch | None) -> int:
    """Runs one generation to its end. Without `launch`, the command arrives on the lifeline."""
    adopts_orphans, signals = become_subreaper(), catch_signals()
    # Each message is a pair of its kind and its fields. A "choice" may come before the "start".
    start, choice = lifeline.read(), b""
    if start is not None and start[0] == "choice":
        choice = start[1][0]
        start = lifeline.read()
    if launch is None and (order := lifeline.read()):
        launch = Launch.from_fields(order[1])
    if start is None or start[0] != "start" or launch is None:
        return 1
    marker, *policy = start[1]
    container = Container.of(launch, marker)
    argv = container.argv if container else launch.argv
    env = {**launch.env, **coalition.variables(), MARKER: marker}
    if launch.fd_limit:
        set_fd_limit(launch.fd_limit)
    if container:
        lifeline.report("container", container.engine_name)
    launch = Launch(argv, env, launch.cwd)
    if is_npx(launch):
        server, npm = start_npx(lifeline, launch, choice)
    else:
        server, npm = start_server(lifeline, launch), None

    from mcptop.process.watch import Watch

    loop = Watch(lifeline, signals, marker, server, adopts_orphans=adopts_orphans, npm=npm)
    loop.set_policy(policy)
    if server is not None:
        loop.until_empty()
    stop_warnings = [container.stop(loop.grace_left)] if container else []
    for message in filter(None, [*stop_warnings, *unstopped(loop.signalled_runs, container)]):
        lifeline.report("left", message)
    if programs := {loop.programs.get(member, b"") for member in loop.stragglers} - {b""}:
        lifeline.report("stragglers", *sorted(programs))
    lifeline.report("empty", len(loop.stragglers))
    return 0


def catch_signals() -> int:
    """Installs handlers for SIGNALS, and returns an fd that yields the signals' numbers."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return signals
