"""Recognises a secret key that has no name and no well-known prefix, by how random it looks.

Names that people choose are made of words, with a number here and there. A generated key changes
between digits, capitals and small letters every few characters. So a word is cut into runs (a
lower-case word with its capital, a lone capital, or a number), and short runs indicate a key.
"""

import re
from collections.abc import Iterator

MIN_KEY = 20
MIN_PART, MIN_RANDOM = 8, 16
"""A key has parts of MIN_PART letters and digits or more, which add up to at least MIN_RANDOM."""
MAX_RUN_OF_LETTERS, MAX_RUN_MIXED, MAX_RUN_LOWER_CASE = 2.1, 2.8, 4.5
"""A key's mean run is at most this long: with hardly any digits, with digits in mixed case, and
with digits in lower case.
"""

_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
# Only plain base64 may hold a slash, since anything else with one is a path or a package.
_KEY_CHARACTERS = re.compile(r"\w[\w.+-]*+=*+|[A-Za-z0-9+][A-Za-z0-9+/]{31,}+=*+", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.[a-z0-9]{1,6}\Z")
_PART = re.compile(rf"[A-Za-z0-9]{{{MIN_PART},}}+")
_RUN = re.compile(r"[A-Z]?[a-z]++|[A-Z]|\d++")
_INNER_DIGITS = re.compile(r"\d[A-Za-z]")
_URL_PIECE = re.compile(r"[^/?&=#]++")


def looks_like_key(word: str) -> bool:
    """True if the whole word is a UUID, or looks generated and is no file, package or version."""
    if len(word) < MIN_KEY or not _KEY_CHARACTERS.fullmatch(word) or _FILE_SUFFIX.search(word):
        return False
    if _UUID.search(word):
        return True
    parts = " ".join(_PART.findall(word))
    length = len(parts) - parts.count(" ")
    if length < MIN_RANDOM:
        return False
    mean_run = length / len(_RUN.findall(parts))
    if len(_INNER_DIGITS.findall(parts)) < 2:
        return mean_run <= MAX_RUN_OF_LETTERS and not parts.isupper()
    return mean_run <= (MAX_RUN_LOWER_CASE if parts.islower() else MAX_RUN_MIXED)


def keys_in_url(word: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of the keys in a URL's path and query. A `file:` URL has none."""
    scheme, _, rest = word.partition("://")
    if not rest or scheme.endswith("file"):
        return
    after_host = len(word) - len(rest.partition("/")[2])
    for piece in _URL_PIECE.finditer(word, after_host):
        if looks_like_key(piece[0]):
            yield piece.span()
