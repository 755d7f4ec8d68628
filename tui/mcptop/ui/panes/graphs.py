"""The Graphs pane: a server's memory, fds, CPU and calls over time, with crashes and sleeps.

The points come from the supervisor's history database. In windows of up to five minutes, the app's
own finer samples replace the newest points, and add a chart of latency. A key switches to the
sum of all servers. In the past, the window ends at the time cursor.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from math import ceil, inf

from msgspec import Struct

from mcptop.control import messages
from mcptop.control.history_messages import Mark, Point, Trend, columns
from mcptop.control.status import Cause, Server
from mcptop.ui.draw.chart import bars, merged, round_top
from mcptop.ui.draw.gauge import NO_VALUE, compact
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, Span, Style, fit, joined, spread
from mcptop.ui.draw.timeline import CRASH, Axis
from mcptop.ui.panes.view import Drawn, PaneKey, PaneScreen, PaneView
from mcptop.ui.recent_samples import SPAN, Sample, point_of
from mcptop.ui.tree.servers import ServerNode
from mcptop.units import count, format_bytes, format_duration

MINUTE, HOUR, DAY = 60, 3600, 86400
WINDOWS = {MINUTE: "1 min", SPAN: "5 min", HOUR: "hour", DAY: "day", 7 * DAY: "week"}
TIME_FORMS = {MINUTE: "%H:%M:%S", DAY: "%a %H:%M", 7 * DAY: "%b %d"}
POLLS_PER_WINDOW = 240
SLEEP, ERROR = "◌", "▲"
SCALE_WIDTH, NAME_WIDTH = 7, 17
LEAST_CHART_WIDTH = 35
"""Charts stand side by side only if each gets this many cells."""
TREND_PARTS = 240


class Figure(Struct, frozen=True):
    """One chart. `field` names an attribute of `Sample`, and `text` formats it."""

    title: str
    field: str
    style: Style
    least_top: float
    text: Callable[[float], str]


FIGURES = (
    Figure("Memory", "footprint", Style.ACCENT, 10_000_000, format_bytes),
    Figure("Open fds", "fds", Style.INFO, 10, lambda value: compact(round(value))),
    Figure("CPU", "cpu", Style.GOOD, 10, lambda value: f"{value:.0f}%"),
    Figure("Calls/min", "calls", Style.MUTED, 10, lambda value: compact(ceil(value))),
)
LATENCY = Figure(
    "Latency",
    "latency",
    Style.INFO,
    0.01,
    lambda value: format_duration(value) if value else NO_VALUE,
)


class Series(Struct, frozen=True):
    """The data for `span` seconds up to `now`. `step` is the history's seconds for each point."""

    points: list[Point]
    marks: list[Mark]
    step: int
    now: float
    span: int
    per_minute: float = 0.0
    """The calls of the last minute, a peak that a long step of the history would average away."""
    is_past: bool = False
    figures: tuple[Figure, ...] = FIGURES

    def runs_past_cursor(self, point: Point) -> bool:
        """True if the point is a step of the history that ended after the time cursor."""
        return self.is_past and not isinstance(point, Sample) and point.time + self.step > self.now


