"""The table layout that the Servers and Machine tabs share, sized to the terminal.

From left to right a row has a name, a state, a tally (the breaker's crashes, or listening ports),
a timeline, call rates, and then the usage: fds, memory and CPU. On a narrow terminal the rates, the
fd limits and the memory sparkline are left out.
"""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from mcptop.control.status import Fds, Process, Traffic
from mcptop.ui.draw.gauge import (
    NO_VALUE,
    WARN_FROM,
    compact,
    fd_count,
    fd_gauge,
    fd_limit,
    fullness,
)
from mcptop.ui.draw.line import GAP, Line, Span, Style, clip, fit, spread, width_of
from mcptop.ui.draw.names import shortened
from mcptop.ui.draw.sparklines import Sparklines
from mcptop.ui.draw.timeline import Axis, window_label
from mcptop.ui.recent_samples import Key
from mcptop.units import format_bytes, format_duration

STATE_WIDTH = 12
TRAFFIC_WIDTH = 23
BUSY_CPU = 80


class Sort(StrEnum):
    TROUBLE = "trouble"
    NAME = "name"
    FDS = "fds"
    MEMORY = "memory"
    CPU = "cpu"


class Usage(Struct, frozen=True):
    """The summed usage of some processes. Fd limits are per process, so `fds` is the fullest's."""

    fds: Fds = Fds()
    memory: int | None = None
    cpu: float | None = None
    processes: int = 0

    @classmethod
    def of(cls, processes: Iterable[Process]) -> "Usage":
        fds, fullest, memory, cpu, number = Fds(), (-1.0, 0), None, None, 0
        for process in processes:
            number += 1
            if process.size is not None:
                memory = (memory or 0) + process.size
            if process.cpu is not None:
                cpu = (cpu or 0.0) + process.cpu
            load = process.fds.load
            if load > fullest:
                fds, fullest = process.fds, load
        return cls(fds, memory, cpu, number)

    def weight(self, sort: Sort) -> float:
        """Returns a sort key that is lower for heavier usage."""
        if sort == Sort.FDS:
            return -fullness(self.fds)
        return -((self.memory if sort == Sort.MEMORY else self.cpu) or 0)


