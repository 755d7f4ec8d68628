"""Defines what can be wrong short of a crash, and what the history stores about an event.

To add a warning, add its kind here and raise it where it is found. `status`, the app, the journal
and the history then show it with no further code.
"""

from msgspec import Struct

from mcptop.lifecycle.states import OpenEnum


class ProblemKind(OpenEnum):
    """Names what is wrong. A status lists problems in this order."""

    # These are a server's.
    STUCK = "stuck"
    UNRESPONSIVE = "unresponsive"
    SILENT = "silent"
    SLOW_START = "slow-start"
    LEAKING = "leaking"
    FAILING = "failing"
    MAX_INSTANCES = "max-instances"
    START_SLOT = "start-slot"
    LEFT_RUNNING = "left-running"
    # These are the supervisor's own.
    STATE = "state"
    CONFIG = "config"
    HTTP = "http"
    SOCKET = "socket"
    ACCEPT = "accept"
    FDS = "fds"
    SANDBOX = "sandbox"
    UPGRADE = "upgrade"
    ON_ALERT = "on-alert"
    NOTIFY = "notify"
    MEMORY_BUDGET = "memory-budget"
    HISTORY = "history"
    SCAN = "scan"


class Problem(Struct, frozen=True):
    """Describes one thing that is wrong now. The text may change while the problem lasts."""

    kind: ProblemKind
    text: str
    generation: int | None = None
    tool: str | None = None
    """This is the tool that is silent, or that is to blame for a leak."""
    subject: str | None = None
    """This tells problems of one kind apart. For a leak it is the resource, such as "memory"."""
    message: str | None = None
    """The journal gets these words in place of `text`. If they are empty, it gets no event."""
    alerts: bool = True
    """True if the event also runs `on_alert`."""


class EventDetail(Struct, frozen=True, omit_defaults=True):
    """Holds what the report needs to know of an event, so that it never parses a message."""

    problem: ProblemKind | None = None
    tool: str | None = None
    resource: str | None = None
    """This is what leaks, or what a crashed generation held too much of."""
    own_words: str | None = None
    """This is the message without the server's text, if the message quotes any."""
