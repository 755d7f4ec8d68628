"""Stops a server's container through its engine, since a container is no child of `docker run`.

To learn which container to stop, mcptop adds `--cidfile` to `run`, or `--name` to `compose run`,
which has no id file. It does so only if the engine is the command itself, or follows launchers that
are known to run the rest of their line on this machine. Behind any other program, such as `ssh`,
`sudo` or a script, an added option might break the server. Such a container is only reported, and
only if the engine's client had to be signalled.
"""

import os

from mcptop.process.spawning.launch import Launch

ENGINES = (b"docker", b"podman", b"nerdctl", b"finch")
COMPOSERS = {b"docker-compose": b"docker", b"podman-compose": b"podman"}
# These options of an engine take a value, which must not be mistaken for the subcommand.
VALUE_OPTIONS = (
    *(b"--config", b"--context", b"-c", b"--host", b"-H", b"--log-level", b"-l"),
    *(b"--tlscacert", b"--tlscert", b"--tlskey", b"--connection", b"--url", b"--identity"),
    *(b"--root", b"--runroot", b"--runtime", b"--storage-driver", b"--cgroup-manager"),
    *(b"--namespace", b"-n", b"--address", b"-a", b"--snapshotter", b"--data-root"),
)
COMPOSE_VALUE_OPTIONS = (
    *(b"--file", b"-f", b"--project-name", b"-p", b"--project-directory", b"--profile"),
    *(b"--env-file", b"--ansi", b"--progress", b"--parallel"),
)
# These launchers run the command that follows `--`, when they are given this subcommand.
BEFORE_DASHES = {
    **dict.fromkeys((b"op", b"doppler", b"infisical", b"dotenvx"), b"run"),
    **dict.fromkeys((b"aws-vault", b"chamber", b"mise"), b"exec"),
    b"dotenv": b"",
}
# These launchers run the command that follows their options. Each comes with its options that take
# a value, and the number of other words before the command.
BEFORE_COMMAND: dict[bytes, tuple[tuple[bytes, ...], int]] = {
    b"env": ((b"-u", b"--unset", b"-C", b"--chdir", b"-P"), 0),
    b"nice": ((b"-n", b"--adjustment"), 0),
    b"nohup": ((), 0),
    b"stdbuf": ((b"-i", b"-o", b"-e"), 0),
    b"caffeinate": ((b"-t", b"-w"), 0),
    b"timeout": ((b"-s", b"--signal", b"-k", b"--kill-after"), 1),
    b"envchain": ((), 1),
    b"direnv": ((), 2),
}
ENGINE_TIMEOUT = 10.0
GONE_ALREADY = (b"no such container", b"no container with")


def _after_options(argv: list[bytes], index: int, with_value: tuple[bytes, ...]) -> int:
    while index < len(argv) and argv[index].startswith(b"-"):
        index += 2 if argv[index] in with_value else 1
    return index


def _after_launchers(argv: list[bytes]) -> int:
    """Returns the index of the first word that belongs to no known launcher."""
    index = 0
    while index < len(argv):
        name = os.path.basename(argv[index])
        if name in BEFORE_COMMAND:
            with_value, words = BEFORE_COMMAND[name]
            index = _after_options(argv, index + 1, with_value) + words
            while name == b"env" and index < len(argv) and b"=" in argv[index]:
                index += 1
        elif name in BEFORE_DASHES and b"--" in argv[index:]:
            dashes = argv.index(b"--", index)
            if BEFORE_DASHES[name] not in (b"", *argv[index:dashes]):
                break
            index = dashes + 1
        else:
            break
    return index


def find_run(argv: list[bytes], *, compose: bool = False) -> tuple[int, int] | None:
    """Returns the indexes at which the engine's own options end and the options of `run` begin.

    The result is None if the command runs no container. With `compose`, a `compose run` counts too.
    """
    index = _after_launchers(argv)
    name = os.path.basename(argv[index]) if index < len(argv) else b""
    if compose and name in COMPOSERS:
        engine_end = index + 1
        run = _after_options(argv, engine_end, COMPOSE_VALUE_OPTIONS)
    elif name in ENGINES:
        run = engine_end = _after_options(argv, index + 1, VALUE_OPTIONS)
        if compose and argv[run : run + 1] == [b"compose"]:
            run = _after_options(argv, run + 1, COMPOSE_VALUE_OPTIONS)
        elif argv[run : run + 1] == [b"container"]:
            run += 1
    else:
        return None
    return (engine_end, run + 1) if argv[run : run + 1] == [b"run"] else None


def id_file(marker: bytes) -> bytes:
    """Returns the path to which the engine writes the id of a generation's container."""
    # The file is not in /tmp, because a confined engine, such as a snap, has a /tmp of its own.
    from mcptop.home import state_folder

    return os.path.join(os.fsencode(state_folder()), b"container-" + marker)


