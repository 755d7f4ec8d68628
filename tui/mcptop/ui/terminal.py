"""A Textual driver that notices when its terminal is closed, and sleeps while nobody types.

Textual's own driver spins on EOF, blocks forever once a write has failed, and polls ten times a
second. This driver's input thread blocks in `select` instead, and a pipe wakes the thread to stop.
"""

import os
import select
import sys
import time
from codecs import getincrementaldecoder
from contextlib import suppress
from typing import Any, TextIO, cast

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

from mcptop.ui.draw.glyphs import showable, terminal_encoding

# A lone ESC byte is the Escape key only if nothing follows it soon. So for SETTLE_TIME seconds
# after any input, the parser is ticked every SETTLE_STEP seconds.
SETTLE_TIME, SETTLE_STEP = 0.5, 0.025


class TerminalDriver(LinuxDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = cast(Any, TerminalOutput(cast(TextIO, sys.__stderr__)))
        self._stop_pipe: tuple[int, int] | None = None

    def start_application_mode(self) -> None:
        # Textual calls this method on every SIGCONT, even while the app already has the screen.
        if self._stop_pipe is None:
            self._stop_pipe = os.pipe()
            super().start_application_mode()  # type: ignore[no-untyped-call]
            if self._key_thread is None or not self._key_thread.is_alive():
                # The app was resumed in the background, where Textual starts no input thread.
                self._close_stop_pipe()

    def disable_input(self) -> None:
        if self._stop_pipe:
            os.write(self._stop_pipe[1], b".")
        super().disable_input()

    def close(self) -> None:
        super().close()
        self._close_stop_pipe()

    def _close_stop_pipe(self) -> None:
        fds, self._stop_pipe = self._stop_pipe or (), None
        for fd in fds:
            os.close(fd)

    def run_input_thread(self) -> None:
        assert self._stop_pipe
        stop = self._stop_pipe[0]
        parser = XTermParser()
        decode = getincrementaldecoder(sys.stdin.encoding)("replace").decode
        settled = 0.0
        while True:
            timeout = SETTLE_STEP if time.monotonic() < settled else None
            # On macOS `poll` does not work on a terminal, so this loop uses `select`.
            ready, _, _ = select.select([self.fileno, stop], [], [], timeout)
            if stop in ready:
                return
            if ready:
                if not (data := self._read()):
                    self._loop.call_soon_threadsafe(self._app.exit)
                    return
                settled = time.monotonic() + SETTLE_TIME
                # The parser would take an empty string, from half a character, for the end.
                if text := decode(data):
                    for message in parser.feed(text):
                        self.process_message(message)
            for message in parser.tick():
                self.process_message(message)

    def _read(self) -> bytes:
        try:
            return os.read(self.fileno, 4096)
        except OSError:
            return b""


class TerminalOutput:
    """The file to which the whole app is drawn, including Textual's own widgets.

    Glyphs that the terminal cannot show are replaced here, and errors from a closed terminal are
    ignored.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(showable(text, terminal_encoding()))

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()

    def fileno(self) -> int:
        return self._file.fileno()


def silence_if_closed(terminals: list[int]) -> bool:
    """True if any of these fds is no longer a terminal. Each such fd now points to /dev/null.

    Without the redirection, every later print would fail.
    """
    closed = [fd for fd in terminals if not os.isatty(fd)]
    for fd in closed:
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, fd)
        os.close(null)
    return bool(closed)
