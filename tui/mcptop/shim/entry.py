"""Runs `mcptop run` and `mcptop connect`: hands stdio to the supervisor, then waits as a shell.

This process is the shim, which a client launches in place of a server.

The shim finds or starts a supervisor, and passes it stdin, stdout and stderr over the control
socket, so traffic takes no extra hop. It then execs `/bin/sh` with the script WAIT, which needs far
less memory than Python. The script starts a keeper whenever the supervisor asks, so that a wrapped
server inherits the host's sandbox. When the supervisor goes, the script runs `resume.py`, which
begins again. If no supervisor can be had, a wrapped server runs under a keeper alone.

A host waits on this module at every launch, so it imports next to nothing, not even `argparse`.
"""

import errno
import os
import stat
import time

from mcptop import home
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch, LaunchError, keeper_argv
from mcptop.process.system.primitives import signal, socket
from mcptop.shim import confinement
from mcptop.shim.environment import callers_env, minimal_env
from mcptop.shim.protocol import Invocation, Refused, check_answer

FIRST_TIMEOUT = 12.0
"""This is well within the 30 s that hosts give a server to start."""
RESUME_TIMEOUT = 60.0
FIRST_PAUSE = 0.01
NOT_FOUND = 127
LEAVING_OR_SWAMPED = (errno.EPIPE, errno.ECONNRESET, errno.ENOTCONN, errno.EAGAIN)
OPTIONS = {"run": ("--name", "--socket", "--home"), "connect": ("--config", "--socket", "--home")}

# On macOS /bin/sh is bash 3.2, unless the user has chosen dash or zsh. As `sh -c` it reads no rc
# file and leaves stdin's flags alone, and its `read` takes a socket byte by byte. The keeper runs
# in the background, since a shell defers signals while it waits for a foreground job. The echo is
# in a subshell, since bash 3.2 would later flush a failed write to the host's stdout. If an upgrade
# has moved the package, `run` finds the module through Python instead of by path.
WAIT = (
    "trap '' PIPE; trap 'exit 130' INT; python=$1; "
    'run() {{ file=$1 module=$2; shift 2; [ -f "$file" ] && exec "$python" -I -S "$file" "$@"; '
    '"$python" -P -c "import $module" 2>/dev/null && exec "$python" -P -m "$module" "$@"; '
    "echo 'mcptop: it was moved or removed. Install it again, and restart this client.' >&2; "
    "exit 127; }}; "
    "while read -r verb word <&{fd}; do case $verb in "
    'start) run "$2" mcptop.process.keeper "$4" "$word" </dev/null >/dev/null 2>&1 {fd}<&- & '
    'wait $! 2>/dev/null || (echo "lost $word") 2>/dev/null >&{fd};; '
    'exit) exit "$word";; '
    "esac; done; "
    'exec {fd}<&-; run "$3" mcptop.shim.resume'
)


def parse(arguments: list[str]) -> Invocation | None:
    """Parses the usual spellings of the two commands.

    Returns None to leave other spellings to `argparse`. `--home` is applied here, by setting
    MCPTOP_HOME in this process.
    """
    command, *rest = arguments
    options: dict[str, str] = {}
    argv: list[str] = []
    while rest and not argv:
        word = rest.pop(0)
        if word in OPTIONS[command] and rest and rest[0] not in ("", "--"):
            options[word] = rest.pop(0)
        elif command == "run" and word == "--" and rest:
            argv = rest
        elif command == "connect" and word == "--" and len(rest) == 1 and "--name" not in options:
            options["--name"] = rest.pop()
        elif command == "connect" and word[:1] not in ("", "-") and "--name" not in options:
            options["--name"] = word
        else:
            return None
    if not argv and (command == "run" or "--name" not in options):
        return None
    launch = Launch([os.fsencode(word) for word in argv], callers_env())
    if "--home" in options:
        os.environ["MCPTOP_HOME"] = options["--home"]
    path, config = (_absolute(options.get(option, "")) for option in ("--socket", "--config"))
    return Invocation(options.get("--name", ""), path or home.socket_path(), config, launch)


def _absolute(path: str) -> str:
    return path and os.path.abspath(os.path.expanduser(path))