def unstopped(signalled: list[list[bytes]], stopped: "Container | None") -> list[str]:
    """Returns a warning for each engine whose client is among the signalled command lines.

    The client of the container that was `stopped` needs no warning.
    """
    engines = {
        os.fsdecode(COMPOSERS.get(name, name))
        for line in signalled
        if not (stopped and stopped.is_run_by(line))
        for index, name in enumerate(map(os.path.basename, line))
        if (name in ENGINES or name in COMPOSERS) and find_run(line[index:], compose=True)
    }
    return [
        f"a container may be left running: mcptop had to end its `{engine}` client, and does not "
        f"know its id. `{engine} ps` lists it."
        for engine in sorted(engines)
    ]


def abandon(engine: str, marker: bytes) -> str:
    """Removes the id file of a container whose keeper was killed, and returns the warning."""
    import contextlib

    with contextlib.suppress(OSError):
        os.unlink(id_file(marker))
    return f"a container may be left running: its keeper was killed. `{engine} ps` lists it."


class Container:
    """Rewrites a command so that its container can be identified, and later stops it."""

    def __init__(self, launch: Launch, marker: bytes, engine_end: int, run_end: int) -> None:
        self._engine = launch.argv[:engine_end]
        self._launch = launch
        self._name = self._file = self._stale_id = b""
        self._owns_file = False
        self._sign: bytes | None = None
        """This word of the command asks for the container's id or name."""
        self.argv = launch.argv
        """This is the command to run, with an id file or a name added if it had none."""
        folder, program = os.path.split(self._engine[-1])
        name = os.path.basename(launch.argv[_after_launchers(launch.argv)])
        self.engine_name = os.fsdecode(COMPOSERS.get(name, name))
        if program in COMPOSERS:
            self._engine[-1] = os.path.join(folder, COMPOSERS[program])
        if program in COMPOSERS or launch.argv[engine_end] == b"compose":
            self._give_name(marker, run_end)
        else:
            self._give_file(marker, run_end)

    def _give_name(self, marker: bytes, run_end: int) -> None:
        # A name that the user gave is not used for stopping, since another copy's container may
        # have it.
        if not any(word.partition(b"=")[0] == b"--name" for word in self.argv[run_end:]):
            self._sign = self._name = b"mcptop-" + marker
            self.argv = [*self.argv[:run_end], b"--name", self._name, *self.argv[run_end:]]

    def _give_file(self, marker: bytes, run_end: int) -> None:
        options = [*self.argv[run_end:], b""]
        for index, option in enumerate(options):
            name, _, value = option.partition(b"=")
            if name == b"--cidfile":
                file = os.path.join(self._launch.cwd, value or options[index + 1])
                self._sign, self._file = option, os.path.abspath(file)
                break
        else:
            self._file, self._owns_file = id_file(marker), True
            if os.access(os.path.dirname(self._file), os.W_OK):
                self._sign = self._file
                self.argv = [*self.argv[:run_end], b"--cidfile", self._file, *self.argv[run_end:]]
        # An id that is in the file already belongs to some other container.
        self._stale_id = self._read_id()

    @staticmethod
    def of(launch: Launch, marker: bytes) -> "Container | None":
        """Returns the container that the command runs, or None if none is known."""
        where = find_run(launch.argv, compose=True)
        return None if where is None else Container(launch, marker, *where)

    def is_run_by(self, argv: list[bytes]) -> bool:
        """True if this command line is the engine's client for this container."""
        return self._sign in argv

    def _read_id(self) -> bytes:
        try:
            with open(self._file, "rb") as file:
                return file.read(256).strip()
        except OSError:
            return b""

    def stop(self, grace: float) -> str | None:
        """Stops the container and waits. Returns a warning if the container may still run.

        The container is never removed: that is for its own `--rm` to decide.
        """
        import contextlib

        container = self._name or self._read_id()
        why = self._ask_engine(container, grace) if container not in (b"", self._stale_id) else None
        if self._owns_file:
            with contextlib.suppress(OSError):
                os.unlink(self._file)
        name = container.decode(errors="replace")
        warning = f"container {name} may be left running: its engine's `stop` {why}."
        return warning if why else None

    def _ask_engine(self, container: bytes, grace: float) -> str | None:
        """Runs the engine's `stop`. Returns how that failed, or None if it worked."""
        import subprocess

        from mcptop.process.command import run_briefly

        try:
            done = run_briefly(
                [*self._engine, b"stop", b"-t", b"%d" % max(grace, 0), container],
                env=self._launch.env,
                cwd=self._launch.cwd or None,
                timeout=grace + ENGINE_TIMEOUT,
            )
        except OSError as error:
            return f"could not be run ({error.strerror})"
        except subprocess.TimeoutExpired:
            return "did not finish"
        is_gone = any(words in done.stderr.lower() for words in GONE_ALREADY)
        return None if done.returncode == 0 or is_gone else f"ended with exit {done.returncode}"