class Columns:
    """The widths of the columns for one frame, and the methods that lay rows out in them."""

    def __init__(
        self,
        width: int,
        longest: int,
        now: float,
        window: int,
        traffic: bool,
        sparks: Sparklines | None = None,
        names: tuple[str, ...] = (),
        state: int = STATE_WIDTH,
        tally: int | None = None,
    ) -> None:
        """Divides `width`. `longest` is the widest name, and `window` the timeline's seconds.

        `state` and `tally` are the widths of those columns.
        """
        self.width, self.now, self.window, self._sparks = width, now, window, sparks
        self.limits = width >= 96
        self.state = state
        self.tally = (10 if self.limits else 8) if tally is None else tally
        self.gauge = 12 if width >= 146 else 8 if self.limits else 5
        self.traffic = traffic and width >= 114
        self._fds_width = self.gauge + 5 + (6 if self.limits else 0)
        least_axis = 11 if names else 7
        free = width - self._fds_width - 16 - state - self.tally
        free -= TRAFFIC_WIDTH if self.traffic else 0
        # The memory sparkline appears only if it takes no room from the names.
        has_room = sparks is not None and free - max(longest, 12) - least_axis > self.gauge
        self._memory_spark = self.gauge if has_room else 0
        spark_and_gap = self.gauge + 1 if has_room else 0
        free -= spark_and_gap
        self.usage_width = self._fds_width + 15 + spark_and_gap
        self.text_width = max(width - self.usage_width, 0)
        self.name = max(min(max(longest, free // 4, 12), free - least_axis), 10)
        self.axis = Axis.up_to(now, window, max(free - self.name, 0))
        self.short_names = shortened(names, self.name - 2)
        """An abbreviation for each of `names` that is wider than the name column."""

    def heading(self, name: str, tally: str, sort: Sort) -> Line:
        """Returns the column titles. A click on a title sorts by its column."""

        def title(text: str, key: Sort, layout: str) -> Span:
            style, arrow = (Style.ACCENT, "▾") if key == sort else (Style.MUTED, "")
            return Span(format(text + arrow, layout), style, f"sort_by('{key}')")

        rates = f"{'CALLS/MIN':>10}{'ERR':>5}{'P50':>8}"
        return [
            *self._cells(
                [Span("  "), title(name, Sort.NAME, "")],
                title("STATE", Sort.TROUBLE, ""),
                Span(tally, Style.MUTED),
                [Span(window_label(self.window, self.axis.width), Style.MUTED)],
                [Span(rates, Style.MUTED)],
            ),
            Span("  "),
            title("FDS", Sort.FDS, f"<{self._fds_width}"),
            title("MEM", Sort.MEMORY, f">{self.usage_width - self._fds_width - 7}"),
            title("CPU", Sort.CPU, ">5"),
        ]

    def table_row(
        self,
        name: Line,
        state: Span,
        tally: Span,
        timeline: Line,
        usage: Usage,
        traffic: Traffic | None = None,
        series: Key | None = None,
        is_leaking: bool = False,
        gauge: bool = True,
    ) -> Line:
        """Returns a row with every column. `series` names the samples for its sparklines."""
        rates = _rates(traffic) if self.traffic and traffic else []
        return [
            *self._cells(name, state, tally, timeline, rates),
            *self._usage(usage, gauge, series, is_leaking),
        ]

    def noted_row(self, name: Line, state: Span, tally: Span, timeline: Line, note: Line) -> Line:
        """Returns a row with `note` in place of the figures."""
        cells = [*self._leading(name, state, tally), *fit(timeline, self.axis.width)]
        return spread(cells, clip(note, max(self.width - width_of(cells) - 1, 1)), self.width)

    def text_row(
        self, text: Line, usage: Usage | None = None, gauge: bool = False, series: Key | None = None
    ) -> Line:
        """Returns `text` across the left columns and the usage after it, if there is any."""
        if usage is None or not usage.processes:
            return text
        return [*fit(text, self.text_width), *self._usage(usage, gauge, series)]

    def wordy_row(self, text: Line, usage: Usage) -> Line:
        """Returns a row like `text_row`, except that a long text also takes the fd columns."""
        if width_of(text) <= self.text_width or not usage.processes:
            return self.text_row(text, usage)
        return spread(text, self._usage(usage, False, None)[-2:], self.width)

    def _leading(self, name: Line, state: Span, tally: Span) -> Line:
        return [*fit(name, self.name), GAP, *fit([state], self.state), *fit([tally], self.tally)]

    def _cells(self, name: Line, state: Span, tally: Span, timeline: Line, rates: Line) -> Line:
        """Returns the columns left of the usage."""
        cells = self._leading(name, state, tally)
        cells += fit(timeline, self.axis.width)
        cells += rates if self.traffic else []
        return fit(cells, self.text_width)

    def _usage(
        self, usage: Usage, gauge: bool, series: Key | None, is_leaking: bool = False
    ) -> Line:
        """Returns the fd, memory and CPU columns. `gauge` adds the fd limit and a gauge."""
        fds = usage.fds
        if not usage.processes and fds.open is None:
            return []
        number = fd_count(fds)
        cpu = NO_VALUE if usage.cpu is None else f"{usage.cpu:.0f}%"
        memory = NO_VALUE if usage.memory is None else format_bytes(usage.memory)
        if not usage.processes:
            cpu = memory = ""
        cpu_style = Style.WARN if (usage.cpu or 0) >= BUSY_CPU else Style.PLAIN
        is_near_limit = fullness(fds) >= WARN_FROM
        shows_limit = gauge and self.limits and (is_near_limit or fds.forecast is not None)
        assumed = fds.limit_assumed and gauge and not shows_limit
        quiet = Style.PLAIN if gauge else Style.MUTED
        fd_picture = fd_gauge(fds, self.gauge) if gauge else [Span(" " * self.gauge)]
        memory_picture = [Span(" " * self._memory_spark)]
        if self._sparks and series is not None:
            spark = self._sparks.draw(series, "fds", self.gauge)
            # Far below the limit a gauge would hide a rise, so the sparkline then replaces it.
            rises = is_leaking or spark.style == Style.WARN
            if not gauge or (rises and not is_near_limit):
                fd_picture = [spark]
        if self._sparks and series is not None and self._memory_spark:
            memory_picture = [self._sparks.draw(series, "footprint", self._memory_spark)]
        return [
            Span(" ↑", Style.WARN)
            if fds.forecast
            else Span(" ~" if assumed else "  ", Style.MUTED),
            *fd_picture,
            Span(f"{number.text:>5}", quiet if number.style == Style.PLAIN else number.style),
            *(fit([fd_limit(fds)] if shows_limit else [], 6) if self.limits else ()),
            *([GAP, *memory_picture] if self._memory_spark else ()),
            Span(f"{memory:>8}", quiet),
            Span(f"{cpu:>5}", Style.MUTED if cpu in ("0%", NO_VALUE) else cpu_style),
        ]


def _rates(traffic: Traffic) -> Line:
    if not traffic.calls and not traffic.in_flight:
        return []
    latency = NO_VALUE if traffic.latency_p50 is None else format_duration(traffic.latency_p50)
    return [
        Span(f"{compact(round(traffic.per_minute)):>10}"),
        Span(f"{compact(traffic.errors):>5}", Style.WARN if traffic.errors else Style.MUTED),
        Span(f"{latency:>8}"),
    ]