def attach(invocation: Invocation) -> int:
    """Hands the connection to the supervisor, and execs the waiting shell.

    This returns an exit code only if no supervisor can be had, or if this process has to copy data
    to or from a file or a terminal.
    """
    _fill_closed_stdio()
    # The supervisor's loop, which is kqueue on macOS, is given only pipes and sockets to wait on.
    if not all(map(_is_pipe_or_socket, (0, 1))):
        from mcptop.shim import pump

        if (code := pump.interpose()) is not None:
            return code or (NOT_FOUND if _launch_fault(invocation) else 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    invocation.opened = time.time()
    if fault := _launch_fault(invocation):
        # The shim goes on, so that a client gets the error too. The line is for a user at a
        # terminal, who may never send a request.
        _say(fault)
    return _hand_over(invocation, FIRST_TIMEOUT, resuming=False)


def _launch_fault(invocation: Invocation) -> str | None:
    """Returns why a wrapped server's command cannot start, if that can be seen beforehand."""
    try:
        if invocation.is_wrapped:
            invocation.launch.check()
    except LaunchError as error:
        return str(error)
    return None


def resume() -> int:
    """Hands the connection to a new supervisor after the previous supervisor has gone."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _hand_over(Invocation.from_variables(), RESUME_TIMEOUT, resuming=True)


def _hand_over(invocation: Invocation, timeout: float, *, resuming: bool) -> int:
    try:
        control = _reach_supervisor(invocation, time.monotonic() + timeout, resuming)
        _wait_as_shell(invocation, control)
    except Refused as refusal:
        if not invocation.is_wrapped:
            _say(str(refusal))
            return refusal.exit_code
        _say(f"{str(refusal).rstrip('.')}. The server runs contained, but is not restarted.")
    from mcptop.shim import alone

    return alone.run(invocation.launch, invocation.name)


def _say(text: str) -> None:
    try:
        os.write(2, os.fsencode(f"mcptop: {text}\n"))
    except OSError:
        return


def _reach_supervisor(invocation: Invocation, deadline: float, resuming: bool) -> socket.socket:
    """Returns a connection to a supervisor that has taken the stdio. Raises Refused otherwise."""
    size = sum(map(len, invocation.to_variables().values()))
    if size > os.sysconf("SC_ARG_MAX") - 65536:
        raise Refused("the command and its environment are too large to hand over")
    if confinement.is_freer_than_supervisor(invocation.socket):
        _start_supervisor(invocation, deadline, resuming)
    pause = FIRST_PAUSE
    while time.monotonic() < deadline:
        try:
            if control := _introduce(invocation, deadline):
                return control
        except (FileNotFoundError, ConnectionRefusedError):
            _start_supervisor(invocation, deadline, resuming)
            if pause == FIRST_PAUSE:
                # A supervisor has only just been started, so the first retry needs no pause.
                pause *= 2
                continue
        except OSError as error:
            if not isinstance(error, TimeoutError) and error.errno not in LEAVING_OR_SWAMPED:
                why = error.strerror or error
                raise Refused(f"cannot reach {invocation.socket}: {why}") from None
        time.sleep(pause)
        pause = min(pause * 2, 1.0)
    raise Refused(f"the supervisor at {invocation.socket} does not answer")


def _start_supervisor(invocation: Invocation, deadline: float, resuming: bool) -> None:
    from mcptop.shim.starter import start_supervisor

    env, wrapped = invocation.launch.env, invocation.is_wrapped
    try:
        start_supervisor(
            invocation.socket, invocation.config, env, deadline, for_wrapped=wrapped, by_shim=True
        )
    except Refused:
        # Mid-session there is nothing better to fall back on, so keep trying.
        if not resuming:
            raise


def _introduce(invocation: Invocation, deadline: float) -> socket.socket | None:
    """Connects and sends the hello with the stdio. Returns None if the supervisor just hangs up."""
    if os.stat(invocation.socket).st_uid != os.getuid():
        raise Refused(f"{invocation.socket} belongs to another user")
    control = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        control.settimeout(max(deadline - time.monotonic(), 0.1))
        control.connect(invocation.socket)
        hello = invocation.hello()
        # The fds go with one byte: macOS refuses them beside more than its buffer holds.
        wire.send_with_fds(control, hello[:1], [0, 1, 2])
        control.sendall(hello[1:])
        # The read stops at the line's end, because what follows is for the shell. On macOS a peek
        # installs no fds, but none come this way.
        line = b""
        while not line.endswith(b"\n"):
            if not (waiting := control.recv(65536, socket.MSG_PEEK)):
                control.close()
                return None
            line += control.recv(waiting.find(b"\n") + 1 or len(waiting))
        config = os.fsdecode(check_answer(line)[0])
    except BaseException:
        control.close()
        raise
    if invocation.config and not invocation.is_wrapped and not _is_same(invocation.config, config):
        _say(f"the running supervisor has the config {config}, not {invocation.config}")
    invocation.config = config
    return control


def _is_same(path: str, other: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


def _wait_as_shell(invocation: Invocation, control: socket.socket) -> None:
    """Replaces this process with the shell that runs WAIT. Raises Refused if the exec fails."""
    control.setblocking(True)
    # A shell can name only fds below 10.
    fd = control.fileno() if control.fileno() < 10 else os.dup2(control.fileno(), 9)
    os.set_inheritable(fd, True)
    python, *_, keeper = keeper_argv()
    script = os.path.join(os.path.dirname(__file__), "resume.py")
    variables = invocation.to_variables().items()
    env = minimal_env(invocation.launch.env) | {k.encode(): v.encode() for k, v in variables}
    argv = ["/bin/sh", "-c", WAIT.format(fd=fd), "mcptop-shim", python, keeper, script]
    try:
        os.execve("/bin/sh", [*argv, invocation.socket], env)
    except OSError as error:
        control.close()
        raise Refused(f"cannot run /bin/sh: {error.strerror}") from None


def _fill_closed_stdio() -> None:
    """Opens /dev/null on any of fds 0 to 2 that is closed, so that no socket gets that number."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _is_pipe_or_socket(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
