"""The table of tabs, from which the tab strip, the number keys and the command palette are made."""

from enum import StrEnum


class Tab(StrEnum):
    SERVERS = "Servers"
    MACHINE = "Machine"
    EVENTS = "Events"
    LOGS = "Logs"

    @property
    def has_rows(self) -> bool:
        """True if the tab lists rows. Otherwise its pane fills it, and acts as if zoomed."""
        return self != Tab.LOGS
