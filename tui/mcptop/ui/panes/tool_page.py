"""The page of one tool: its figures, and its definition as the server last listed it."""

from functools import partial

from mcptop.control import messages
from mcptop.control.history_messages import Tool
from mcptop.ui.draw.line import Line, Span, Style, flow, joined, wrap
from mcptop.ui.panes.page import Article, labelled
from mcptop.units import count, format_duration, format_leaves, format_tokens

UNLISTED = "Its definition is not stored. It shows here once a client has listed the tools."


def tool_article(server: str, tool: Tool, definition: messages.Definition) -> Article:
    title = joined([[Span(server, Style.STRONG)], [Span(tool.name, Style.STRONG)]])
    return Article(title, partial(_lines, tool, definition))


def _lines(tool: Tool, definition: messages.Definition, width: int) -> list[Line]:
    leaves, size = format_leaves(tool.leaves.amounts, tool.fd_type or "fd"), tool.definition_bytes
    facts = {
        "use": [Span(f"{count(tool.calls, 'call')}, {count(tool.errors, 'error')}")],
        "median": [] if tool.latency_p50 is None else [Span(format_duration(tool.latency_p50))],
        "leaks": [Span(f"{leaves} a call", Style.WARN)] if leaves else [],
        "size": [Span(f"about {format_tokens(size)} tokens")] if size else [],
    }
    lines = labelled(facts, width)
    if not definition.fields:
        return [*lines, [], *wrap(UNLISTED, width, Style.MUTED)]
    for title, texts in (
        ("Description", definition.description),
        ("Definition", definition.fields),
    ):
        if any(texts):
            lines += [[], [Span(title, Style.STRONG)]]
            lines += [line for text in texts for line in flow([Span(text)], width, 2)]
    return lines
