"""Copies data between a shim and a stdin or stdout that is a file or a terminal.

A shim is the small process that a client launches in place of a server. It hands its stdio to the
supervisor.

The supervisor cannot wait on a file, and would leave a terminal non-blocking. So the shim forks,
and the child hands the supervisor pipes.
"""

import os
import signal
import threading
from contextlib import suppress


def interpose() -> int | None:
    """Forks.

    Returns None in the child, whose stdio is now pipes, and its exit code in the parent.
    """
    (stdin, to_child), (from_child, stdout) = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        os.dup2(stdin, 0)
        os.dup2(stdout, 1)
        for fd in (stdin, to_child, from_child, stdout):
            os.close(fd)
        return None
    os.close(stdin)
    os.close(stdout)
    # If this process dies, its pipes close, and that ends the connection.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_copy, args=(0, to_child, to_child), daemon=True).start()
    _copy(from_child, 1, from_child)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def _copy(source: int, target: int, pipe: int) -> None:
    """Copies until EOF or an error, and then closes `pipe`."""
    with suppress(OSError):
        while data := os.read(source, 65536):
            while data:
                data = data[os.write(target, data) :]
    os.close(pipe)
