"""Defines what a shim and a supervisor say to each other.

A shim is the small process that a client launches in place of a server.

The protocol may only grow, because a shim outlives upgrades.

The shim sends one JSON line, with its stdin, stdout and stderr attached. The supervisor answers
`ok CONFIG` or `refused EXIT_CODE MESSAGE`, in the keeper's line format. From then on the shim is
a shell, and the words are plain:

    start TICKET    run a keeper, which calls the supervisor with that ticket
    exit CODE       the connection is over
    lost TICKET     (from the shim) that keeper failed

On EOF the shim finds or starts another supervisor, and sends its first line again.
"""

import os

from mcptop import __version__
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch

RESUME_VARIABLE = "MCPTOP_SHIM"


class Refused(Exception):
    """Raised when the shim can reach no supervisor that will take its connection."""

    def __init__(self, message: str, exit_code: int = 3) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Invocation:
    """Describes one run of the shim, which serves one connection of a client.

    For `connect`, `launch` has no argv, and only carries the caller's environment.
    """

    def __init__(self, name: str, socket: str, config: str, launch: Launch) -> None:
        self.name = name
        self.socket = socket
        self.config = config
        self.launch = launch
        self.id = os.urandom(8).hex()
        self.opened = 0.0

    @property
    def is_wrapped(self) -> bool:
        """True if the shim was given a command to run, as `mcptop run` is."""
        return bool(self.launch.argv)

    def hello(self) -> bytes:
        """Returns the shim's first line.

        The JSON is written by hand, since `json` is slow to import.
        """
        try:
            cwd = os.getcwdb()
        except OSError:
            cwd = b""
        launch = self.launch.encode().rstrip(b"\n")
        last = (
            b'"launch":"%s"' % launch if self.is_wrapped else b'"launch":null,"env":"%s"' % launch
        )
        return b'{"op":"shim","version":1,"id":"%s","opened":%f,"name":"%s","cwd":"%s",' % (
            self.id.encode(),
            self.opened,
            _hex(os.fsencode(self.name)),
            _hex(cwd),
        ) + b'%s,"release":"%s"}\n' % (last, __version__.encode())

    def to_variables(self) -> dict[str, str]:
        """Packs the invocation into environment variables, which survive the waiting shell."""
        fields = (self.name, self.socket, self.config, self.id, self.opened)
        return {
            RESUME_VARIABLE: wire.encode("shim", *fields).decode(),
            **self.launch.to_variables(),
        }

    @staticmethod
    def from_variables() -> "Invocation":
        fields = wire.decode(os.environ[RESUME_VARIABLE].encode())[1]
        name, socket, config, id, opened = map(os.fsdecode, fields)
        invocation = Invocation(name, socket, config, Launch.from_variables())
        invocation.id, invocation.opened = id, float(opened)
        return invocation


def _hex(data: bytes) -> bytes:
    return data.hex().encode()


def check_answer(line: bytes) -> list[bytes]:
    """Returns the fields of an `ok` line, and raises Refused for any other line."""
    try:
        verb, fields = wire.decode(line)
        if verb == "ok":
            return fields
        code, message = fields
        raise Refused(os.fsdecode(message), int(code))
    except ValueError:
        raise Refused("the supervisor's answer cannot be read") from None
