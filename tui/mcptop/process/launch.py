"""What to run, how it travels to a keeper, and starting it with a clear error if that fails."""

import errno
import os
import sys

from mcptop.process import wire
from mcptop.process.primitives import signal

MARKER = b"MCPTOP_GENERATION"
VARIABLE = "MCPTOP_LAUNCH_"
# Linux limits one variable to 128 KiB.
VARIABLE_SIZE = 100_000
SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def keeper_argv() -> list[str]:
    """The command is never in it: argv is public, and arguments hold secrets."""
    return [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "keeper.py")]


class LaunchError(Exception):
    """The definition cannot be started. The message says why and what to do."""


class Launch:
    """An empty `cwd` and an `fd_limit` of 0 leave those as the keeper inherited them."""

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
    def inheriting(argv: tuple[str, ...], env: dict[str, str], cwd: str | None) -> "Launch":
        """With `env` laid over this process's own."""
        own = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        return Launch(list(map(os.fsencode, argv)), {**os.environb, **own}, os.fsencode(cwd or ""))

    @staticmethod
    def from_fields(fields: list[bytes]) -> "Launch":
        cwd, fd_limit, argc, *rest = fields
        entries = (entry.partition(b"=") for entry in rest[int(argc) :])
        env = {name: value for name, _, value in entries}
        return Launch(rest[: int(argc)], env, cwd, int(fd_limit))

    def to_variables(self) -> dict[str, str]:
        """For the trip through a shell, which would drop names such as `my-key`."""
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
        """The caller moves to its cwd too. An OSError is the machine's fault."""
        if any(b"\0" in text for text in (self.cwd, *self.argv, *self.env.values())):
            raise LaunchError("the command, args, env or cwd hold a NUL character. Remove it.")
        if self.cwd:
            try:
                os.chdir(self.cwd)
            except OSError as error:
                raise LaunchError(
                    f'cwd "{os.fsdecode(self.cwd)}": {error.strerror}. Create it, or change cwd.'
                ) from None
        program = self.find_program()
        try:
            try:
                return self._spawn(program, self.argv, stdio)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # As execvp does, and so the hosts: a file without #! is a shell script.
                return self._spawn(b"/bin/sh", [b"sh", program, *self.argv[1:]], stdio)
        except OSError as error:
            if error.errno in SHORTAGES:
                raise
            why = "its #! interpreter is missing" if error.errno == errno.ENOENT else error.strerror
            raise LaunchError(f'cannot run "{os.fsdecode(program)}": {why}.') from None
        except ValueError as error:
            raise LaunchError(f'cannot run "{os.fsdecode(program)}": {error}.') from None

    def find_program(self) -> bytes:
        """From the current folder. Raises LaunchError."""
        command = self.argv[0]
        path = self.env.get(b"PATH", os.fsencode(os.defpath))
        folders = [b""] if b"/" in command else path.split(b":")
        candidates = (os.path.join(folder, command) for folder in folders)
        files = [candidate for candidate in candidates if os.path.isfile(candidate)]
        for file in files:
            if os.access(file, os.X_OK):
                return file
        name = os.fsdecode(files[0] if files else command)
        if files:
            raise LaunchError(f'command "{name}" is not executable. Run: chmod +x {name}')
        if b"/" in command:
            raise LaunchError(f'command "{name}" not found: there is no such file.')
        raise LaunchError(
            f'command "{name}" not found in PATH ({os.fsdecode(path)}). '
            "Give its full path, or set env.PATH."
        )

    def _spawn(self, program: bytes, argv: list[bytes], stdio: list[int]) -> int:
        return os.posix_spawn(
            program,
            argv,
            self.env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(stdio)],
            # Its own group, so that a `kill 0` in the server does not reach the keeper.
            setpgroup=0,
            setsigmask=(),
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
