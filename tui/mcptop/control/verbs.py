"""Lists the commands that take only a server's name, such as `mcptop unpin NAME`.

The command line, the app's keys and the supervisor all read this table, so a row here makes a
command known to each of them. The parser imports this file for every run of `mcptop`, so the file
imports nothing slow.
"""

from typing import NamedTuple


class Key(NamedTuple):
    """Describes a key that sends a verb for the server that is selected in the app."""

    name: str
    help: str
    """This is the key's line in the app's help and in its command palette."""
    doing: str
    """This is the word that the app shows until the answer comes, such as `resetting`."""


class Verb(NamedTuple):
    """Holds the texts of one command. Its name is also the `op` of its `messages.ServerCommand`."""

    summary: str
    details: str
    """These are the sentences that `--help` prints after the summary."""
    done: str
    """These are the words that report success, after the server's name."""
    key: Key | None = None
    works_offline: bool = False
    """True if `supervisor/offline.py` can perform the command while no supervisor runs."""


VERBS = {
    "reset": Verb(
        "reset a server's breaker",
        "Its crashes are forgotten and it may start again.",
        "breaker reset",
        Key("c", "reset the breaker", "resetting"),
        works_offline=True,
    ),
    # These two share the key `p`, which the app binds itself because it asks before pinning.
    "pin": Verb("stop a server and keep it off", "The pin outlasts the supervisor.", "pinned off"),
    "unpin": Verb("let a pinned server run again", "", "unpinned", works_offline=True),
}
