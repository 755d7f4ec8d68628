"""Charts, sparklines, names and glyphs: what holds for any figures and any text."""

from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len

import mcptop.ui
from mcptop.control.status import Fds
from mcptop.ui.command_screen import save_report
from mcptop.ui.draw.chart import BARS, bars, round_top
from mcptop.ui.draw.glyphs import showable
from mcptop.ui.draw.line import Style, text_of
from mcptop.ui.draw.names import natural, shortened
from mcptop.ui.draw.sparklines import Sparklines
from mcptop.ui.recent_samples import SPAN, RecentSamples
from tests.support.fleet import NOW, fleet


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=20), st.integers(1, 6))
def test_a_larger_figure_is_never_a_lower_bar_and_only_zero_is_blank(values, height):
    values.sort()
    top = round_top(max([*values, 1]))
    assert values[-1] <= top <= max(1.34 * values[-1], 1)
    lines = map(
        text_of, bars([v for v in values for _ in "lr"], top, height, [Style.PLAIN] * len(values))
    )
    levels = [
        sum(map((BARS if height == 1 else " ⣀⣤⣶⣿").index, column))
        for column in zip(*lines, strict=True)
    ]
    assert all(low <= high for low, high in pairwise(levels))
    assert [bool(level) for level in levels] == [bool(value) for value in values]


def holding(time, **fds):
    """The fleet's two servers that are awake, with so many fds under a limit of 20,000."""
    status = fleet()
    servers = []
    for server in (each for each in status.servers if each.name in fds):
        [generation] = server.generations
        process = replace(generation.processes[0], fds=Fds(open=fds[server.name], limit=20_000))
        servers.append(replace(server, generations=(replace(generation, processes=(process,)),)))
    return replace(status, time=time, servers=tuple(servers))


def test_3_fds_and_208_differ_under_a_limit_of_20000_and_a_rise_stands_out():
    samples = RecentSamples()
    for second in range(0, 1001, 5):
        samples.add(status := holding(NOW + second, memory=3, playwright=max(second - 792, 3)))
    few, many = (Sparklines(samples, status).draw(n, "fds", 5) for n in ("memory", "playwright"))
    assert (few.text, few.style) == ("▁▁▁▁▁", Style.MUTED)
    assert (many.text[0], many.text[-1], many.style) == ("▁", "▆", Style.WARN)
    assert len(samples.seen("memory", status.time)) == 1
    assert samples.seen("playwright", status.time)[1].time >= status.time - SPAN


def test_what_was_seen_before_a_silence_is_not_drawn_across_it():
    samples = RecentSamples()
    samples.add(holding(NOW, memory=3))
    samples.add(holding(NOW + 100, memory=3))
    assert [point.time for point in samples.seen("memory", NOW + 100)] == [NOW + 100]


def test_numbers_in_names_sort_by_their_value():
    names = ["10", "a", "srv", "srv2", "SRV3", "srv10", "srv10b"]
    assert sorted(set(names), key=natural) == names


@given(st.sets(st.tuples(*[st.sampled_from("abc")] * 2), min_size=1), st.integers(12, 60))
def test_names_that_differ_anywhere_still_differ_when_cut(ends, width):
    names = tuple(f"company-internal-{a}-knowledge-base-search-{b}" for a, b in ends)
    shown = [shortened(names, width).get(name, name) for name in names]
    assert len(set(shown)) == len(names)
    assert all(cell_len(name) <= width and name.startswith("co") for name in shown)


@given(
    st.text(st.characters(categories=("L", "N", "P", "S"))), st.sampled_from(["ascii", "latin-1"])
)
def test_any_text_is_made_showable_at_its_own_width(text, encoding):
    shown = showable(text, encoding)
    assert len(shown.encode(encoding)) == sum(map(cell_len, text))


def test_every_glyph_that_the_app_draws_has_a_stand_in():
    sources = Path(mcptop.ui.__file__).parent.rglob("*.py")
    glyphs = {char for path in sources for char in path.read_text("utf-8") if not char.isascii()}
    assert {glyph for glyph in glyphs if "?" in showable(glyph, "ascii")} == set()


def test_a_report_replaces_no_file_and_goes_elsewhere_if_its_folder_is_gone(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    paths = [Path(save_report(text, str(tmp_path))) for text in ("é", "b", "c")]
    assert [path.read_text("utf-8") for path in paths] == ["é", "b", "c"]
    for path in paths:
        path.unlink()
    folder.rmdir()
    assert Path(save_report("d", str(tmp_path))).parent == tmp_path
    with pytest.raises(FileNotFoundError):
        save_report("e", str(folder))
