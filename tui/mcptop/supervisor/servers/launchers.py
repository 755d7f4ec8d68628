"""Starts an instance's generations, from mcptop's config or through a host's shim.

An instance is one use of a server, and a generation is one spawn for it, parented by a small
process called its keeper. A shim is what a host, such as an editor, launches in place of a server.

            the command is          its keeper is started by
Configured  in the config           the supervisor
ForClient   in the config           the client's shim, which is sent the command
Wrapped     the shim's own          that shim
Pooled      the first shim's own    any client's shim, which is sent the command

A keeper that a shim starts is in its host's sandbox.
"""

import asyncio
import os
import resource
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache

from mcptop import home
from mcptop.catalog.key import LaunchKey
from mcptop.cmdline.targets import derived_name, earlier_names
from mcptop.config.loader import load
from mcptop.config.model import ConfigError, ServerSpec
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.lifecycle.definition import Definition, fingerprint
from mcptop.measure.meter import shown_command
from mcptop.pipes.streams import StderrWriter
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import MARKER, Launch
from mcptop.process.spawning.session_variables import NAMING_THE_FOLDER, is_per_session
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify_local, pid_of
from mcptop.process.system.limits import raise_fd_limit
from mcptop.process.system.signals import send_signal
from mcptop.redaction import Mask, plain_text, secret_values
from mcptop.shim.environment import neutral_env
from mcptop.supervisor.generations.children import OWN_MARKER
from mcptop.supervisor.generations.keeper import KeeperConnection

USUAL_FD_LIMIT = 1024
MAX_NAME = 128
CALL_IN_TIMEOUT = 1.0
"""If a keeper has not called in after so many seconds, the shim that was asked may be stopped."""

Env = dict[bytes, bytes]


class Launcher(ABC):
    """Starts generations of one command, and describes that command."""

    fingerprint: str
    scope = ""
    """This is the folder of a wrapped server, and is empty for a configured server."""
    command: str
    """This is the command line with its secrets masked."""
    mask: Mask
    variant = ""
    """This tells different servers apart that have been given one name."""

    key: LaunchKey

    @abstractmethod
    def start(self, keeper: KeeperConnection) -> None:
        """Raises OSError if the machine has no room for a keeper."""

    def pass_on_stderr(self, data: bytes) -> None:  # noqa: B027
        """Gives stderr to the server's own host. Only a private wrapped server has such a host."""


class Inheritance:
    """Holds the environment and fd limit for configured servers, free of any host's variables."""

    def __init__(self, *, by_shim: bool) -> None:
        self.by_shim = by_shim
        self.env: Env = neutral_env(dict(os.environb)) if by_shim else dict(os.environb)
        self.fd_limit = max(raise_fd_limit(), 0)
        if by_shim and self.fd_limit:
            raised = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            self.fd_limit = max(self.fd_limit, min(USUAL_FD_LIMIT, raised))
        self._has_a_clients_path = not by_shim

    def take_path_from(self, env: Env) -> None:
        """Takes the first client's PATH, since a shim's may have been meant for one server."""
        if not self._has_a_clients_path and b"PATH" in env:
            self._has_a_clients_path, self.env[b"PATH"] = True, env[b"PATH"]


class Configured(Launcher):
    """Starts a server from mcptop's config, as a child of the supervisor."""

    def __init__(self, spec: ServerSpec, inheritance: Inheritance) -> None:
        self.spec = spec
        self.fingerprint = fingerprint(spec.definition)
        self.mask = _mask_of(spec, os.environ)
        self.command = shown_command(spec.definition.argv, self.mask)
        self._inheritance = inheritance

    @cached_property
    def key(self) -> LaunchKey:  # type: ignore[override]
        return _key_of(self.spec, _decoded(self._inheritance.env), os.getcwd())

    def start(self, keeper: KeeperConnection) -> None:
        if self.spec.problem is not None:
            keeper.on_failed(self.spec.problem)
            return
        launch = _launch_of(self.spec.definition, self._inheritance.env)
        # The keeper replaces the marker, for the server alone.
        env = {**launch.env, MARKER: OWN_MARKER}
        keeper.spawn(Launch(launch.argv, env, launch.cwd, self._inheritance.fd_limit))


