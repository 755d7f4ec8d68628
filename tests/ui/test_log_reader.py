"""The log viewer's logic, without a screen: tracebacks, the reader's place, and searches."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.control.details import FdGroup
from mcptop.control.status import LogLine
from mcptop.ui.draw.line import text_of, width_of
from mcptop.ui.keys import FAR
from mcptop.ui.panes.fd_groups import bundle_lines, bundles_of, mark_of
from mcptop.ui.panes.log_reader import LogReader
from mcptop.ui.panes.log_text import CLOCK_WIDTH, Entry
from mcptop.ui.panes.tracebacks import tracebacks

PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\nKeyError: 1'
BOX = "╭── Traceback (most recent call last) ──╮\n│ /a.py:1 in f │\n│ ❱ 1 g() │\n╰────╯"
TRACEBACKS = {
    "python": PYTHON,
    "chained": f"{PYTHON}\n\nDuring handling of the above exception, another occurred:\n\n{PYTHON}",
    "syntax": '  File "a.py", line 2\n    def oops(:\n             ^\nSyntaxError: invalid syntax',
    "rich": f"{BOX}\nKeyError: 1",
    "fastmcp": "ERROR Error calling tool 'query'\n" + textwrap.indent(f"{BOX}\nKeyError: 1", "   "),
    "node": "TypeError: x is not a function\n    at f (/a.js:1:1)\n    at node:internal/main:2:3",
    "java": "IOException\n at a.B.c(B.java:1)\nCaused by: X\n at d.E.f(E.java:2)\n ... 3 more",
    "go": "panic: boom\n\ngoroutine 1 [running]:\nmain.f()\n /a.go:5 +0x1\nmain.main()\n /a.go:9",
    "rust": "thread 'main' panicked at a.rs:2:5:\nboom\nstack backtrace:\n   0: begin\n   1: main",
}


def entries(texts, first=1):
    lines = (LogLine(seq=n, time=0, generation=1, text=t) for n, t in enumerate(texts, first))
    return [Entry(line) for line in lines]


def reader_of(texts, width=40, height=5):
    reader = LogReader()
    reader.width, reader.height = width, height
    reader.update(entries(texts))
    return reader


def shown(reader):
    return [text_of(row)[CLOCK_WIDTH:] for row in reader.rows()[0]]


@pytest.mark.parametrize("text", TRACEBACKS.values(), ids=TRACEBACKS)
def test_a_traceback_is_found_whole_and_alone(text):
    own = text.split("\n")
    lines = ["INFO config:", "  indented, but no frame", "INFO up", *own, *own, "INFO again"]
    assert [lines[found.start : found.stop] for found in tracebacks(lines)] == [own, own]


def test_the_traceback_to_copy_is_that_of_the_match_whatever_is_written_between_its_lines():
    first, second = PYTHON.split("\n"), TRACEBACKS["node"].split("\n")
    log = entries([*first, *second])
    log.insert(2, entries(["another server's line"])[0]._replace(server="other"))
    reader = reader_of([], height=20)
    reader.update(log)
    assert [entry.text for entry in reader.traceback()] == second
    reader.search("keyerror")
    assert [entry.text for entry in reader.traceback()] == first


def test_a_scrolled_log_stays_still_under_a_flood_and_follows_again_from_its_end():
    reader = reader_of(f"old {n}" for n in range(20))
    reader.move(-3)
    before = shown(reader)
    reader.update(entries((f"new {n}" for n in range(20)), first=500))
    assert shown(reader) == before == [f"old {n}" for n in range(12, 17)]
    assert reader.has_news
    reader.move(FAR)
    assert shown(reader)[-1] == "new 19" and reader.follows


def test_a_search_goes_round_and_minds_case_only_with_a_capital():
    reader = reader_of("Lock (a)" if n % 30 == 0 else "lock" if n == 50 else "" for n in range(99))
    reader.search("lock")
    assert (reader.matches, reader.match) == ([0, 30, 50, 60, 90], 90)
    reader.search("Lock (")
    visited = []
    for step in (1, 1, -1, -1, -1):
        reader.next_match(step)
        visited.append(reader.match)
        assert shown(reader)[reader.rows()[1]] == "Lock (a)"
    assert visited == [0, 30, 0, 90, 60]


texts = st.lists(st.text("ab 界", max_size=60), max_size=30)
steps = st.one_of(
    st.tuples(st.just("move"), st.sampled_from([-FAR, -7, -1, 1, 7, FAR])),
    st.tuples(st.just("search"), st.sampled_from(["", "a", "界b"])),
    st.tuples(st.just("next_match"), st.sampled_from([-1, 1])),
    st.tuples(st.just("grow"), texts),
    st.tuples(st.just("resize"), st.integers(12, 50)),
)


@given(texts, st.lists(steps, max_size=12), st.integers(1, 8))
def test_whatever_the_reader_does_the_view_fits_and_every_line_can_be_read(texts, steps, height):
    reader, log = reader_of(texts, height=height), entries(texts)
    for name, argument in steps:
        if name == "grow":
            log = (log + entries(argument, log[-1].line.seq + 1 if log else 1))[-30:]
            reader.update(log)
        elif name == "resize":
            reader.width = argument
        else:
            getattr(reader, name)(argument)
        rows, _ = reader.rows()
        assert min(height, len(reader.entries)) <= len(rows) <= height
        assert all(width_of(row) <= reader.width for row in rows)
        assert reader.match is None or reader.match in reader.matches
    reader.move(FAR)
    reader.height = 1
    reader.move(-FAR)
    read = "".join(shown(reader))
    while not reader.follows:
        reader.move(1)
        read += "".join(shown(reader))
    assert read == "".join(entry.text for entry in log)


def test_fds_that_are_alike_are_one_line_and_only_those_since_the_mark_are_new():
    old = [FdGroup("socket", "TCP to db:5432", (3, 4)), FdGroup("file", "/a/log", (5,))]
    now = [
        FdGroup("socket", "TCP to db:5432 (CLOSE_WAIT)", (3, 4, 6)),
        FdGroup("file", "/a/other", (5,)),
        *(FdGroup("file", f"/tmp/page-{n}.pdf", (10 + n,)) for n in range(3)),
        *(FdGroup("file", f"/cache/{name}", (20 + n,)) for n, name in enumerate("stuvwxyz")),
    ]
    bundles = bundles_of(now, mark_of(old))
    assert [(bundle.name, bundle.total, bundle.new) for bundle in bundles] == [
        ("/cache/*", 8, 8),
        ("/tmp/page-*.pdf", 3, 3),
        ("TCP to db:5432 (CLOSE_WAIT)", 3, 1),
        ("/a/other", 1, 1),
    ]
    assert any("page-2.pdf" in text_of(line) for line in bundle_lines(bundles, 76, whole=True))


def test_an_fd_is_known_by_its_target_however_its_state_is_worded():
    old = [FdGroup("pipe", "read end, held by a", (3,), "read end")]
    old += [FdGroup("file", "/a (1).pdf", (4,), "/a (1).pdf")]
    now = [FdGroup("pipe", "read end, held by nobody", (3,), "read end")]
    now += [FdGroup("file", "/a (2).pdf", (4,), "/a (2).pdf")]
    assert {b.kind: b.new for b in bundles_of(now, mark_of(old))} == {"pipe": 0, "file": 1}
