"""Runs a process for the self-test to look at: a small MCP server whose tools are single actions.

`python -I -S subject.py FOLDER ACTION...` performs the actions, and then serves on stdio. It ends
at EOF, when FOLDER has gone, or after LIFETIME seconds. Only the standard library is imported.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Callable

LIFETIME = 60
IN_MODIFY = 2
FOLDER = sys.argv[1]
LINGERING = [sys.executable, "-I", "-S", __file__, FOLDER, "linger"]
ACTIONS: dict[str, Callable[..., object]] = {}

_held: list[object] = []
_started: list[int] = []


def action(function: Callable[..., object]) -> Callable[..., object]:
    ACTIONS[function.__name__] = function
    return function


@action
def facts() -> dict[str, object]:
    return {
        "pid": os.getpid(),
        "started": _started,
        "cwd": os.getcwd(),
        "fd_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "label": os.environ.get("XPC_SERVICE_NAME"),
    }


@action
def linger() -> None:
    while os.path.isdir(FOLDER):
        time.sleep(0.05)
    sys.exit(0)


@action
def crash(code: int) -> None:
    os._exit(code)


@action
def fail_once() -> None:
    """Exits with an error at the first run. A later run stores its facts in the file `facts`."""
    if not os.path.exists(f"{FOLDER}/failed"):
        os.mkdir(f"{FOLDER}/failed")
        sys.exit(1)
    store_facts()


@action
def store_facts() -> None:
    with open(f"{FOLDER}/facts.new", "w") as file:
        json.dump(facts(), file)
    os.rename(file.name, f"{FOLDER}/facts")


@action
def execute() -> None:
    os.execv(sys.executable, [*LINGERING[:-1], "facts"])


def _orphan(argv: list[str], *, new_session: bool = False, has_env: bool = True) -> int:
    """Starts the command from a shell that exits at once, and returns its pid."""
    shell = ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 & echo $!', "sh", *argv]
    env: dict[str, str] | None = None if has_env else {}
    return int(subprocess.check_output(shell, env=env, start_new_session=new_session))


@action
def start_orphans() -> None:
    """Starts three orphans. Only a session or a variable shows that each one is this server's."""
    _started.append(_orphan(LINGERING, has_env=False))
    _started.append(_orphan(LINGERING, new_session=True))
    _started.append(_orphan(["/bin/sleep", str(LIFETIME)]))


@action
def start_job() -> int:
    return _orphan(["nohup", *LINGERING])


@action
def start_helper() -> int:
    """Starts a process in a new session, which shares a pipe with this one."""
    helper = subprocess.Popen(LINGERING, stdin=subprocess.PIPE, start_new_session=True)
    _held.append(helper)
    return helper.pid


@action
def take_terminal() -> str:
    terminal = os.openpty()[1]
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    return os.ttyname(terminal)


@action
def burn(seconds: float) -> float:
    """Uses the CPU for so long, and returns all the CPU seconds that the process has used."""
    until = time.process_time() + seconds
    while time.process_time() < until:
        continue
    return time.process_time()


@action
def burn_in_child(seconds: float) -> None:
    if (pid := os.fork()) == 0:
        burn(seconds)
        os._exit(0)
    os.waitpid(pid, 0)


@action
def allocate(size: int) -> None:
    _held.append(b"\1" * size)


@action
def open_files(count: int, limit: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for _ in range(count):
        os.open(os.devnull, os.O_RDONLY)


@action
def rewrite(text: str) -> None:
    with open(f"{FOLDER}/heartbeat", "w") as file:
        file.write(text)


@action
def settle() -> None:
    """Does what most servers do as they start, none of which is a reason to stay awake."""
    import asyncio

    socket.getaddrinfo("localhost", None)
    _held.append(asyncio.new_event_loop())


@action
def write() -> None:
    os.open(f"{FOLDER}/written", os.O_WRONLY | os.O_CREAT)


@action
def lock() -> None:
    fcntl.flock(os.open(f"{FOLDER}/locked", os.O_RDONLY | os.O_CREAT), fcntl.LOCK_SH)


@action
def watch() -> None:
    if sys.platform == "darwin":
        queue, fd = select.kqueue(), os.open(FOLDER, os.O_RDONLY)
        event = select.kevent(fd, select.KQ_FILTER_VNODE, select.KQ_EV_ADD, select.KQ_NOTE_WRITE)
        queue.control([event], 0)
        _held.append(queue)
    else:
        libc = ctypes.CDLL(None)
        libc.inotify_add_watch(libc.inotify_init(), os.fsencode(FOLDER), IN_MODIFY)


@action
def read_fifo() -> None:
    os.mkfifo(f"{FOLDER}/fifo")
    os.open(f"{FOLDER}/fifo", os.O_RDONLY | os.O_NONBLOCK)


@action
def listen(path: str = "") -> object:
    """Listens at the path, or else on a port of the loopback address, and returns the address."""
    listener = socket.socket(socket.AF_UNIX if path else socket.AF_INET)
    listener.bind(path or ("127.0.0.1", 0))
    listener.listen()
    _held.append(listener)
    return listener.getsockname()


@action
def accept() -> None:
    listener = _held[-1]
    assert isinstance(listener, socket.socket)
    _held.append(listener.accept())


@action
def connect(address: str | list[object]) -> None:
    connection = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    connection.connect(address if isinstance(address, str) else tuple(address))
    _held.append(connection)


def serve() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        result: dict[str, object] = {}
        if request["method"] == "initialize":
            about = {"name": "subject", "version": str(os.getpid())}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        elif request["method"] == "tools/call":
            call = request["params"]
            result = {"content": [], "value": ACTIONS[call["name"]](*call["arguments"]["all"])}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    for name in sys.argv[2:]:
        ACTIONS[name]()
    serve()
