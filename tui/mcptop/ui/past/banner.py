"""The two lines that stand in for the header and the alerts while the screen shows the past."""

from collections.abc import Sequence

from mcptop.control.crashes import CrashRecord
from mcptop.ui.draw.badges import dated
from mcptop.ui.draw.frame import key_hint
from mcptop.ui.draw.glyphs import enter_key
from mcptop.ui.draw.line import GAP, Backdrop, Line, Span, Style, joined, spread, tinted
from mcptop.ui.past.cursor import Cursor, count_around
from mcptop.units import count, format_ago, format_duration


def past_banner(
    cursor: Cursor, crashes: Sequence[CrashRecord], now: float, width: int
) -> list[Line]:
    """Returns a line that names the moment, and a line about the crash at or around the moment."""
    facts = [
        [Span(dated(cursor.time), Style.STRONG)],
        [Span(format_ago(cursor.time, now))],
        [Span(f"steps of {format_duration(cursor.moment.step)}", Style.MUTED)],
    ]
    chips = [Span(" mcptop ", Style.CHIP), GAP, Span(" PAST ", Style.WARN_CHIP), GAP]
    header = spread([*chips, *joined(facts)], [*key_hint("N", "now", "now"), GAP], width)
    if crash := cursor.crash:
        what = [
            Span(" ✕ ", Style.ALARM),
            Span(f"{crash.server} #{crash.generation}", Style.STRONG),
            Span(f", {place_among(crash, crashes)}: ", Style.MUTED),
            Span(crash.reason),
        ]
        line = spread(what, [*key_hint(enter_key(), "open", "open"), GAP], width)
        return [header, tinted(line, Backdrop.BAD)]
    if cursor.moment.notice:
        return [header, [Span(f" ▲ {cursor.moment.notice}", Style.WARN)]]
    before, _ = count_around(crashes, cursor.time)
    around = f" {count(before, 'crash')} before this moment, {len(crashes) - before:,} after"
    return [header, [Span(around, Style.MUTED)]]


def place_among(crash: CrashRecord, crashes: Sequence[CrashRecord]) -> str:
    """Returns words such as `crash 2 of 3`, which count the crashes of all servers."""
    before, after = count_around(crashes, crash.time)
    return f"crash {before + 1:,} of {before + 1 + after:,}"
