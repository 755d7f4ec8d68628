"""The page of one call: who sent it, how long it took, and what its outcome means."""

from functools import partial

from mcptop.control.status import Call, Outcome
from mcptop.ui.draw.badges import badge, client_name, dated
from mcptop.ui.draw.line import Line, Span, Style, joined, wrap
from mcptop.ui.panes.page import Article, labelled
from mcptop.units import format_duration

OUTCOMES = {
    Outcome.PENDING: "the server has not answered",
    Outcome.OK: "the server answered",
    Outcome.ERROR: "the server answered with an error",
    Outcome.CANCELLED: "the client gave up before the server answered",
    Outcome.FAILED: "mcptop answered with an error, in place of the server",
}
ERROR_CODES = {
    -32700: "the request was not valid JSON",
    -32600: "the request was not valid JSON-RPC",
    -32601: "there is no such method",
    -32602: "the parameters were not valid",
    -32603: "an internal error",
}
OWN_ERROR_CODES = {
    -31000: "the server failed to start, or ended with the call in flight",
    -31001: "the server was tripped",
    -31002: "the server was pinned off",
    -31003: "the server was disabled",
    -31004: "the last generation had not ended",
    -31005: "the request or its answer was larger than max_message",
    -31006: "too many requests were open",
    -31007: "the user cancelled the call in the app",
    -31008: "the process that held the client's state was gone, so the call was not run",
    -31009: "the tool's definition had changed, so the call was not run",
}
"""These codes have these meanings only in mcptop's own errors."""
PRIVACY = "Arguments, results and the text of errors are never recorded. The log may say more."


def call_article(server: str, call: Call) -> Article:
    title = joined([[Span(server, Style.STRONG)], [Span(call.tool or call.method, Style.STRONG)]])
    return Article(title, partial(_lines, call))


def _lines(call: Call, width: int) -> list[Line]:
    client = client_name(call.client) if call.client else call.host
    facts = {
        "outcome": joined([[badge(call.outcome)], [Span(OUTCOMES.get(call.outcome, ""))]]),
        "code": _code(call),
        "method": [Span(call.method)],
        "sent": [Span(dated(call.time))],
        "duration": [Span(format_duration(call.duration))],
        "generation": []
        if call.generation is None
        else [Span(f"#{call.generation}", Style.ACCENT)],
        "client": [Span(client, Style.INFO)] if client else [],
    }
    return [*labelled(facts, width), [], *wrap(PRIVACY, width, Style.MUTED)]


def _code(call: Call) -> Line:
    if call.error_code is None:
        is_error = call.outcome == Outcome.ERROR
        return [Span("none: a tool that reports its own error gives no code")] if is_error else []
    meanings = ERROR_CODES | (OWN_ERROR_CODES if call.outcome == Outcome.FAILED else {})
    meaning = meanings.get(call.error_code)
    return joined([[Span(str(call.error_code), Style.STRONG)], [Span(meaning)] if meaning else []])