class WaitingShim:
    """Stands for a shim that waits as a shell, starts keepers and holds its host's stderr."""

    def __init__(self, send: Callable[[bytes], object], pid: int | None, cwd: str) -> None:
        self.cwd = cwd
        self.root = _root_of(pid)
        self.stderr: StderrWriter | None = None
        self._send = send
        self._identity = identify_local(pid)
        self._awaited: KeeperConnection | None = None

    @property
    def is_stopped(self) -> bool:
        """True if a signal has stopped the shim, as Ctrl-Z on its host does."""
        with suppress(OSError):
            stat = system.stat(pid_of(self._identity)) if self._identity else None
            return stat is not None and stat.stopped
        return False

    def set_stderr(self, stderr: StderrWriter | None) -> None:
        self.stderr = stderr

    def start(
        self,
        keeper: KeeperConnection,
        launch: Launch | None = None,
        *,
        detached: bool = False,
    ) -> None:
        """Has the shim start a keeper, which runs `launch` or else the shim's own command."""
        ticket = keeper.marker
        if launch is not None:
            ticket += f"+{wire.SENT_LAUNCH}"
        if detached:
            ticket += f"+{wire.DETACHED}"
        self._awaited = keeper
        keeper.expect(launch)
        self._send(f"start {ticket}\n".encode())
        self._keep_running_for(keeper)

    def _keep_running_for(self, keeper: KeeperConnection) -> None:
        """Continues the shim, and never its host, for as long as that keeper is awaited.

        A start that hangs would hold up other clients' starts, and count as their server's crash.
        """
        if keeper.is_expected:
            if self._identity is not None and self.is_stopped:
                send_signal(self._identity, signal.SIGCONT)
            asyncio.get_running_loop().call_later(CALL_IN_TIMEOUT, self._keep_running_for, keeper)
        elif self._awaited is keeper:
            self._awaited = None

    def on_line(self, line: bytes) -> None:
        """Fails the awaited start if the shim says that it could not run a keeper."""
        keeper = self._awaited
        if keeper and keeper.is_expected and line.startswith(f"lost {keeper.marker}".encode()):
            keeper.on_failed(
                "its shim could not start a keeper. Was mcptop moved or removed? "
                "Then restart this client."
            )


class Wrapped(Launcher):
    """Starts a wrapped server through its shim, which knows the command and runs it."""

    def __init__(self, shim: WaitingShim, launch: Launch, name: str) -> None:
        cwd = shim.cwd
        command, *args = argv = [os.fsdecode(word) for word in launch.argv]
        env = _decoded(launch.env)
        self.scope = plain_text(cwd) or "?"
        name = plain_text(name)[:MAX_NAME]
        self.name = name or plain_text(derived_name(argv, cwd or None))[:MAX_NAME]
        self.earlier_names = () if name else earlier_names(argv, cwd or None)
        lasting = {name: value for name, value in env.items() if not is_per_session(name)}
        self.fingerprint = fingerprint(Definition(command, tuple(args), lasting))
        self.mask = Mask(secret_values(argv, env))
        self.command = shown_command(argv, self.mask)
        self.variant = "" if name else self.command
        self.launch = launch
        self._shim = shim

    @cached_property
    def key(self) -> LaunchKey:  # type: ignore[override]
        argv, env = list(map(os.fsdecode, self.launch.argv)), _decoded(self.launch.env)
        return LaunchKey(self.name, argv, self._shim.cwd, env, self._shim.root)

    def start(self, keeper: KeeperConnection) -> None:
        self._shim.start(keeper)

    def pass_on_stderr(self, data: bytes) -> None:
        if self._shim.stderr is not None:
            self._shim.stderr.write(data)


