"""The table of panes, from which the title bar, the hotkeys and the help are made."""

from collections.abc import Callable
from enum import StrEnum
from typing import Self

from mcptop.ui.panes import past, subject
from mcptop.ui.panes.calls_view import CallsView
from mcptop.ui.panes.fds_view import FdsView
from mcptop.ui.panes.graphs import GraphsView
from mcptop.ui.panes.info import InfoView
from mcptop.ui.panes.logs import LogsView, StderrView
from mcptop.ui.panes.tools import ToolsView
from mcptop.ui.panes.view import PaneScreen, PaneView, plain
from mcptop.ui.tab import Tab


class Pane(StrEnum):
    """Each pane has a name, a hotkey, the tabs that show it, a factory of its view, and help.

    A tab shows its panes in the order of this table, and opens with the first.
    """

    EVIDENCE = "Evidence", "e", (Tab.MACHINE,), plain(subject.evidence), "evidence, or the event"
    EVENT = "Event", "e", (Tab.EVENTS,), plain(subject.event)
    TIMELINE = (
        "Timeline",
        "t",
        (Tab.SERVERS, Tab.MACHINE),
        plain(subject.timeline),
        "timeline of generations",
    )
    GRAPHS = "Graphs", "h", (Tab.SERVERS,), GraphsView, "graphs; w for the window"
    STDERR = "Stderr", "s", (Tab.SERVERS, Tab.EVENTS), StderrView, "stderr and log messages"
    FDS = "Fds", "f", (Tab.SERVERS, Tab.MACHINE), FdsView, "fds by name; m marks"
    CALLS = "Calls", "a", (Tab.SERVERS,), CallsView, "calls, hung ones first"
    TOOLS = "Tools", "o", (Tab.SERVERS,), ToolsView, "tools: use, errors, leaks"
    INFO = "Info", "i", (Tab.SERVERS, Tab.MACHINE), InfoView, "command, cwd, config, env"
    LOGS = "Logs", "s", (Tab.LOGS,), LogsView

    hotkey: str
    """A letter of the pane's name that no other key on the same tab uses."""
    tabs: tuple[Tab, ...]
    view: Callable[[PaneScreen], PaneView]
    about: str
    """The pane's line in the help. It is empty if another pane's line covers the hotkey."""

    def __new__(
        cls,
        name: str,
        hotkey: str,
        tabs: tuple[Tab, ...],
        view: Callable[[PaneScreen], PaneView],
        about: str = "",
    ) -> Self:
        pane = str.__new__(cls, name)
        pane._value_ = name
        pane.hotkey, pane.tabs, pane.view, pane.about = hotkey, tabs, view, about
        return pane


PANES = {tab: tuple(pane for pane in Pane if tab in pane.tabs) for tab in Tab}
PANE_NAMED = {pane.value: pane for pane in Pane}
WHOLE_SERVER = (Pane.GRAPHS, Pane.CALLS, Pane.TOOLS)
"""These panes cover all of a server's generations, whichever generation is selected."""
PAST_VIEWS = {Pane.FDS: plain(past.fds), Pane.INFO: plain(past.info)}
"""These views replace the panes' own while the screen shows the past."""
