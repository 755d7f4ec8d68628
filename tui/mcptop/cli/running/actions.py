"""Implements the commands that change something. Each returns once its change has taken effect."""

import asyncio
import time
from argparse import Namespace

from mcptop import home
from mcptop.cli import left_running
from mcptop.cli.errors import NO_SUPERVISOR, CommandError, unknown_server
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, SupervisorStopped
from mcptop.control.verbs import VERBS

EXIT_TIMEOUT = 30.0


def kill(args: Namespace) -> int:
    """Ends generations, and then lists what the server's tools have left running."""
    command = messages.Kill(server=args.server, generation=args.generation, force=args.force)
    try:
        return _send(args, command)
    finally:
        left_running.show(args.socket, args.server)


def restart(args: Namespace) -> int:
    """Restarts a server. With no supervisor, it only removes the server's catalog entries."""
    try:
        return _send(args, messages.Restart(server=args.server))
    except NoSupervisor:
        from mcptop.catalog.store import CatalogStore

        if not CatalogStore(home.state_folder()).forget_server(args.server):
            raise
    print(f"{args.server}: not running. Its next connection starts it, and lists it afresh.")
    return 0


def sleep(args: Namespace) -> int:
    return _send(args, messages.Sleep(server=args.server))


def verb(args: Namespace) -> int:
    """Runs a command of `VERBS`, on the stored state if no supervisor runs and the verb allows."""
    command, row = messages.server_command(args.command, args.server), VERBS[args.command]
    try:
        return _send(args, command)
    except NoSupervisor as error:
        # Another socket may lead to another machine, whose state is not in this one's files.
        if not (row.works_offline and error.is_absent and args.socket == home.socket_path()):
            raise
        from mcptop.cli import stored
        from mcptop.supervisor import offline

        try:
            if not asyncio.run(offline.perform(command)):
                if args.server in (known := stored.server_names()):
                    raise
                unknown = unknown_server(args.server, known)
                absent = f"No supervisor runs at {args.socket}, and `mcptop serve` starts one."
                raise CommandError(f"{unknown} {absent}", NO_SUPERVISOR) from None
        except offline.StoreFailed as problem:
            raise CommandError(f"{args.server} may be unchanged: {problem}") from None
    print(f"{args.server}: {row.done}. Nothing is running; its next connection may start it.")
    return 0


def reload(args: Namespace) -> int:
    return _send(args, messages.Reload())


def shutdown(args: Namespace) -> int:
    """Stops the supervisor, and waits until its process has exited."""
    from mcptop.process.system import identity

    client = ControlClient(args.socket)
    try:
        pid = asyncio.run(client.hello()).pid
    except NoSupervisor as error:
        if not error.is_absent:
            raise
        left_running.show(args.socket)
        message = f"{str(error).rstrip('.')}, so there is nothing to shut down."
        raise CommandError(message, NO_SUPERVISOR) from None
    supervisor = identity.identify(pid) if _is_mcptop(pid) else None
    try:
        message = asyncio.run(client.ask(messages.Shutdown(), messages.Done)).message
    except SupervisorStopped:
        raise
    except NoSupervisor:
        message = "the supervisor was already on its way out"
    deadline = time.monotonic() + EXIT_TIMEOUT
    while supervisor is not None and identity.is_alive(supervisor):
        if time.monotonic() > deadline:
            raise CommandError(
                f"the supervisor (pid {pid}) agreed to stop but still runs after "
                f"{EXIT_TIMEOUT:.0f} s. `kill -9 {pid}` ends it, and its servers with it."
            )
        time.sleep(0.01)
    print(message)
    left_running.show(args.socket)
    return 0


def _is_mcptop(pid: int) -> bool:
    """True if the pid is an mcptop process on this machine.

    Through a forwarded socket, the supervisor's pid belongs to another machine.
    """
    import psutil

    try:
        return any("mcptop" in word for word in psutil.Process(pid).cmdline())
    except psutil.Error:
        return False


def _send(args: Namespace, command: messages.Command) -> int:
    print(asyncio.run(ControlClient(args.socket).ask(command, messages.Done)).message)
    return 0
