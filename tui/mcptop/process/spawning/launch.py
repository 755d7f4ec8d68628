"""Describes a server's command, encodes it for a keeper, and starts it or says why that fails.

A keeper is the small process that parents the server, and ends all of the server's descendants.
"""

import errno
import os
import sys

from mcptop.process.spawning import wire
from mcptop.process.system.primitives import signal

MARKER = b"MCPTOP_GENERATION"
VARIABLE = "MCPTOP_LAUNCH_"
# Linux limits one variable to 128 KiB.
VARIABLE_SIZE = 100_000
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
NO_LOADER = "its loader is missing, so it was built for another system"


def keeper_argv() -> list[str]:
    """Returns the command that runs a keeper.

    The server's command is never part of it, because any user can read argv and arguments hold
    secrets.
    """
    # A framework Python on macOS execs Python.app in the same pid and replaces argv[0], so a keeper
    # is known by its script. `sys.executable` comes from __PYVENV_LAUNCHER__, even under -I, and
    # Python then unsets that, so no server inherits it.
    folder = os.path.dirname(os.path.dirname(__file__))
    return [sys.executable, "-I", "-S", os.path.join(folder, "keeper.py")]


class LaunchError(Exception):
    """Raised when a server's definition cannot be started. The message says why and what to do."""


class Launch:
    """Holds a server's command, environment, folder and fd limit, as bytes.

    An empty `cwd` and an `fd_limit` of 0 leave the folder and the limit as the keeper has them.
    """

    def __init__(
        self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes = b"", fd_limit: int = 0
    ) -> None:
        self.argv = argv
        self.env = env
        self.cwd = cwd
        self.fd_limit = fd_limit

    def encode(self) -> bytes:
        entries = (name + b"=" + value for name, value in self.env.items())
        return wire.encode("launch", self.cwd, self.fd_limit, len(self.argv), *self.argv, *entries)

    @staticmethod
    def inheriting(
        argv: tuple[str, ...],
        env: dict[str, str],
        cwd: str | None,
        inherited: dict[bytes, bytes] | None = None,
    ) -> "Launch":
        """Returns a launch with `env` laid over `inherited`, or over the caller's environment."""
        base = os.environb if inherited is None else inherited
        own = {_as_utf8(name): _as_utf8(value) for name, value in env.items()}
        return Launch(list(map(_as_utf8, argv)), {**base, **own}, _as_utf8(cwd or ""))

    @staticmethod
    def from_fields(fields: list[bytes]) -> "Launch":
        """Decodes the fields of a `launch` line."""
        cwd, fd_limit, argc, *rest = fields
        entries = (entry.partition(b"=") for entry in rest[int(argc) :])
        env = {name: value for name, _, value in entries}
        return Launch(rest[: int(argc)], env, cwd, int(fd_limit))

    def to_variables(self) -> dict[str, str]:
        """Packs the launch into environment variables, for its trip through the shim's shell.

        The server's own variables cannot travel as they are, since a shell drops names like
        `my-key`.
        """
        text = self.encode().decode().rstrip("\n")
        starts = range(0, len(text), VARIABLE_SIZE)
        return {f"{VARIABLE}{n}": text[at : at + VARIABLE_SIZE] for n, at in enumerate(starts)}

    @staticmethod
    def from_variables() -> "Launch":
        parts: list[str] = []
        while part := os.environ.get(f"{VARIABLE}{len(parts)}"):
            parts.append(part)
        return Launch.from_fields(wire.decode("".join(parts).encode())[1])

    def spawn(self, stdio: list[int]) -> int:
        """Starts the command and returns its pid. The calling process changes to `cwd` too.

        Raises LaunchError if the definition is at fault, and OSError if the machine is.
        """
        if any(b"\0" in text for text in (self.cwd, *self.argv, *self.env.values())):
            raise LaunchError("the command, args, env or cwd hold a NUL character. Remove it.")
        if self.cwd:
            try:
                os.chdir(self.cwd)
            except OSError as error:
                raise _bad_cwd(self.cwd, error) from None
        program = self.find_program(b"")
        try:
            try:
                return self._spawn(program, self.argv, stdio)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in _first_line(program):
                    raise
                # A text file without #! is run as a shell script, as execvp and the hosts do.
                return self._spawn(b"/bin/sh", [b"sh", program, *self.argv[1:]], stdio)
        except OSError as error:
            if error.errno in SHORTAGES:
                raise
            _check_interpreter(program, b"")
            why = NO_LOADER if error.errno == errno.ENOENT else error.strerror
            raise LaunchError(f'cannot run "{os.fsdecode(program)}": {why}.') from None
        except ValueError as error:
            raise LaunchError(f'cannot run "{os.fsdecode(program)}": {error}.') from None

    def check(self) -> None:
        """Raises LaunchError for any fault that can be seen without starting the command."""
        if self.cwd:
            try:
                os.stat(self.cwd + b"/.")
            except OSError as error:
                raise _bad_cwd(self.cwd, error) from None
        _check_interpreter(self.find_program(self.cwd), self.cwd)

    def find_program(self, cwd: bytes) -> bytes:
        """Returns the command's file, which may be relative to `cwd`. Raises LaunchError."""
        command = self.argv[0]
        path = self.env.get(b"PATH", os.fsencode(os.defpath))
        folders = [b""] if b"/" in command else path.split(b":")
        candidates = (os.path.join(folder, command) for folder in folders)
        files = [file for file in candidates if os.path.isfile(os.path.join(cwd, file))]
        for file in files:
            if os.access(os.path.join(cwd, file), os.X_OK):
                return file
        name = os.fsdecode(files[0] if files else command)
        if files:
            raise LaunchError(f'command "{name}" is not executable. Run: chmod +x {name}')
        if b"/" not in command:
            raise LaunchError(
                f'command "{name}" not found in PATH. Give its full path, or set env.PATH. '
                f"PATH is {os.fsdecode(path)}"
            )
        if os.path.isdir(os.path.join(cwd, command)):
            raise LaunchError(f'command "{name}" is a folder. Name the program in it.')
        raise LaunchError(f'command "{name}" not found: there is no such file.')

    def _spawn(self, program: bytes, argv: list[bytes], stdio: list[int]) -> int:
        # macOS honours all of these options too, and reports the exec's own error, ENOEXEC
        # included.
        return os.posix_spawn(
            program,
            argv,
            self.env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)],
            # The server gets its own group, so that its `kill 0` does not reach the keeper.
            setpgroup=0,
            setsigmask=(),
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )


