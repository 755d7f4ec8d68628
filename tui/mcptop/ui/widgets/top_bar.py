"""The top of the screen: a header of figures, the banner of alerts, and the demo's hint."""

from msgspec import Struct

from mcptop.control.memory import saved, total
from mcptop.control.status import ServerState, Status
from mcptop.control.summary import Sleep, countdown, head_count, state_word
from mcptop.ui.draw.badges import age
from mcptop.ui.draw.frame import key_hint
from mcptop.ui.draw.gauge import fd_count, fd_gauge, fd_limit
from mcptop.ui.draw.line import (
    GAP,
    WIDE_GAP,
    Backdrop,
    Line,
    Span,
    Style,
    joined,
    spread,
    tinted,
    width_of,
    wrap,
)
from mcptop.ui.recent_samples import point_of
from mcptop.ui.widgets.alerts import Alert
from mcptop.ui.widgets.line_view import LineView
from mcptop.units import count, format_bytes

TALL = 32
"""A terminal of this many lines gets a taller banner."""
SHRINK_AFTER = 10.0
"""The banner gives up unused lines after this many seconds."""
WIDTH_FOR_CPU = 100
"""From this many columns on, the header has the CPU and a longer gauge of fds."""
WIDTH_FOR_PID = 110
WIDTH_FOR_ALL_FACTS = 130
"""Below this many columns, the tally of sleeping servers displaces the uptime and the pid."""


class Headline(Struct, frozen=True, kw_only=True):
    """Everything that the top bar shows."""

    status: Status
    mode: str
    """How the app is connected: attached, read-only, or "" if the app started the supervisor."""
    flags: list[str]
    """The reasons why the screen is not live: STALE, FROZEN or both."""
    alerts: list[Alert]
    selected_server: str | None
    unsupervised: int | None
    """The footprint of the servers that hosts run themselves, or None before the first scan."""
    offers: tuple[tuple[str, str], ...]
    """Each key that would free memory, with its label."""
    hint: str
    past: list[Line] = []
    """While the screen shows the past, these lines replace the header and the alerts."""


class TopBar(LineView):
    lines_wanted = 2
    _terminal_size = (0, 0)
    _headline: Headline | None = None
    _banner_height = (0, 0.0)
    """The banner's height in lines, and the time at which that height was last needed."""

    def show(self, headline: Headline) -> None:
        if (headline, self.app.size) == (self._headline, self._terminal_size):
            return
        self._headline, self._terminal_size = headline, self.app.size
        if not self.size:
            # Drawing sets the widget's height, which spares Textual a second layout at the start.
            self.draw(self.app.size.width, 0)
        self.repaint()

    def draw(self, width: int, height: int) -> list[Line]:
        """Returns the lines, and resizes the widget to fit them, which changes the layout."""
        if (headline := self._headline) is None:
            return []
        tall = self.app.size.height >= TALL
        max_lines = 3 if tall else 2
        banner = _banner(headline, width, max_lines)
        banner_height = min(self._damped_height(len(banner), headline.status.time), max_lines)
        banner += [[]] * (banner_height - len(banner))
        lines = list(headline.past) or [_header(headline, width), *banner]
        if headline.hint:
            hint = wrap(headline.hint, width - 4, Style.INFO)[:2]
            lines += [
                [Span("   " if y else " ► ", Style.INFO), *line] for y, line in enumerate(hint)
            ]
        elif tall:
            lines.append([])
        self.lines_wanted = len(lines)
        if len(lines) != height:
            self.styles.height = len(lines)
        return lines

    def _damped_height(self, needed: int, now: float) -> int:
        """Returns the banner's height, which grows at once but shrinks late so rows do not jump."""
        height, since = self._banner_height
        if needed >= height or abs(now - since) > SHRINK_AFTER:
            self._banner_height = (needed, now)
        return self._banner_height[0]


