"""Describes sockets: their addresses, and the facts that tell which process connected to which."""

TCP, UDP, UNIX = "TCP", "UDP", "unix"
LISTEN, ESTABLISHED = "LISTEN", "ESTABLISHED"


class Endpoint:
    """Holds a socket's addresses, as text for the user."""

    __slots__ = ("own", "peer", "protocol", "state", "target")

    def __init__(self, target: str, protocol: str, own: str, peer: str, state: str) -> None:
        self.target = target
        """This is the name that /proc/PID/fd gives the socket."""
        self.protocol = protocol
        self.own = own
        """This is the socket's address and port, or its path. It is empty for an unbound socket."""
        self.peer = peer
        """This is the peer's address and port.

        It is empty for a Unix socket or an unconnected one.
        """
        self.state = state
        """This is the name of a TCP state, or empty."""


class Socket:
    """Describes a stream socket that listens or is connected."""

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
        """The key names the socket, and is the same in every process that holds the socket."""
        self.peer = peer
        """This is the key of the other end, if that end is open and on this machine."""
        self.peer_port = peer_port
        """This is the port of the other end of a TCP connection, and otherwise 0."""
        self.address = address
        """This is the socket's own port or path, which its listener has too."""
        self.listens = listens
        self.was_dialled = was_dialled
        """True if the socket has a path and its peer has none, which shows that it was accepted."""
