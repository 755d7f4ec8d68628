"""Runs a short command with a time limit.

`subprocess.run` would send KILL itself, and only `send_signal` may signal a process.
"""

import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from mcptop.process.system.signals import OwnChild, send_signal


def run_briefly(
    argv: Sequence[str | bytes], timeout: float, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Runs the command and captures its output.

    Raises OSError if the command cannot start, and TimeoutExpired after killing a slow command.
    """
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(argv, **{**pipes, **options})
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except BaseException:
        # A command that may not be signalled is not waited for, since it might never end.
        if send_signal(OwnChild(process.pid), signal.SIGKILL):
            process.wait()
        raise
    finally:
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
