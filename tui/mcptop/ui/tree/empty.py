"""The text that a tab shows when it has no rows: why it is empty, and what to do next."""

from mcptop.control.machine import Machine
from mcptop.ui.draw.line import Line, Span, Style, fit, wrap
from mcptop.units import count


def no_servers(config: str | None, width: int) -> list[Line]:
    lines = [
        [Span("Nothing is supervised yet.", Style.STRONG)],
        [],
        _step("mcptop adopt, or A", "put your clients' servers behind mcptop"),
        _step("mcptop run -- CMD", "do so for one, in a client's config"),
        _step("mcptop --config FILE", "run the servers of any client's file"),
        _step("mcptop demo", "watch misbehaving servers being handled"),
    ]
    if config:
        lines += [[], *wrap(f"[[servers]] added to {config} start at once.", width, Style.MUTED)]
    return lines


def none_in_use() -> list[Line]:
    return [
        [Span("No client is using a supervised server now.", Style.STRONG)],
        [Span("An adopted server appears here when its client starts.", Style.MUTED)],
        [],
        _step("mcptop report", "what happened while nobody watched"),
        _step("mcptop history", "memory, fds and calls over time"),
        _step("mcptop adopt, or A", "put more servers behind mcptop"),
    ]


def no_hosts(machine: Machine | None, problem: str | None, width: int) -> list[Line]:
    if problem:
        return [[Span("The scan failed.", Style.ALARM)], *wrap(problem, width)]
    if machine is None:
        return [[Span("Looking for MCP servers…", Style.MUTED)]]
    scope = "" if machine.under is None else f" under pid {machine.under}"
    return [
        [
            Span("✓ ", Style.GOOD),
            Span("No host is running an MCP server of its own.", Style.STRONG),
        ],
        [Span(f"  Looked at {count(machine.scanned, 'process')}{scope}.", Style.MUTED)],
        [],
        [Span("Start Codex, Claude Code, Cursor or another host: its servers")],
        [Span("appear here, and so does whatever it leaks.")],
        [],
        _step("mcptop demo", "see what a leak looks like"),
        _step("mcptop adopt, or A", "put your clients' servers behind mcptop"),
    ]


def no_events() -> list[Line]:
    return [
        [Span("Nothing has happened yet.", Style.STRONG)],
        [Span("Every start and end of a server is listed here, with its reason.", Style.MUTED)],
    ]


def no_match(text: str) -> list[Line]:
    return [
        [Span(f"Nothing matches “{text}”. "), Span("esc", Style.KEY), Span(" clears the filter.")]
    ]


def _step(command: str, effect: str) -> Line:
    return [*fit([Span(command, Style.KEY)], 23), Span(effect)]
