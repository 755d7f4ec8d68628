"""Every pane, once: the title bar, the keys, the help and what is fetched all follow this table."""

from collections.abc import Callable
from enum import StrEnum
from typing import Self

from mcptop.ui.feed import Feed
from mcptop.ui.panes import subject
from mcptop.ui.panes.fds_view import FdsView
from mcptop.ui.panes.graphs import GraphsView
from mcptop.ui.panes.info import InfoView
from mcptop.ui.panes.logs import LogsView, StderrView
from mcptop.ui.panes.tools import ToolsView
from mcptop.ui.panes.view import PaneView, plain
from mcptop.ui.tab import Tab


class Pane(StrEnum):
    """A tab shows its panes in this order, and opens with the first."""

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
    CALLS = (
        "Calls",
        "a",
        (Tab.SERVERS,),
        plain(subject.calls, Feed.follow_calls),
        "calls, hung ones first",
    )
    TOOLS = "Tools", "o", (Tab.SERVERS,), ToolsView, "tools: use, errors, leaks"
    INFO = "Info", "i", (Tab.SERVERS, Tab.MACHINE), InfoView, "command, cwd, config, env"
    LOGS = "Logs", "s", (Tab.LOGS,), LogsView

    _hotkey: str
    tabs: tuple[Tab, ...]
    view: Callable[[], PaneView]
    about: str
    """For the help, which lists each hotkey once."""

    def __new__(
        cls,
        name: str,
        hotkey: str,
        tabs: tuple[Tab, ...],
        view: Callable[[], PaneView],
        about: str = "",
    ) -> Self:
        pane = str.__new__(cls, name)
        pane._value_ = name
        pane._hotkey, pane.tabs, pane.view, pane.about = hotkey, tabs, view, about
        return pane

    @property
    def hotkey(self) -> str:
        """A letter of its name that no other key takes."""
        return self._hotkey


PANES = {tab: tuple(pane for pane in Pane if tab in pane.tabs) for tab in Tab}
WHOLE_SERVER = (Pane.GRAPHS, Pane.CALLS, Pane.TOOLS)
"""These cover every generation, whichever is selected."""