def _as_utf8(text: str) -> bytes:
    """Encodes a config's text in UTF-8 as hosts do, since the locale may lack its letters."""
    return text.encode("utf-8", "surrogateescape")


def _bad_cwd(cwd: bytes, error: OSError) -> LaunchError:
    return LaunchError(f'cwd "{os.fsdecode(cwd)}": {error.strerror}. Create it, or change cwd.')


def _first_line(file: bytes) -> bytes:
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.read(256).partition(b"\n")[0]
    except OSError:
        return b""


def _check_interpreter(program: bytes, cwd: bytes) -> None:
    """Raises LaunchError if the program is a script whose #! line cannot work."""
    line = _first_line(os.path.join(cwd, program))
    interpreter = line[2:].replace(b"\t", b" ").lstrip(b" ").partition(b" ")[0]
    if not line.startswith(b"#!") or not interpreter or b"\0" in line:
        return
    if interpreter.endswith(b"\r"):
        why = "its #! line ends in a carriage return. Save it with LF line ends"
    elif not os.path.exists(os.path.join(cwd, interpreter)):
        name = os.fsdecode(interpreter)
        why = f'its #! interpreter "{name}" is missing. Install that, or reinstall the server'
    else:
        return
    raise LaunchError(f'cannot run "{os.fsdecode(program)}": {why}.')
