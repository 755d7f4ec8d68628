"""Gives the C modules behind `signal` and `socket`, which spare a keeper the import of `enum`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    import socket
else:
    import _signal as signal
    import _socket as socket

__all__ = ["signal", "socket"]
