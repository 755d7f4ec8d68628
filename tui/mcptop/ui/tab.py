"""The table of tabs, from which the tab strip, the number keys and the command palette are made."""

from enum import StrEnum
from typing import Self


class Tab(StrEnum):
    SERVERS = "Servers"
    MACHINE = "Machine"
    EVENTS = "Events"
    LOGS = "Logs", False

    has_rows: bool
    """False for a tab that its pane fills. That pane gets the keys as if it were zoomed."""

    def __new__(cls, name: str, has_rows: bool = True) -> Self:
        tab = str.__new__(cls, name)
        tab._value_, tab.has_rows = name, has_rows
        return tab
