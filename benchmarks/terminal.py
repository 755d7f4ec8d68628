"""A program on a real pseudo-terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

from benchmarks.bench import PATIENCE
from benchmarks.errors import BenchmarkError
from tests.support.terminal import ESCAPES

COLUMNS, ROWS = 200, 55


class Terminal:
    def __init__(self, bench, argv):
        self._bench = bench
        self._master, slave = os.openpty()
        bench.cleanup.callback(os.close, self._master)
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        # As its controlling terminal, so that it is hung up on if the benchmark is killed.
        self.process = bench.spawn(
            argv,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)

    def wait_for(self, text):
        """Until it draws this text, counting from the previous wait."""
        deadline, output, drawn = time.monotonic() + PATIENCE, b"", ""
        while text not in drawn:
            if not (data := self._read(deadline)):
                program = " ".join(self.process.args)
                raise BenchmarkError(f"`{program}` never drew {text!r}, only:\n{drawn[-1500:]}")
            output += data
            drawn = ESCAPES.sub("", output.decode(errors="replace"))
        return self

    def ignore_for(self, seconds):
        deadline = time.monotonic() + seconds
        while self._read(deadline):
            pass

    def type(self, keys):
        os.write(self._master, keys.encode())
        return self

    def leave_running(self):
        """From now on another process reads what it draws, so that it never waits for this one."""
        self._bench.spawn_service(["cat"], stdin=self._master, stdout=subprocess.DEVNULL)
        return self

    def _read(self, deadline):
        if not select.select([self._master], [], [], max(deadline - time.monotonic(), 0))[0]:
            return b""
        try:
            return os.read(self._master, 65536) if time.monotonic() < deadline else b""
        except OSError:
            return b""
