"""Which of a generation's stderr lines may explain its death."""

import sys
import time

from mcptop.lifecycle.last_words import JUST_BEFORE
from mcptop.supervisor.generations.stderr import (
    LAST_WORDS_AGE,
    LAST_WORDS_SIZE,
    StderrRing,
    StderrTap,
)
from tests.support.supervised import ended


def test_an_old_banner_is_no_last_word(monkeypatch):
    tap = StderrTap(StderrRing(()), 1, ())
    tap.feed(b"Starting the server...")
    later = time.monotonic() + LAST_WORDS_AGE
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert tap.last_lines() == []
    tap.feed(b"out of memory\n")
    assert tap.last_lines() == ["Starting the server...", "out of memory"]


def test_only_the_end_of_a_long_log_is_masked_for_last_words():
    tap = StderrTap(StderrRing(()), 1, ())
    tap.feed((b"word " * 100 + b"\n") * 1000 + b"out of memory\n")
    lines = tap.last_lines()
    assert lines[-1] == "out of memory" and sum(map(len, lines)) <= LAST_WORDS_SIZE


def test_a_silent_exit_is_not_blamed_on_the_line_that_the_server_began_with(sandbox):
    code = (
        "import sys, time; print('notes starting', file=sys.stderr); "
        f"time.sleep({JUST_BEFORE + 1}); sys.exit(3)"
    )
    sandbox.write_config([{"name": "notes", "command": sys.executable, "args": ["-c", code]}])
    sandbox.serve()
    checked = sandbox.run("check", "--probe").stdout
    assert "exit 3" in checked and "exit 3: notes" not in checked
    assert ended(sandbox, "notes", 1).reason == "exit 3"
