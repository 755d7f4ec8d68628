"""A program on a pseudo-terminal, for tests of how it starts and ends."""

import fcntl
import os
import re
import select
import struct
import sys
import termios

from tests.support.waiting import until

ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
ON_TERMINAL = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, sandbox, argv, env=None, columns=120, rows=40):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.process = sandbox.spawn(
            [sys.executable, "-I", "-S", "-c", ON_TERMINAL, *argv],
            stdin=slave,
            env=(env or sandbox.env) | {"TERM": "xterm-256color"},
        )
        os.close(slave)
        self._output = b""
        sandbox.cleanup.callback(self.close)

    def text(self):
        """All that was ever drawn, without its escape sequences."""
        while self._master is not None and select.select([self._master], [], [], 0)[0]:
            try:
                data = os.read(self._master, 65536)
            except OSError:
                break
            if not data:
                break
            self._output += data
        return ESCAPES.sub("", self._output.decode(errors="replace"))

    def wait_for(self, text):
        until(lambda: text in self.text(), f"{text!r} on the terminal", timeout=60)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def exit_code(self):
        """Keeps reading meanwhile, as a real terminal does."""
        until(lambda: (self.text(), self.process.poll())[1] is not None, "the program to exit")
        return self.process.returncode

    def close(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None