class Pooled(Launcher):
    """Starts a pool's process through any client's shim, without variables such as TMUX_PANE."""

    def __init__(self, wrapped: Wrapped, shim: WaitingShim, *, anywhere: bool) -> None:
        """With `anywhere`, the process runs in an empty folder and is told of no project."""
        self.shims: list[WaitingShim] = []
        self.has_own_folder = anywhere
        left_out = NAMING_THE_FOLDER if anywhere else ()
        argv, env = tuple(map(os.fsdecode, wrapped.launch.argv)), _decoded(wrapped.launch.env)
        env = {n: value for n, value in env.items() if not is_per_session(n) and n not in left_out}
        own_folder = os.path.join(home.state_folder(), "pools", digest([wrapped.name, argv]))
        self.key = LaunchKey(
            wrapped.name, argv, own_folder if anywhere else shim.cwd, env, shim.root
        )
        self.scope = own_folder if anywhere else wrapped.scope
        self.fingerprint = fingerprint(Definition(argv[0], argv[1:], env))
        self.mask, self.command = wrapped.mask, wrapped.command
        self._launch = Launch.inheriting(argv, env, own_folder if anywhere else None, {})

    def start(self, keeper: KeeperConnection) -> None:
        if self.has_own_folder:
            home.make_private(os.path.dirname(self.scope))
            home.make_private(self.scope)
        self._ask_a_shim(keeper, asked=[])

    def _ask_a_shim(self, keeper: KeeperConnection, asked: list[WaitingShim]) -> None:
        """Asks one shim after another until a keeper calls in. Any later keeper is turned away."""
        if asked and not keeper.is_expected:
            return
        # The newest is the likeliest to be there still.
        unasked = [shim for shim in reversed(self.shims) if shim not in asked]
        if not unasked:
            return
        shim = next((shim for shim in unasked if not shim.is_stopped), unasked[0])
        # A shim that has just gone is passed over like one that does not react.
        with suppress(OSError):
            shim.start(keeper, self._launch, detached=True)
        loop = asyncio.get_running_loop()
        loop.call_later(CALL_IN_TIMEOUT, self._ask_a_shim, keeper, [*asked, shim])


class ForClient(Launcher):
    """Starts an unshared configured server with its client's folder, sandbox and variables."""

    def __init__(self, configured: Configured, shim: WaitingShim, env: Env, config: str) -> None:
        self._shim = shim
        self._env = env
        self._config = config
        self.follow(configured)

    def follow(self, configured: Configured) -> None:
        """Reads the definition again, with `${VARIABLES}` from this client's environment."""
        self._spec, env = configured.spec, _decoded(self._env)
        with suppress(ConfigError):
            specs = load(self._config, env).servers
            self._spec = next((spec for spec in specs if spec.name == self._spec.name), self._spec)
        self.fingerprint = configured.fingerprint
        self.mask = _mask_of(self._spec, env)
        self.key = _key_of(self._spec, env, self._shim.cwd, self._shim.root)
        self.command = shown_command(self._spec.definition.argv, self.mask)

    def start(self, keeper: KeeperConnection) -> None:
        if self._spec.problem is not None:
            keeper.on_failed(self._spec.problem)
        else:
            self._shim.start(keeper, _launch_of(self._spec.definition, self._env))


def _decoded(env: Env) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}


def _mask_of(spec: ServerSpec, inherited: Mapping[str, str]) -> Mask:
    own = secret_values(spec.definition.argv, spec.definition.env)
    return Mask((*spec.secrets, *own, *_secrets_in(tuple(inherited.items()))))


@lru_cache(maxsize=1)
def _secrets_in(variables: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    """Returns an environment's secrets, cached because a reload asks for every server."""
    return secret_values((), dict(variables))


def _key_of(spec: ServerSpec, inherited: Mapping[str, str], cwd: str, root: str = "") -> LaunchKey:
    definition = spec.definition
    env = {**inherited, **definition.env}
    return LaunchKey(spec.name, definition.argv, definition.cwd or cwd, env, root)


def _root_of(pid: int | None) -> str:
    """Returns the prefix of a process's paths, which is empty unless it has its own mounts."""
    with suppress(OSError):
        if os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt"):
            return f"/proc/{pid}/root"
    return ""


def _launch_of(definition: Definition, inherited: Env) -> Launch:
    return Launch.inheriting(definition.argv, definition.env, definition.cwd, inherited)