def _header(headline: Headline, width: int) -> Line:
    """Returns the first line: facts about the supervisor, and as many totals as fit."""
    status, supervisor = headline.status, headline.status.supervisor
    used = point_of(status.time, [p for each in status.servers for p in each.processes])
    facts = [[Span(headline.mode)]] if headline.mode else []
    sleep = Sleep.of(status.servers)
    if sleep.asleep:
        facts += [[Span(phrase)] for phrase in head_count(status.servers)]
    has_room = width >= WIDTH_FOR_ALL_FACTS or not sleep.asleep
    if supervisor.started is not None and not headline.flags and has_room:
        facts.append([Span(f"up {age(status.time - supervisor.started)}", Style.MUTED)])
    if width >= WIDTH_FOR_PID and has_room:
        facts.append([Span(f"pid {supervisor.pid}", Style.MUTED)])
        facts.append([Span(f"http :{supervisor.http}", Style.MUTED)] if supervisor.http else [])
    left_side = [Span(" mcptop ", Style.CHIP), GAP]
    for flag in headline.flags:
        left_side += [Span(f" {flag} ", Style.WARN_CHIP), GAP]
    left_side += joined(facts)
    fds = supervisor.fds
    gauge = [*fd_gauge(fds, 8 if width >= WIDTH_FOR_CPU else 5), GAP] if fds.limit else []
    memory = [Span(format_bytes(used.footprint))]
    if supervisor.memory_budget:
        memory.append(Span(f"/{format_bytes(supervisor.memory_budget)}", Style.MUTED))
    figures = {"fds": [Span("fds ", Style.MUTED), *gauge, fd_count(fds), fd_limit(fds)]}
    if status.servers:
        plural = "" if used.processes == 1 else "s"
        figures["procs"] = [Span(f"{used.processes:,}"), Span(f" proc{plural}", Style.MUTED)]
        figures["memory"] = memory
    if status.servers and headline.unsupervised:
        memory.append(Span(" supervised", Style.MUTED))
        in_all = format_bytes(total(status, headline.unsupervised).size)
        figures["total"] = [Span(in_all), Span(" in all", Style.MUTED)]
    if sleep.saved and supervisor.footprint:
        figures["own"] = [Span(format_bytes(supervisor.footprint)), Span(" overhead", Style.MUTED)]
    if size := saved(status):
        figures["saved"] = [Span(f"{format_bytes(size)} saved", Style.GOOD)]
    if status.servers and width >= WIDTH_FOR_CPU:
        figures["cpu"] = [Span(f"{used.cpu:.0f}%"), Span(" cpu", Style.MUTED)]
    for least_needed in ("cpu", "procs", "own", "fds", "memory", "total", "saved"):
        if width_of(left_side) + width_of(joined(list(figures.values()), WIDE_GAP)) + 2 > width:
            figures.pop(least_needed, None)
    return spread(left_side, [*joined(list(figures.values()), WIDE_GAP), GAP], width)


def _banner(headline: Headline, width: int, max_lines: int) -> list[Line]:
    """Returns as many alerts as fit in `max_lines` lines. The last one shown counts the rest."""
    if not headline.alerts:
        return [_with_offers(*_all_clear(headline), headline.offers, width)]
    lines: list[Line] = []
    for index, alert in enumerate(headline.alerts, 1):
        free_lines = max_lines - len(lines)
        waiting = len(headline.alerts) - index
        drawn = _alert(alert, headline.selected_server, 0, width, free_lines)
        if len(drawn) == free_lines:
            return lines + _alert(alert, headline.selected_server, waiting, width, free_lines)
        lines += drawn
    return lines


def _alert(
    alert: Alert, selected_server: str | None, hidden: int, width: int, max_lines: int
) -> list[Line]:
    """Returns one or two lines for an alert. `hidden` is the number of alerts left out after it."""
    glyph, style = ("✖", Style.ALARM) if alert.severe else ("▲", Style.WARN)
    subject = [Span(f" {glyph} ", style), Span(f"{alert.subject}: ", Style.STRONG)]
    what = [*subject, Span(alert.what, style)]
    keys = [key_hint(key, label) for key, label in alert.keys]
    if alert.server not in (None, selected_server):
        keys = [key_hint("n", "go to it")]
    hints = [*joined(keys, WIDE_GAP), GAP]
    more = [Span(f"+{hidden} more ", Style.MUTED)] if hidden else []
    whole = joined([what, [Span(alert.why)] if alert.why else []])
    tail = joined([more, hints], GAP)
    if max_lines == 1 or alert.brief or width_of(whole) + width_of(tail) < width:
        lines = [spread(whole, tail, width)]
    elif alert.why:
        lines = [spread(what, hints, width), spread([Span(f"   {alert.why}")], more, width)]
    else:
        first, *rest = wrap(alert.what, width - width_of(subject) - 1, style)
        rest_of_it = Span("   " + " ".join(line[0].text for line in rest), style)
        lines = [spread([*subject, *first], [], width), spread([rest_of_it], tail, width)]
    action = "" if alert.server is None else f"select_server({alert.server!r})"
    return [tinted(line, Backdrop.BAD if alert.severe else Backdrop.WARN, action) for line in lines]


def _with_offers(
    verdict: Span, notes: list[str], offers: tuple[tuple[str, str], ...], width: int
) -> Line:
    """Returns the verdict with the offers at its right end, and with the last notes that fit."""
    hints = [key_hint(key, label) for key, label in offers]
    while True:
        line = [verdict, *(Span(f" · {note}", Style.MUTED) for note in notes)]
        if not hints or width_of(line) + width_of(joined(hints, WIDE_GAP)) + 3 <= width:
            break
        if notes:
            notes = notes[1:]
        else:
            hints.pop()
    return spread(line, [*joined(hints, WIDE_GAP), GAP], width) if hints else line


def _all_clear(headline: Headline) -> tuple[Span, list[str]]:
    """Returns the banner's verdict and notes for when there is no alert. Stale data has one."""
    states = list(map(state_word, headline.status.servers))
    if not states:
        scanned, scanning = Span(" ✓ No findings", Style.GOOD), Span(" ◐ Scanning", Style.INFO)
        clear = scanning if headline.unsupervised is None else scanned
        return clear, ["no server is supervised"]
    order = sorted(set(states), key=lambda state: (state != ServerState.RUNNING, state))
    tally = ", ".join(f"{states.count(state)} {state}" for state in order)
    notes = [f"{count(len(states), 'server')}: {tally}", countdown(headline.status.servers)]
    return Span(" ✓ Nothing is wrong", Style.GOOD), list(filter(None, notes))
