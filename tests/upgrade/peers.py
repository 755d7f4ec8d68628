"""Sockets on which a test plays a shim, a keeper or a supervisor, without mcptop's own code."""

import json
import socket
import sys

BARE_PYTHON = [sys.executable, "-I", "-S"]


def line(verb, *fields):
    return " ".join([verb, *(str(field).encode().hex() for field in fields)]).encode() + b"\n"


def words(data):
    verb, *fields = data.decode().rstrip("\n").split(" ")
    return [verb, *(bytes.fromhex(field).decode() for field in fields)]


class Peer:
    """One end of a socket, which gathers the fds that come with its lines."""

    def __init__(self, sandbox, connection):
        self.socket = sandbox.cleanup.enter_context(connection)
        self.socket.settimeout(30)
        self.fds = []
        self._cleanup = sandbox.cleanup

    def read(self):
        data = b""
        while not data.endswith(b"\n"):
            byte, fds, _, _ = socket.recv_fds(self.socket, 1, 8)
            self.fds += [self._cleanup.enter_context(open(fd, "rb", 0)).fileno() for fd in fds]  # noqa: SIM115
            assert byte, f"closed after {data}"
            data += byte
        return data

    def send(self, data, fds=()):
        if fds:
            data = data[socket.send_fds(self.socket, [data[:1]], fds) :]
        self.socket.sendall(data)


def listen(sandbox):
    sandbox.state.mkdir(0o700)
    listener = sandbox.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(sandbox.state / "control.sock"))
    listener.listen()
    listener.settimeout(30)
    return lambda: Peer(sandbox, listener.accept()[0])


def dial(sandbox):
    peer = Peer(sandbox, socket.socket(socket.AF_UNIX))
    peer.socket.connect(str(sandbox.state / "control.sock"))
    return peer


def stdio(sandbox):
    """Our end, and the three fds for the other."""
    ours, theirs = socket.socketpair()
    return Peer(sandbox, ours), [sandbox.cleanup.enter_context(theirs).fileno()] * 3


def json_line(fields):
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def start_keeper(sandbox, package):
    """Returns the keeper of the mcptop in the folder `package`, and the supervisor's end."""
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [*BARE_PYTHON, package / "process/keeper.py", theirs.fileno()]
        keeper = sandbox.spawn(argv, pass_fds=[theirs.fileno()])
    return keeper, Peer(sandbox, ours)
