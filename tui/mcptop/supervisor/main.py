"""Starts the supervisor, runs it, and takes it down in order."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack

from msgspec import Struct

from mcptop import home
from mcptop.config.model import Config, ConfigError
from mcptop.pipes import heap
from mcptop.shim import confinement
from mcptop.supervisor.config_file import ConfigFile
from mcptop.supervisor.console import Console
from mcptop.supervisor.control.listener import ControlServer
from mcptop.supervisor.control.relay import forget_dead_sessions
from mcptop.supervisor.http.switch import HttpSwitch
from mcptop.supervisor.isolation import ErrorReports
from mcptop.supervisor.lock import SupervisorLock
from mcptop.supervisor.pacing import pace_threads
from mcptop.supervisor.repair import Repair
from mcptop.supervisor.state.store import Store
from mcptop.supervisor.supervisor import Ending, Supervisor
from mcptop.supervisor.upgrade import Upgrade
from mcptop.units import count

FAREWELL_TIMEOUT = 2.5
"""At the end, the last answers get this many seconds to reach clients and commands."""


class Options(Struct, frozen=True, kw_only=True):
    config: str | None
    socket: str
    on_demand: bool = False
    """True if the app or a shim started the supervisor, which then exits after its last user."""
    for_wrapped: bool = False
    """True if `mcptop run` started it. That needs no config, so a bad one is only a warning."""
    http: int | None = None
    auth: bool = True
    under: int | None = None
    """The scans for other hosts' servers look only at this process's descendants."""
    by_shim: bool = False
    """True if a host's shim started it, whose folder and variables other hosts must not get."""
    takes_over: bool = False
    """True if it replaces an on-demand supervisor that runs in a tighter sandbox or limits."""


async def supervise(options: Options, on_listening: Callable[[], None] = lambda: None) -> bool:
    """Runs the supervisor until it ends, and returns True if it made way for a new release.

    Raises ConfigError or CannotStart if it cannot start.
    """
    heap.share_among_threads()
    pace_threads()
    file = ConfigFile(options.config)
    try:
        config, problem = file.read(), None
    except ConfigError as error:
        if not options.for_wrapped:
            raise
        config, problem = Config(), str(error)
    async with AsyncExitStack() as stack:
        lock = SupervisorLock(options.socket)
        stack.callback(lock.release)
        http = HttpSwitch(options.http, auth=options.auth)
        stack.push_async_callback(http.close)
        if not options.on_demand:
            # The port is taken first, so that a busy one does not cost a working supervisor.
            http.reserve(config.settings.http)
        listener = await lock.take(take_over=options.takes_over or not options.on_demand)
        if not options.by_shim:
            confinement.remove_note()
        store = Store(home.state_folder())
        stack.callback(store.close)
        supervisor = Supervisor(
            store,
            file,
            on_demand=options.on_demand,
            eager=not options.for_wrapped,
            by_shim=options.by_shim,
            under=options.under,
        )
        console = Console()
        _handle_signals(supervisor, console)
        stack.callback(console.close)
        supervisor.journal.listeners.append(console.on_event)
        console.say(f"supervising {count(len(config.servers), 'server')} at {options.socket}")
        for skipped in config.skipped:
            console.say(f"{skipped.name} is skipped: {skipped.reason}")
        if problem is None:
            supervisor.apply(config)
        else:
            supervisor.apply_despite(problem)
        supervisor.registry.restore()
        forget_dead_sessions(store)
        control = ControlServer(supervisor, listener)

        def stop_listening(ending: Ending | None = None) -> None:
            # In a handover, a server that is still starting needs its keeper to connect.
            if ending is not Ending.HANDOVER:
                control.close()
                lock.stop_listening()

        supervisor.on_ending.append(stop_listening)
        upgrade = Upgrade(supervisor)
        supervisor.on_tick += [Repair(supervisor, lock, control).check, upgrade.check]
        await http.start(supervisor, console.say)
        on_listening()
        # All objects so far live for good, so the collector need not scan them again.
        gc.freeze()
        await supervisor.run()
        stop_listening()
        await http.close()
        if control.tasks:
            await asyncio.wait(control.tasks, timeout=FAREWELL_TIMEOUT)
        await supervisor.tasks.end_all()
        await supervisor.children.wait(FAREWELL_TIMEOUT)
        console.say("stopped")
    return upgrade.has_made_way


def _handle_signals(supervisor: Supervisor, console: Console) -> None:
    """Makes TERM and INT stop the supervisor, by force the second time, and HUP reload it."""

    def on_stop(name: str) -> None:
        again = supervisor.ending is not None
        supervisor.end(Ending.RESTART, f"the supervisor got {name}", force=again)

    loop = asyncio.get_running_loop()
    loop.set_exception_handler(ErrorReports(supervisor.clock, supervisor.journal.record))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_stop, number.name)
    loop.add_signal_handler(
        signal.SIGHUP, lambda: supervisor.reload_quietly("SIGHUP", only_if_changed=False)
    )
    advice = "Ctrl-Z would freeze every server, so it is ignored. Ctrl-C stops the supervisor."
    loop.add_signal_handler(signal.SIGTSTP, console.say, advice, "WARN")
    # Under `stty tostop`, writing the log would suspend a supervisor in the background.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