class GraphsView(PaneView):
    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._chosen: int | None = None
        self._past: tuple[Hashable, messages.Past] | None = None
        self._shows_all = False
        self._totals: tuple[Hashable, list[Point]] | None = None

    @property
    def span(self) -> int:
        """Returns the window in seconds. The default is 5 minutes, or 1 for a new server.

        For the past and for a server that is not running, the default is wide enough to hold some
        of the history's steps, which grow coarser with age.
        """
        if self._chosen:
            return self._chosen
        node = self.row.within(ServerNode) if self.row else None
        if self.readings.is_past:
            age = self.screen.feed.readings.status.time - self.readings.status.time
            return SPAN if age < HOUR else HOUR if age < DAY / 2 else DAY
        if node and not node.live:
            now = self.readings.status.time
            age = now - max((each.ended or 0 for each in node.server.generations), default=now)
            if node.is_stored or age > SPAN:
                return next((span for span in WINDOWS if span >= 2 * age), DAY)
        first = node.server.generations[0] if node and node.server.generations else None
        is_new = first and first.number == 1 and self.readings.status.time - first.started < MINUTE
        return MINUTE if is_new else SPAN

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        return (
            PaneKey("w", "window", lambda: self._cycle_window(1)),
            PaneKey("W", "window before", lambda: self._cycle_window(-1), in_bar=False),
            PaneKey("*", "all servers", self._toggle_all, in_bar=False),
        )

    def follow_target(self) -> Hashable:
        if self._shows_all:
            return self.span, self._until
        return self.server and (self.server, self.span, self.readings.samples.since, self._until)

    @property
    def _until(self) -> float | None:
        return self.readings.status.time if self.readings.is_past else None

    async def follow(self) -> None:
        await (self._follow_all() if self._shows_all else self._follow_server())

    async def _follow_all(self) -> None:
        about, span = self.follow_target(), self.span
        request = messages.GetTrends(span=span, width=TREND_PARTS, until=self._until)

        def take(reply: messages.Trends) -> None:
            self._totals = (
                about,
                summed(list(reply.trends.values()), self.readings.status.time, span),
            )

        def stamp() -> float:
            # The history's finest step is 10 s, so asking more often would show nothing new.
            return self.readings.status.time // max(span / POLLS_PER_WINDOW, 10)

        await self.poll(lambda: request, messages.Trends, take, stamp)

    async def _follow_server(self) -> None:
        about = self.follow_target()
        request = messages.GetHistory(server=self.server or "", span=self.span, until=self._until)

        def take(past: messages.Past) -> None:
            self._past = about, past

        def stamp() -> float:
            # A short window is fetched once, and then continues with the app's own samples.
            return self.span > SPAN and self.readings.status.time * POLLS_PER_WINDOW // self.span

        await self.poll(lambda: request, messages.Past, take, stamp)

    def draw(self, width: int, height: int) -> Drawn:
        problem, server = self.problem, None
        if self._shows_all:
            points = (
                self._totals[1] if self._totals and self._totals[0] == self.follow_target() else []
            )
            now, is_past = self.readings.status.time, self.readings.is_past
            # The history's trends have no calls.
            series = Series(points, [], 10, now, self.span, is_past=is_past, figures=FIGURES[:-1])
        elif self.row and (node := self.row.within(ServerNode)):
            past = self._past[1] if self._past and self._past[0] == self.follow_target() else None
            server, problem = node.server, problem or (past.notice if past else None)
            series = self._series(server, past, has_room=height > len(FIGURES) + 2)
        else:
            return Drawn([])
        is_tall = height > len(series.figures) + 1
        lines = [self._heading(series, problem, width)] if is_tall else []
        is_wide = width >= LEAST_CHART_WIDTH * len(series.figures)
        draw = _side_by_side if is_wide and 5 <= height < 20 else _stacked
        lines += draw(series, server, width, height - len(lines))
        return Drawn(lines[:height])

    def _toggle_all(self) -> None:
        self._shows_all = not self._shows_all

    def _cycle_window(self, step: int) -> None:
        spans = list(WINDOWS)
        self._chosen = spans[(spans.index(self.span) + step) % len(spans)]

    def _series(self, server: Server, past: messages.Past | None, has_room: bool) -> Series:
        """Merges the history's points and marks with what the app has seen itself."""
        now, samples = self.readings.status.time, self.readings.samples
        points = list(past.points) if past else []
        seen = samples.seen(server.name, now)
        if seen and (self.span <= SPAN or not points):
            points = [point for point in points if point.time < seen[0].time] + seen
        # The history marks a generation's end, while a past status gives the time of its crash.
        starts = {each.number: each.started for each in server.generations}
        stored = past.marks if past else ()
        marks = [mark for mark in stored if mark.time < starts.get(mark.generation, inf)]
        for each in server.generations:
            if each.ended is not None and each.cause in (Cause.CRASHED, Cause.SLEPT):
                marks.append(Mark(each.ended, each.cause, each.number))
        within = [mark for mark in marks if now - self.span <= mark.time <= now]
        step = past.step if past else 10
        has_latency = self.span <= SPAN and any(isinstance(p, Sample) and p.latency for p in seen)
        figures = (*FIGURES, LATENCY) if has_room and has_latency else FIGURES
        return Series(
            points,
            within,
            step,
            now,
            self.span,
            server.traffic.per_minute,
            self.readings.is_past,
            figures,
        )

    def _heading(self, series: Series, problem: str | None, width: int) -> Line:
        action = "pane_key('Graphs', 'w')"
        windows = [
            Span(f" {name} ", Style.CHIP if span == self.span else Style.MUTED, action)
            for span, name in WINDOWS.items()
        ]
        crashes = sum(mark.cause == Cause.CRASHED for mark in series.marks)
        sleeps = len(series.marks) - crashes
        errors = _errors(series)
        moment = time.strftime("%H:%M:%S", time.localtime(series.now))
        legend = [
            [Span(f"│ at {moment}", Style.KEY)] if series.is_past else [],
            [Span(f"✕ {count(crashes, 'crash')}", Style.BAD)] if crashes else [],
            [Span(f"{SLEEP} {count(sleeps, 'sleep')}", Style.INFO)] if sleeps else [],
            [Span(f"{ERROR} {errors}", Style.WARN)] if errors else [],
            [Span(f"▲ {problem}", Style.WARN)] if problem else [],
        ]
        keys = [Span("w ", Style.KEY, action), *windows, WIDE_GAP]
        toggle = "pane_key('Graphs', '*')"
        scope = (
            Span(" all servers ", Style.CHIP, toggle)
            if self._shows_all
            else Span(" all", Style.MUTED, toggle)
        )
        return fit(
            [*keys, *joined([*legend, [Span("*", Style.KEY, toggle), scope]], WIDE_GAP)], width
        )


