"""The real command in a real terminal: several at once, closed, signalled and quit."""

import fcntl
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import psutil
import pytest

from mcptop.control.launch import REVIVE_PAUSE
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.leftovers import describe
from tests.support.signals import kill
from tests.support.waiting import until
from tests.ui.viewer import live_numbers, serve


class Terminal:
    """A pty. Without `controlling`, closing it sends no SIGHUP: only reads and writes fail."""

    def __init__(self, sandbox, *arguments, controlling=True, **variables):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        os.set_blocking(self.master, False)
        self.modes = self.modes_now()
        self.output = b""
        self.process = sandbox.spawn(
            mcptop_argv(*arguments),
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=sandbox.env
            | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"}
            | variables,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(slave)
        sandbox.cleanup.callback(self.close)

    def modes_now(self):
        modes = termios.tcgetattr(self.master)
        # macOS sets this by itself on the way back to canonical mode.
        modes[3] &= ~termios.PENDIN
        return modes

    def read(self):
        with suppress(OSError):
            while self.master is not None and (data := os.read(self.master, 65536)):
                self.output += data
        return self.output

    def shows(self, text):
        until(lambda: text.encode() in self.read(), f"the terminal to show {text!r}")

    def exit_code(self):
        until(lambda: self.read() and self.process.poll() is not None, "the app to exit")
        return self.process.returncode

    def close(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None


@pytest.fixture
def tmux(sandbox):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    socket = sandbox.path / "tmux.sock"
    command = ["tmux", "-u", "-f", os.devnull, "-S", str(socket)]
    sandbox.spawn([*command, "-D"], stdout=subprocess.DEVNULL)
    until(socket.exists, "tmux to listen")

    def run(*arguments):
        return subprocess.check_output([*command, *arguments], encoding="utf-8", timeout=30)

    return run


def test_two_terminals_show_the_same_state_and_either_may_go(sandbox, tmux):
    supervisor = serve(sandbox, "alpha")

    def shows(session, text):
        until(lambda: text in tmux("capture-pane", "-p", "-t", session), f"{text!r} in {session}")

    for session, flags in (("one", []), ("two", ["--read-only"])):
        command = shlex.join(mcptop_argv("attach", *flags))
        tmux("new-session", "-d", "-s", session, "-x", "80", "-y", "24", f"exec {command}")
    for session in ("one", "two"):
        shows(session, "● running")
    tmux("send-keys", "-t", "one", "p")
    for session in ("one", "two"):
        shows(session, "‖ pinned")
    tmux("send-keys", "-t", "one", "p")
    shows("two", "#2 ● ready")
    tmux("kill-session", "-t", "one")
    tmux("send-keys", "-t", "two", "q")
    until(lambda: not any(" attach" in describe(process) for process in sandbox.descendants()))
    assert sandbox.supervisor_pid() == supervisor.pid
    assert live_numbers(sandbox, "alpha") == [2]


@pytest.mark.parametrize("controlling", [True, False], ids=["with SIGHUP", "without"])
def test_a_closed_terminal_ends_the_app_and_leaves_the_supervisor_alone(sandbox, controlling):
    supervisor = serve(sandbox, "alpha")
    terminal = Terminal(sandbox, "attach", controlling=controlling)
    terminal.shows("running")
    terminal.close()
    assert terminal.exit_code() == 0
    assert sandbox.supervisor_pid() == supervisor.pid
    assert live_numbers(sandbox, "alpha") == [1]


@pytest.mark.parametrize("ending", ["q", "ctrl+c", "SIGTERM", "closed"])
def test_an_embedded_app_leaves_no_process_however_it_ends(sandbox, ending):
    sandbox.write_config([server_entry("alpha", "--helper", "setsid")])
    terminal = Terminal(sandbox)
    terminal.shows("running")
    assert b"attached" not in terminal.read()
    if ending == "closed":
        terminal.close()
    elif ending == "SIGTERM":
        terminal.process.send_signal(signal.SIGTERM)
    else:
        os.write(terminal.master, b"q" if ending == "q" else b"\x03")
    assert terminal.exit_code() == 0
    assert sandbox.descendants() == []
    if ending != "closed":
        assert b"\x1b[?1049l" in terminal.read()
        assert terminal.modes_now() == terminal.modes


def test_a_suspended_app_gives_the_terminal_back_and_resumes(sandbox):
    serve(sandbox, "alpha")
    terminal = Terminal(sandbox, "attach")
    terminal.shows("running")
    os.write(terminal.master, b"\x1a")
    app = psutil.Process(terminal.process.pid)
    until(lambda: terminal.read() and app.status() == psutil.STATUS_STOPPED, "the app to stop")
    assert terminal.modes_now() == terminal.modes
    terminal.output = b""
    app.resume()
    terminal.shows("running")
    app.resume()
    os.write(terminal.master, b"q")
    assert terminal.exit_code() == 0
    assert terminal.modes_now() == terminal.modes


def test_keys_that_arrive_together_or_are_not_utf8_do_no_harm(sandbox):
    serve(sandbox, "alpha")
    terminal = Terminal(sandbox, "attach")
    terminal.shows("running")
    os.write(terminal.master, b"\xff/prq")
    terminal.shows("“prq”")
    os.write(terminal.master, b"\rq")
    assert terminal.exit_code() == 0
    assert live_numbers(sandbox, "alpha") == [1]


def test_a_latin_1_terminal_of_16_colours_gets_neither_escapes_nor_grey(sandbox):
    serve(sandbox, "alpha")
    terminal = Terminal(sandbox, "attach", PYTHONIOENCODING="latin-1", TERM="xterm", COLORTERM="")
    terminal.shows("* running")
    os.write(terminal.master, b"\x1b[200~/\x1b[201~/\xe9\x1b[200~pasted\x1b[201~")
    until(lambda: b'"\xe9pasted"' in terminal.read(), "what was typed and pasted")
    os.write(terminal.master, b"\r\x10")
    terminal.shows("Search for commands")
    assert b"\\u" not in terminal.output
    assert re.search(rb"\x1b\[(\d+;)*32(;\d+)*m \+ Nothing is wrong", terminal.output)


def test_an_embedded_supervisor_is_replaced_if_killed_and_not_if_shut_down(sandbox):
    sandbox.write_config([server_entry("alpha")])
    terminal = Terminal(sandbox)
    terminal.shows("running")
    kill(sandbox.supervisor_pid())
    terminal.shows("has taken over")
    terminal.shows("#2")
    terminal.output = b""
    assert sandbox.run("shutdown").returncode == 0
    terminal.shows("STALE")
    with pytest.raises(AssertionError):
        until(sandbox.supervisor_pid, timeout=3 * REVIVE_PAUSE)
    os.write(terminal.master, b"q")
    assert terminal.exit_code() == 0
