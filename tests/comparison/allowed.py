"""Every way in which a wrapped server may differ from one that its host runs directly.

Each sentence stands word for word under guarantee 9 in docs/guarantees.md.
"""

from enum import Enum


class Allowed(Enum):
    PARENT = (
        "Its parent is its keeper, and it has no controlling terminal, so it cannot prompt on "
        "`/dev/tty`."
    )
    STDIO = "Its stdin, stdout and stderr are pipes, even if the host gave sockets."
    VARIABLE = "Its environment also has `MCPTOP_GENERATION`."
    NPM = (
        "If it is started through `npx`, [npm has exited](sleep.md#npx-servers) by the time that "
        "it runs."
    )
    NOISE = (
        "What it prints on stdout that is not JSON-RPC goes to stderr and the log. A message that "
        "shares its line with other text, or spans several lines, is passed on as one clean line. "
        "If that message could be a copy in the server's own log, it is passed on only if it "
        "answers an open request, and after 1 s."
    )
    JUNK = (
        "A line from the client that is not JSON-RPC gets an error from mcptop, and does not reach "
        "the server. Nor does a blank line or a BOM."
    )
    BATCH = "A batch is split, and the answers to a client's batch are joined."
    RENAMED = (
        "A request gets another id on its way if its own is still in use, by the client or by "
        "mcptop."
    )
    TOO_LARGE = "A message past `max_message` becomes an error."
    OPENING = (
        "While it does not run, mcptop answers pings, and notifications wait. With `lazy = true` "
        "the catalog may answer its opening, and gives each list as one page. When it starts, "
        "mcptop sends it the handshake, `initialized`, the log level and the subscriptions, with "
        "ids of its own."
    )
    LISTS = (
        "mcptop asks it for a list that the client has asked for: at a later start, when it says "
        "that the list has changed, and when the list has several pages. At a later start, the "
        "client gets `list_changed` only if the list really differs."
    )
    SLEEP = (
        "It may [sleep](sleep.md). No call runs on a process that lacks the client's state, or "
        "against a definition that the client has not seen, until [the client has been "
        "told](clients.md#after-a-restart)."
    )
    RESTART = (
        "When it or the supervisor exits, the client gets errors for its open requests instead of "
        "EOF, and then a new generation, whose own requests get a prefix on their ids."
    )
    PING = "If `hang_timeout` is set, it is pinged."
    LAUNCHER = (
        "If its first process exits while another holds its pipes, that one has to answer within 2 "
        "s (10 s during a start). It is asked for its tools if the client has listed them, and is "
        "otherwise pinged."
    )
    END = (
        "However the client leaves, the server gets EOF, and TERM and KILL if it stays. What it "
        "then prints on stdout is dropped. A client that only closes stdin first gets its answers, "
        "for up to `drain_timeout`."
    )
    LEFTOVERS = (
        "Its helpers are ended, as guarantee 1 says. If a host gives up on a slow start, one such "
        "process is kept running for the host's next try."
    )
    EXIT = (
        "`run` exits with 0, or with 1 if the last generation crashed, whatever the server's code."
    )