def summed(trends: Sequence[Trend], until: float, span: int) -> list[Point]:
    """Returns points with the sum of the trends, which each cover `span` seconds up to `until`."""
    by_server = [zip(each.footprint, each.fds, each.cpu, strict=True) for each in trends]
    parts = list(zip(*by_server, strict=True))
    points = []
    for index, part in enumerate(parts):
        size, fds, cpu = map(sum, zip(*part, strict=True))
        start = until - span + index * span / len(parts)
        points.append(Point(int(start), int(size), int(fds), cpu, int(size > 0), 0, 0))
    return points


def _errors(series: Series) -> str:
    """Returns the window's count of errors, or "". A `+` says that the cursor's step has more."""
    points = [p for p in series.points if p.errors and p.time >= series.now - series.span]
    certain = sum(point.errors for point in points if not series.runs_past_cursor(point))
    if not certain:
        return ""
    has_more = any(map(series.runs_past_cursor, points))
    return f"{certain:,}+ errors" if has_more else count(certain, "error")


def _stacked(series: Series, server: Server | None, width: int, height: int) -> list[Line]:
    """Returns the charts one above another, over one time axis."""
    axis = Axis.up_to(series.now, series.span, max(width - NAME_WIDTH - SCALE_WIDTH - 1, 1))
    each, spare = divmod(max(height - 1, len(series.figures)), len(series.figures))
    lines = []
    for index, figure in enumerate(series.figures):
        chart, peak = _chart(figure, series, axis, each + (index < spare))
        latest = [Span(_latest(figure, series, server, axis), Style.STRONG), GAP]
        names = [
            spread([Span(figure.title, Style.STRONG)], latest, NAME_WIDTH),
            spread([Span("peak", Style.MUTED)], [Span(f"{peak} ", Style.MUTED)], NAME_WIDTH),
        ]
        names += [[Span(" " * NAME_WIDTH)]] * len(chart)
        lines += [[*name, *line] for name, line in zip(names, chart, strict=False)]
    return [*lines, [Span(" " * NAME_WIDTH), *_time_line(series, axis)]]


def _side_by_side(series: Series, server: Server | None, width: int, height: int) -> list[Line]:
    each = (width + 2) // len(series.figures) - 2
    axis = Axis.up_to(series.now, series.span, each - SCALE_WIDTH - 1)
    time_line, blocks = _time_line(series, axis), []
    for figure in series.figures:
        chart, peak = _chart(figure, series, axis, height - 2)
        name = f"{'':{SCALE_WIDTH}} {figure.title} {_latest(figure, series, server, axis)}"
        title = spread([Span(name, Style.STRONG)], [Span(f"peak {peak}", Style.MUTED)], each)
        blocks.append([title, *chart, time_line])
    return [joined(list(parts), WIDE_GAP) for parts in zip(*blocks, strict=True)]


def _latest(figure: Figure, series: Series, server: Server | None, axis: Axis) -> str:
    if figure.field == "calls":
        # The last minute's total would lag behind the bars of a short window, and a past
        # status may not have that total.
        from_bars = series.span <= SPAN or series.is_past
        return figure.text(
            _per_minute(series, "calls", _dots(axis))[-1] if from_bars else series.per_minute
        )
    point: Point = point_of(series.now, server.processes if server else ())
    if series.points and (series.is_past or not server or figure is LATENCY):
        point = series.points[-1]
    return figure.text(getattr(point, figure.field)) if point.processes else NO_VALUE


