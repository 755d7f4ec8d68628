"""A container is no descendant of `docker run`, so its id is learnt and it is stopped by id."""

import os

from mcptop.process.launch import Launch

ENGINES = (b"docker", b"podman")
# The engine's own options that take a value, and so are not its subcommand.
VALUE_OPTIONS = (
    *(b"--config", b"--context", b"-c", b"--host", b"-H", b"--log-level", b"-l"),
    *(b"--tlscacert", b"--tlscert", b"--tlskey", b"--connection", b"--url", b"--identity"),
    *(b"--root", b"--runroot", b"--runtime", b"--storage-driver", b"--cgroup-manager"),
)
ENGINE_PATIENCE = 10.0


def find_run(argv: list[bytes]) -> tuple[int, int] | None:
    """Where the engine's own options end, and where those of `run` begin."""
    if os.path.basename(argv[0]) not in ENGINES:
        return None
    index = 1
    while index < len(argv) and argv[index].startswith(b"-"):
        index += 2 if argv[index] in VALUE_OPTIONS else 1
    for words in ([b"run"], [b"container", b"run"]):
        if argv[index : index + len(words)] == words:
            return index, index + len(words)
    return None


def id_file(marker: bytes) -> bytes:
    # Not /tmp: a confined engine (a snap) has a /tmp of its own.
    from mcptop.home import state_folder

    return os.path.join(os.fsencode(state_folder()), b"container-" + marker)


class Container:
    def __init__(self, launch: Launch, marker: bytes, engine_end: int, run_end: int) -> None:
        self._engine = launch.argv[:engine_end]
        self._launch = launch
        self._file = id_file(marker)
        self._owns_file = True
        self.argv = [*launch.argv[:run_end], b"--cidfile", self._file, *launch.argv[run_end:]]
        """The command, with an id file if it named none."""
        options = [*launch.argv[run_end:], b""]
        for index, option in enumerate(options):
            name, _, value = option.partition(b"=")
            if name == b"--cidfile":
                self._file = os.path.abspath(os.path.join(launch.cwd, value or options[index + 1]))
                self._owns_file, self.argv = False, launch.argv
                break
        if self._owns_file and not os.access(os.path.dirname(self._file), os.W_OK):
            self.argv = launch.argv
        # An id that is there already is some other container's.
        self._stale_id = self._read_id()

    @staticmethod
    def of(launch: Launch, marker: bytes) -> "Container | None":
        where = find_run(launch.argv)
        return None if where is None else Container(launch, marker, *where)

    def _read_id(self) -> bytes:
        try:
            with open(self._file, "rb") as file:
                return file.read(256).strip()
        except OSError:
            return b""

    def stop(self, grace: float) -> None:
        """Stop it and wait. It is never removed: that is for its own `--rm` to decide."""
        import contextlib
        import subprocess

        container = self._read_id()
        if container and container != self._stale_id:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(
                    [*self._engine, b"stop", b"-t", b"%d" % max(grace, 0), container],
                    env=self._launch.env,
                    cwd=self._launch.cwd or None,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=grace + ENGINE_PATIENCE,
                )
        if self._owns_file:
            with contextlib.suppress(OSError):
                os.unlink(self._file)
