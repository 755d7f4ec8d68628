"""Which of a generation's stderr lines may explain its death."""

import time

from mcptop.supervisor.generations.stderr import (
    LAST_WORDS_AGE,
    LAST_WORDS_SIZE,
    StderrRing,
    StderrTap,
)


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
