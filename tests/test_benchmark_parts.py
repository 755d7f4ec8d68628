"""The benchmark's arithmetic and parsing. Nothing here is timed."""

import subprocess
import sys

import pytest

from benchmarks.__main__ import measure_all
from benchmarks.clients import Response
from benchmarks.commands import COMMAND_LINES, bands
from benchmarks.day_arms import planned_calls
from benchmarks.errors import BenchmarkError
from benchmarks.growth import growth_rows
from benchmarks.report import Comparison, markdown, number, percentile, ratio_row, share_row
from benchmarks.rounds import interleave
from benchmarks.usage import MIB, pss, pss_alone
from mcptop.cli import parser

ANSWER = b'{"id":1,"result":{"ok":true}}'


def test_a_percentile_is_a_sample_at_its_rank():
    assert [percentile(range(200, 0, -1), p) for p in (0, 50, 99, 100)] == [1, 100, 198, 200]


def test_figures_have_three_digits_and_no_exponent():
    figures = map(number, (0, 0.000012345, 0.9996, 2, 40612))
    assert list(figures) == ["0", "0.0000123", "1.00", "2.00", "40,600"]


def test_every_contender_goes_first_in_turn():
    clock = iter(range(6))
    assert interleave(dict.fromkeys("ab", clock.__next__), 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize("error", [BenchmarkError("no answer"), KeyError("a bug")])
def test_a_section_that_fails_loses_no_figure(error):
    def fails(options):
        yield "before"
        raise error

    sections = {"first": lambda _: ["one"], "second": fails, "third": lambda _: ["three"]}
    assert measure_all(sections, None) == (["one", "before", "three"], ["second"])


def test_an_interrupted_run_keeps_its_figures_and_names_what_it_left_out():
    def interrupted(options):
        raise KeyboardInterrupt

    sections = {"first": lambda _: ["one"], "second": interrupted, "third": lambda _: ["three"]}
    assert measure_all(sections, None) == (["one"], ["second", "third"])


def test_every_command_but_selftest_is_timed():
    timed_apart = {"run", "connect", "serve", "shutdown", "attach"}
    timed = {line.split()[0] for line in COMMAND_LINES} | timed_apart
    assert set(parser.build()[1]) - timed == {"selftest"}


def test_commands_of_about_the_same_time_share_a_line():
    lines = markdown(list(bands({"slow": 170.0, "b": 90.0, "a": 60.0}))).splitlines()
    assert lines[2:] == ["| 60.0–90.0 | `a`, `b` |", "| 170 | `slow` |"]


@pytest.mark.parametrize(("power", "met"), [(1, True), (1.1, False)])
def test_growth_beyond_linear_is_missed(power, met):
    [row] = growth_rows(20, lambda count: {("{} rows", "s"): count**power})
    assert row.met is met


def test_tables_state_a_miss_and_leave_unmeasured_cells_empty():
    results = [
        ratio_row("call", 3, 1, "ms", 2),
        share_row("memory", 45, 100, 45),
        Comparison("gateways", "p50", {"a": 1.0}),
        Comparison("gateways", "p99", {"a": 2.0, "b": 3}),
    ]
    assert markdown(results).splitlines()[2:] == [
        "| call | 2x | 3.00x (3.00/1.00 ms), **missed** |",
        "| memory | 45% | 45.0% (45.0/100 MiB), met |",
        "",
        "| gateways | a | b |",
        "|---|---|---|",
        "| p50 | 1.00 |  |",
        "| p99 | 2.00 | 3 |",
    ]


def receive(status, kind, body):
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    response = Response()
    for byte in head.encode() + body:
        response.feed(bytes([byte]))
    return response


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", ANSWER),
        ("text/event-stream", b'data: \r\n\r\ndata: {"method":"x"}\n\ndata: %s\r\n\r\n' % ANSWER),
    ],
)
def test_an_answer_is_found_however_it_is_framed(kind, body):
    assert receive(200, kind, body).result == {"ok": True}


@pytest.mark.parametrize(("status", "body"), [(401, b"no"), (200, b'{"id":1,"error":{}}')])
def test_a_refusal_never_counts_as_an_answer(status, body):
    with pytest.raises(BenchmarkError):
        receive(status, "application/json", body)


def test_two_fifths_of_the_days_48_copies_are_called_and_every_server_is_among_them():
    servers = ["playwright", "devtools", "context7", "memory", "a", "b", "c", "d"]
    calls = planned_calls(servers)
    assert len(set(calls)) == round(48 * 2 / 5)
    assert {server for _, server in calls} == set(servers)


@pytest.mark.linux
def test_a_shared_file_counts_once_in_a_weight_whoever_else_has_mapped_it(sandbox):
    (path := sandbox.home / "shared").write_bytes(b"x" * 64 * MIB)
    program = (
        "import mmap, signal, sys; signal.alarm(60); file = open(sys.argv[1], 'r+b'); "
        "pages = mmap.mmap(file.fileno(), 0); pages.find(b'y'); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    readers = [sandbox.spawn([sys.executable, "-c", program, path], **pipes) for _ in range(4)]
    for reader in readers:
        reader.stdout.readline()
    one, two = (pss_alone(reader.pid for reader in readers[:number]) for number in (1, 2))
    assert pss(readers[0].pid) < 32 and one > 64 and one < two < one + 16
