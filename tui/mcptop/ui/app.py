"""The Textual application: its themes, its command palette, and how it starts and ends."""

import asyncio
import gc
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.worker import WorkerFailed

from mcptop.control import messages
from mcptop.control.client import ControlClient
from mcptop.redaction import plain_text, redact_text
from mcptop.ui import keys
from mcptop.ui.command_screen import CommandScreen
from mcptop.ui.feed import Feed
from mcptop.ui.hint import HintSource
from mcptop.ui.palette import DARK, LIGHT, Palette, opening_theme, own_theme, palette_of
from mcptop.ui.preferences import PreferenceFile
from mcptop.ui.tab import Tab
from mcptop.ui.terminal import TerminalDriver, silence_if_closed


class McptopApp(App[None]):
    TITLE = "mcptop"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(
        self,
        feed: Feed,
        *,
        embedded: bool = False,
        hint: HintSource | None = None,
        preferences: PreferenceFile | None = None,
    ) -> None:
        # Under NO_COLOR, Textual would otherwise turn its own widgets black on black.
        super().__init__(TerminalDriver, ansi_color="NO_COLOR" in os.environ or None)
        self.animation_level = "none"
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self._preferences = preferences or PreferenceFile()
        theme = opening_theme(self._preferences.current.theme)
        self.theme = theme if theme in self.available_themes else DARK.name
        self._palettes: dict[str, Palette] = {}
        self._is_read_only = feed.client.read_only
        mode = "read-only" if feed.client.read_only else "" if embedded else "attached"
        self._make_screen = partial(CommandScreen, feed, mode, hint, self._preferences)

    @property
    def palette(self) -> Palette:
        """Returns the Rich styles of the current theme, which are computed once for each theme."""
        if self.theme not in self._palettes:
            self._palettes[self.theme] = palette_of(self.current_theme, self.no_color)
        return self._palettes[self.theme]

    def get_default_screen(self) -> Screen[None]:
        return self._make_screen()

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())
        self.watch(self, "theme", self._remember_theme, init=False)

    def _remember_theme(self, theme: str) -> None:
        self._preferences.update(theme=theme)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Yields the entries of Textual's command palette, most of them from the table of keys."""
        usable = [k for k in keys.ALL if not (self._is_read_only and k in keys.COMMANDS)]
        commands = [
            (k.command, k.label, next(iter(k.actions.values()))) for k in usable if k.command
        ]
        commands += [(f"{tab} tab", str(n), f"open_tab('{tab}')") for n, tab in enumerate(Tab, 1)]
        if isinstance(screen, CommandScreen):
            servers = (*screen.readings.status.servers, *screen.readings.stored)
            for name in dict.fromkeys(server.name for server in servers):
                select = partial(screen.action_select_server, name)
                yield SystemCommand(f"Go to {plain_text(name)}", "", select)
            for title, key, action in commands:
                run = partial(self.run_action, action, screen)
                yield SystemCommand(f"{title}  ({key})", "", run)
        yield SystemCommand("Choose a theme", "", self.action_change_theme)
        yield SystemCommand("Quit  (q)", "", self.action_quit)

    def action_toggle_light(self) -> None:
        if not self.no_color:
            self.theme = own_theme(light=self.current_theme.dark)

    def _fatal_error(self) -> None:
        """Exits with a redacted traceback.

        Textual's own report prints every local variable, which could reveal a server's output.
        """
        error = self._exception
        cause = error.error if isinstance(error, WorkerFailed) else error
        trace = redact_text("".join(traceback.format_exception(cause)))
        self.panic(Text(f"{trace}mcptop: the app has a bug; please report the lines above."))


async def connect(
    socket: str,
    *,
    read_only: bool = False,
    embedded: bool = False,
    under: int | None = None,
    hint: HintSource | None = None,
    preferences: PreferenceFile | None = None,
) -> McptopApp:
    """Returns an app that already has a status to draw in its first frame, or raises NoSupervisor.

    `embedded` says that this process started the supervisor, and did not attach to it. `under`
    limits the Machine tab to the descendants of that pid. `hint` supplies the demo's hints.
    """
    client = ControlClient(socket, read_only=read_only)
    first = await client.ask(messages.GetStatus(), messages.Update)
    feed = Feed(client, first.status, under)
    return McptopApp(feed, embedded=embedded, hint=hint, preferences=preferences)


async def run(
    socket: str,
    *,
    read_only: bool = False,
    embedded: bool = False,
    under: int | None = None,
    hint: HintSource | None = None,
) -> int:
    """Shows the app until the user quits, a signal arrives or the terminal closes.

    The arguments are those of `connect`, and the result is the exit code.
    """
    # The demo's hints assume the default layout, and the demo leaves no file behind.
    saved = None if hint else PreferenceFile.of_user()
    app = await connect(
        socket, read_only=read_only, embedded=embedded, under=under, hint=hint, preferences=saved
    )
    # Imported objects are never freed, and a full collection that scans them delays a frame.
    gc.freeze()
    loop = asyncio.get_running_loop()
    task_factory = loop.get_task_factory()
    with _ending_with_the_terminal(partial(loop.call_soon_threadsafe, app.exit)):
        await app.run_async()
    # Textual has installed an eager task factory, but the loop belongs to the caller.
    loop.set_task_factory(task_factory)
    return app.return_code or 0


@contextmanager
def _ending_with_the_terminal(end: Callable[[], object]) -> Iterator[None]:
    """Calls `end` on SIGHUP, SIGTERM or SIGINT, and restores the signal handlers afterwards."""
    terminals = [fd for fd in range(3) if os.isatty(fd)]
    endings = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)
    before = {number: signal.signal(number, lambda *_: end()) for number in endings}
    # Textual never restores these two handlers, and its SIGCONT handler would retake the screen.
    before |= {number: signal.getsignal(number) for number in (signal.SIGTSTP, signal.SIGCONT)}
    try:
        yield
    finally:
        if silence_if_closed(terminals):
            # The shell and the kernel each send SIGHUP. The second must not interrupt the caller's
            # cleanup.
            before[signal.SIGHUP] = lambda *_: None
        for number, handler in before.items():
            signal.signal(number, handler)