def _dots(axis: Axis) -> Axis:
    """Returns the same period with a step for each of a cell's two columns of dots."""
    return Axis(axis.start, axis.step / 2, axis.width * 2)


def _chart(figure: Figure, series: Series, axis: Axis, height: int) -> tuple[list[Line], str]:
    """Returns a chart's lines with the scale on their left, and its peak as text."""
    styles, dots = [figure.style] * axis.width, _dots(axis)
    if figure.field == "calls":
        values = _per_minute(series, "calls", dots)
        if any(point.errors for point in series.points):
            for dot, errors in enumerate(_per_minute(series, "errors", dots)):
                if 2 * errors > values[dot]:
                    styles[dot // 2] = Style.WARN
    else:
        until = axis.start + series.span
        points = series.points[_first_within(series.points, axis.start) :]
        if figure is LATENCY:
            points = [point for point in points if isinstance(point, Sample)]
        values = columns(points, figure.field, axis.start, until, dots.width)
    if series.is_past:
        styles[-1] = Style.KEY
    top = round_top(max([*values, figure.least_top]))
    scale = [figure.text(top), *[""] * (height - 2), "0"][:height]
    lines = [
        [
            Span(label.rjust(SCALE_WIDTH), Style.MUTED),
            Span("┤" if label else "│", Style.FAINT),
            *(_with_cursor(line) if series.is_past else line),
        ]
        for label, line in zip(scale, bars(values, top, height, styles), strict=True)
    ]
    latest = series.per_minute if figure.field == "calls" else 0
    return lines, figure.text(max(*values, latest))


def _with_cursor(line: Line) -> Line:
    """Returns a chart's line with the time cursor drawn in its last cell, if that is blank."""
    return [*line[:-1], Span(line[-1].text.replace(" ", "│"), Style.KEY)]


def _first_within(points: Sequence[Point], start: float) -> int:
    """Returns the index of the last point at or before `start`, which is still valid then."""
    return max(sum(point.time <= start for point in points) - 1, 0)


def _per_minute(series: Series, field: str, axis: Axis) -> list[float]:
    """Returns the rate of calls or errors for each cell of the axis.

    Rates are taken over whole steps of the history, since part of a step would look like a burst.
    The unfinished step would look like a lull, so its calls are topped up at the previous step's
    rate.
    """
    period = ceil(axis.step / series.step) * series.step
    sums: defaultdict[float, float] = defaultdict(float)
    for point in series.points:
        sums[point.time // period] += getattr(point, field)
    if field == "calls":
        present, elapsed = divmod(series.now, period)
        # A step that ended after the time cursor has all of its calls already.
        if any(p.time // period == present and series.runs_past_cursor(p) for p in series.points):
            elapsed = ceil(elapsed / series.step) * series.step
        sums[present] += sums[present - 1] * (1 - elapsed / period)
    ends = (min(axis.start + (cell + 1) * axis.step, series.now) for cell in range(axis.width))
    return [sums[end // period] * 60 / period for end in ends]


def _time_line(series: Series, axis: Axis) -> Line:
    """Returns the time axis: marks for errors, crashes and sleeps, and the time labels that fit."""
    cells = [("╌", Style.FAINT)] * axis.width
    for point in series.points:
        if point.errors and point.time >= axis.start and not series.runs_past_cursor(point):
            cells[axis.cell(point.time)] = (ERROR, Style.WARN)
    crashes = {axis.cell(m.time) for m in series.marks if m.cause == Cause.CRASHED}
    for mark in series.marks:
        at = axis.cell(mark.time)
        cells[max(at, 0)] = (CRASH, Style.ALARM) if at in crashes else (SLEEP, Style.INFO)
    form = TIME_FORMS.get(series.span, "%H:%M")
    end = "then" if series.is_past else "now"
    labels = {axis.width - len(end): end}
    for at in range(0, axis.width - 14, max(axis.width // 4, 18)):
        labels[at] = time.strftime(form, time.localtime(axis.start + at * axis.step))
    for at, label in labels.items():
        if at >= 0 and all(style == Style.FAINT for _, style in cells[at : at + len(label)]):
            cells[at : at + len(label)] = [(char, Style.MUTED) for char in label]
    return [Span(WINDOWS[series.span].rjust(SCALE_WIDTH) + " ", Style.MUTED), *merged(cells)]
