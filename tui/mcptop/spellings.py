"""Finds known values in a text, however a program has escaped or encoded them.

Programs disagree on which characters to escape, so the escaped forms of a value are not listed.
Instead the text's escapes are undone, a layer at a time, and each match is mapped back to its
offsets in the original text. Letters and digits survive every escaping, so a text that lacks a
value's longest run of letters and digits is not decoded at all. Base64 and hex leave no such run,
so those encodings of each value are computed and searched for directly.
"""

import base64
import html
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

Span = tuple[int, int]

MAX_LAYERS = 3
"""Three layers of escapes cover a URL inside JSON inside a JSON log line."""
MIN_ENCODED = 8
"""The base64 or hex of a value with fewer bytes than this would turn up by chance."""

_BYTE = r"(?:%|\\x)"
_NEXT_BYTE = rf"{_BYTE}[89ab][0-9a-f]"
_ESCAPE = re.compile(
    rf"(?i:(?P<utf8>{_BYTE}(?:[cd][0-9a-f]|e[0-9a-f]{_NEXT_BYTE}|f[0-4](?:{_NEXT_BYTE}){{2}})"
    rf"{_NEXT_BYTE})"
    r"|(?P<utf16>\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})"
    rf"|(?P<hex>{_BYTE}[0-9a-f]{{2}}|(?-i:\\U)000[0-9a-f]{{5}}|\\u[0-9a-f]{{4}}"
    r"|\\u\{[0-9a-f]{1,5}\}|&#x[0-9a-f]{1,5};))"
    r"|&#(?P<decimal>[0-9]{1,6});"
    r"|(?P<entity>&(?:amp|lt|gt|quot|apos);)"
    r"|\\(?P<after_backslash>[bfnrt -/:-@\[-`{-~])"
)
"""Matches one escaped character, as in a URL, JSON, a string literal or HTML."""
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_REPLACEMENTS = ((" ", "+"), ("'", "'\\''"), ("'", "'\"'\"'"))
"""A web form writes a space as `+`, and shells have two ways to write a quote inside quotes."""
_NOT_HEX = re.compile(r"[^0-9a-fA-F]")
_RUN = re.compile(r"[A-Za-z0-9]+")


class Spellings:
    """Searches for a fixed set of values. A search takes time in proportion to the text."""

    __slots__ = ("_escapable", "_exact")

    def __init__(self, values: Iterable[str]) -> None:
        given = [value for value in values if value]
        plain = dict.fromkeys(
            [*given, *(v.replace(*pair) for v in given for pair in _REPLACEMENTS)]
        )
        self._exact = tuple(dict.fromkeys([*plain, *(e for v in given for e in _encoded(v))]))
        self._escapable = tuple(
            (max(_RUN.findall(value), key=len, default=""), (value, *unescaped(value)))
            for value in plain
            if not _RUN.fullmatch(value)
        )

    def find(self, text: str) -> list[Span]:
        """Returns the start and end offsets of every occurrence of a value. Spans may overlap."""
        spans = _occurrences(text, self._exact)
        likely = [form for run, forms in self._escapable if run in text for form in forms]
        layers: list[_Layer] = []
        while likely and len(layers) < MAX_LAYERS:
            layer = _Layer(text)
            if layer.text == text:
                break
            layers.insert(0, layer)
            text = layer.text
            for start, end in _occurrences(text, likely):
                for outer in layers:
                    start, end = outer.origin(start), outer.origin(end)
                spans.append((start, end))
        return spans


def unescaped(value: str) -> Iterator[str]:
    """Yields the value after each layer of its escapes has been undone."""
    for _ in range(MAX_LAYERS):
        undone = _Layer(value).text
        if undone == value:
            return
        value = undone
        yield value


class _Layer:
    """Holds a `text` in which each escape is replaced by the one character that it stands for."""

    def __init__(self, escaped: str) -> None:
        self._escape_offsets: list[int] = []
        self._shrinkage = [0]
        """Item N says how many characters shorter the first N escapes have made the text."""
        self.text = _ESCAPE.sub(self._undo, escaped)

    def origin(self, offset: int) -> int:
        """Maps an offset in `text` back to the offset in the escaped text."""
        return offset + self._shrinkage[bisect_left(self._escape_offsets, offset)]

    def _undo(self, escape: re.Match[str]) -> str:
        self._escape_offsets.append(escape.start() - self._shrinkage[-1])
        self._shrinkage.append(self._shrinkage[-1] + len(escape[0]) - 1)
        return _character(escape)


def _character(escape: re.Match[str]) -> str:
    """Returns the character that an escape stands for."""
    match escape.lastgroup:
        case "after_backslash":
            return _CONTROLS.get(escape[0][1], escape[0][1])
        case "entity":
            return html.unescape(escape[0])
        case "decimal":
            return chr(int(escape["decimal"]))
        case "hex":
            return chr(int(_NOT_HEX.sub("", escape[0]), 16))
        case encoding:
            data = bytes.fromhex(_NOT_HEX.sub("", escape[0]))
            return data.decode("utf-8" if encoding == "utf8" else "utf-16-be", "replace")[0]


def _encoded(value: str) -> Iterator[str]:
    """Yields the value in hex and in base64, unless it is too short to be told from chance."""
    data = value.encode(errors="replace")
    if len(data) < MIN_ENCODED:
        return
    yield data.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside a longer text, as in `user:password`, the value can start at any of the three
        # bytes of a base64 group. Only the characters that depend on the value alone are used.
        for before in range(3):
            first, last = (before * 4 + 2) // 3, (before + len(data)) * 4 // 3
            yield encode(bytes(before) + data).decode()[first:last]


def _occurrences(text: str, values: Iterable[str]) -> list[Span]:
    spans = []
    for value in values:
        start = text.find(value)
        while start >= 0:
            spans.append((start, start + len(value)))
            start = text.find(value, start + len(value))
    return spans
