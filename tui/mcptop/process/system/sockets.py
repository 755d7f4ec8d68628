"""What is known of a socket: its addresses, and the facts that tell who has connected to whom."""

TCP, UDP, UNIX = "TCP", "UDP", "unix"
LISTEN, ESTABLISHED = "LISTEN", "ESTABLISHED"


class Endpoint:
    """A socket's addresses, as text for the user."""

    __slots__ = ("own", "peer", "protocol", "state", "target")

    def __init__(self, target: str, protocol: str, own: str, peer: str, state: str) -> None:
        self.target = target
        """The name that /proc/PID/fd gives the socket."""
        self.protocol = protocol
        self.own = own
        """Its address and port, or its path. Empty if it has none."""
        self.peer = peer
        """Empty for a Unix socket, and for any other that is not connected."""
        self.state = state
        """One of TCP's states, or empty."""


class Socket:
    """A stream socket that listens or is connected."""

    __slots__ = ("address", "key", "listens", "peer", "peer_port", "was_dialled")

    def __init__(
        self,
        key: str,
        peer: str | None,
        address: str,
        *,
        listens: bool = False,
        was_dialled: bool = False,
        peer_port: int = 0,
    ) -> None:
        self.key = key
        """The same in every process that holds it."""
        self.peer = peer
        """The key of its other end, if that is open and on this machine."""
        self.peer_port = peer_port
        """This is the port of the other end of a TCP connection, and otherwise 0."""
        self.address = address
        """Its own port or path. A listener and all that it has accepted have the same."""
        self.listens = listens
        self.was_dialled = was_dialled
        """It has a path and its peer has none, so it was accepted, even if nothing listens now."""
