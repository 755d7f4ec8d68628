"""Makes text from servers, processes and configs safe to show: plain, and without secrets.

A secret is found in one of three ways: by the name that it is given to (`API_KEY=...`, `--token
...`), by its shape (`ghp_...`, a password in a URL), or because the caller already knows its value.
Each finder yields spans, which are (start, end) offsets, and `_mask` replaces them with `***`.

This code runs on every line of stderr, so every pattern takes linear time: each starts only at a
word's edge, and none backtracks over an unbounded run.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from mcptop.random_keys import keys_in_url, looks_like_key
from mcptop.spellings import Spellings, unescaped

MASK = "***"

_Span = tuple[int, int]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name is secret if one of its words has one of these endings, as PGPASSWORD does.
_SECRET_ENDINGS = tuple(
    _words(
        "token secret password passwd passphrase apikey accesskey secretkey privatekey "
        "credential credentials authorization cookie"
    )
)
# These words make a name secret too, but alone they are also ordinary, as in `key=value`.
_AMBIGUOUS = _words("key keys auth pass pwd pw pat creds jwt bearer dsn sig signature session")
# A password's value is a secret even if it looks like a file's path.
_PASSWORD_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase|)|pwd?)\Z")
_SECRET_PAIRS = ("api hash", "connection string", "webhook url")
# A first or last word can make a name harmless: `--no-auth` is a switch, and TOKEN_FILE is a path.
_HARMLESS_FIRST = _words("no use enable disable skip require allow max min public sort primary")
_HARMLESS_LAST = _words(
    "file path dir folder sock url uri endpoint host port type mode method provider name id env "
    "var error exception enabled disabled required limit count length timeout ttl expiry scope "
    "scopes user username email address desktop class helper store stdin"
)
# After one of these words, a random-looking value is no key, as in `--commit 3f2a...`.
_IDENTIFIERS = _HARMLESS_LAST - _words("url uri endpoint") | _words(
    "branch commit digest from hash project ref rev revision sha tag tenant uuid version"
)
_HARMLESS_NAME = re.compile(r"PWD|DESKTOP_SESSION|SESSION_MANAGER|GIT_CONFIG_KEY_\d+")
"""Matches common variables whose names only look secret."""
_SWITCH_VALUES = _words("0 1 true false yes no on off none null nil undefined")
# A secret with one of these values is masked where it is assigned, but not wherever it occurs.
_COMMON_VALUES = _SWITCH_VALUES | _words(
    "admin root test user guest local localhost default example secret password token postgres "
    "mysql redis neo4j basic bearer oauth oauth2 auto enabled disabled required optional"
)
# These words follow a secret's name in messages: `--token is required`, `password: missing`.
_PROSE = _words(
    "a an and are argument as can cannot empty env environment expected expired flag for from has "
    "if in instead invalid is missing must needs not of option or parameter provided required "
    "requires set should string the to unset value via was when with"
)

_ESCAPE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]?"
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c]*+(?:\x07|\x9c|\x1b\\)?"
    r"|\x1b[ -/]*+[0-~]?"
)
"""Matches a terminal's escape sequence, even if cut short: CSI, a string such as OSC, or other."""
_BREAK = re.compile(r"[\t-\r\x85\u2028\u2029]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]")
"""Matches a control character, a mark that reorders text, or a byte order mark."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
"""Matches one word of a name in any style, as in `apiKey` or `API_KEY`."""
_NAMED = re.compile(
    r"(?<![\w.-])(?:(?P<name>[\w.-]{2,100}+)(?>\\?[\"']|) {0,4}+(?P<sign>=>|[=:]) {0,4}+"
    r"|(?P<flag>--[\w.-]{2,100}+)(?>\\?[\"'],|) {1,4}+)"
)
"""Matches what stands before a value: `name=`, `"name": `, `name => ` or `--flag `."""
_SCHEME = r"(?>(?i:bearer|basic|token|bot|apikey) ++|)"
_VALUE = re.compile(
    rf'\\"{_SCHEME}(?P<escaped>(?>(?:[^\\]|\\[^"])*))'
    rf'|"{_SCHEME}(?P<double>(?>(?:[^"\\]|\\.)*))'
    rf"|'{_SCHEME}(?P<single>[^']*+)"
    rf"|{_SCHEME}(?P<bare>(?>(?:[^\s\"'&,;)}}]|[&,;)}}](?![\s\"',;)}}]|[\w-]{{1,40}}+=|\Z))*))"
)
r"""Matches a value after an optional scheme such as `Bearer`, in `\"`, `"`, `'` or no quotes.

A bare value ends at a space, a quote, or punctuation that closes it or begins the next `name=`.
"""
_ASSIGNMENT = re.compile(rf"(?:--?[\w-]++=(?=[\w-]++[=:]))?([\w.-]++)(?:=|:(?!//) *+){_SCHEME}")
"""Matches the start of an argument such as `NAME=`, `--env=NAME=` or `Name: Bearer `."""
_LEADING_SCHEME = re.compile(_SCHEME)
_REFERENCE = re.compile(
    r"\$\{[\w:.-]++\}?|\$[A-Z_][A-Z0-9_]*+|\{(?:env|file):[^}]*+\}?|<[\w -]*+>?|\*++"
)
"""Matches what only stands for a secret: `${NAME}`, `$NAME`, `{env:NAME}`, `<name>` or `***`."""
_STRUCTURE = re.compile(r"[{\[]++(?![\w!#%*+])|--|//|[=:]")
_PATH = re.compile(r"(?:~|\.\.?)/.*|/(?=.*\.[a-z][a-z0-9_-]*+(?:/|[.:]?\Z))[\w ./@:-]*+")
"""Matches a path that begins with `~/`, `./` or `../`, or an absolute path with a `.suffix`."""
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z]{0,19}(?>(?:[ _-][a-z]{1,19})*)|[A-Z]++(?>(?:_[A-Z]++)*)")
"""Matches ordinary words such as `Not found`, or a constant's name such as `NOT_FOUND`."""
_URL_USER = re.compile(r"://([^\s/:@\"\[]*+)(:[^\s/\"]*|:(?!\d++/)[^\s\"]{1,100}|)@")
"""Captures the user and the `:password` of `://user:password@`."""
_WEB_URL = re.compile(r"https?://[^\s\"'?]++")
# Hosted servers are often reached by a URL whose path is the key.
_KEY_IN_PATH = re.compile(r"(?<=/)(?=[^/]*?[A-Z])(?=[^/]*?[a-z])(?=[^/]*?\d)[\w=]{32,}+")
_SHELL_WORD = re.compile(r"[^\s\"',;]++")
_WORD_NAME = re.compile(r"(?:--?[\w-]++=(?=\w++=[^=]))?([\w.-]++)=(?=[^=])")
"""Captures the name of `NAME=value` or `--flag=NAME=value`. The `==` of base64 does not count."""
_BEARER = re.compile(
    r"\b(?:[Bb]earer ++|Basic ++|(?:token|password|secret) ++(?=[\w-]{0,40}?\d))"
    r"([\w.~+/=-]{8,}+)"
)
"""Captures what follows `Bearer` or `Basic`, or a word with a digit after `token` and the like."""
_TOKEN = re.compile(
    r"(?<![A-Za-z0-9_-])(?:"
    r"(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|[sr]k_(?:live|test)_|whsec_|sk-|AIza|ya29\."
    r"|GOCSPX-|pypi-Ag|tvly-|pplx-|lin_api_|sbp_|figd_|sntry[su]_|dop_v1_|shpat_|ATATT)"
    r"(?=[a-z_-]{0,40}+[A-Z0-9])[\w-]{16,}+"
    r"|(?:npm_|hf_|ntn_|secret_|gsk_|xai-)[A-Za-z0-9]{30,}+"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    r"|(?:bot)?\d{8,10}:AA[\w-]{30,}+"
    r")"
    r"|(?<=hooks\.slack\.com/services/)[\w/]++"
    r"|(?<=PRIVATE KEY-----)[^-]{16,}+"
)
"""Matches a key by its vendor's prefix or shape, a JWT, a Slack webhook or a PEM private key."""


def plain_text(data: bytes | str) -> str:
    """Returns the text as one line, with bad UTF-8 replaced and escape sequences removed."""
    text = data if isinstance(data, str) else data.decode("utf-8", "replace")
    if text.isprintable():
        return text
    text = _BREAK.sub(" ", _ESCAPE.sub("", text).rstrip("\r\n"))
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", text))


def visible(text: str) -> str:
    """Writes each control character in the form `\\x1b`.

    Use this where dropping one would mislead, as in a path.
    """
    return _SURROGATE.sub(_as_escapes, _CONTROL.sub(_as_escapes, text))


def _as_escapes(character: re.Match[str]) -> str:
    # Python reads a byte of a path that is not UTF-8 as a surrogate from U+DC80 to U+DCFF.
    errors = "surrogateescape" if "\udc80" <= character[0] <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character[0].encode(errors=errors))


@lru_cache(maxsize=256)
def is_secret_name(name: str) -> bool:
    """True if a variable, flag, header or key of this name holds a secret."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or _HARMLESS_NAME.fullmatch(name):
        return False
    if " ".join(words[-2:]) in _SECRET_PAIRS:
        return True
    if words[0] in _HARMLESS_FIRST or words[-1] in _HARMLESS_LAST:
        return False
    return any(word in _AMBIGUOUS or word.endswith(_SECRET_ENDINGS) for word in words)


def secret_values(argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the secrets in a command line and env that are rare enough to mask anywhere."""
    found = [argument[start:end] for argument, spans in _all_spans(argv) for start, end in spans]
    for name, value in env.items():
        found += [value[start:end] for start, end in (*_text_spans(value), *keys_in_url(value))]
        if is_secret_name(name) and _may_be_secret(value, name):
            found.append(value.strip())
            found.append(_LEADING_SCHEME.sub("", value.strip(), count=1))
    found += [line for value in found for line in _lines(value)]
    return tuple(dict.fromkeys(filter(_is_distinctive, found)))


def redact_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Masks the known `secrets`, even if encoded, and any secret that its name or shape reveals."""
    return _mask(text, [*_text_spans(text), *_occurrences(text, secrets)])


def shows_secret(text: str, secrets: Iterable[str] = ()) -> bool:
    """True if `redact_text` would mask more than an example's stock word, as in `Bearer token`."""
    values = (text[start:end] for start, end in _text_spans(text))
    return bool(_occurrences(text, secrets)) or any(map(_is_distinctive, values))


def redact_argv(argv: Sequence[str], secrets: Iterable[str] = ()) -> list[str]:
    """Masks as `redact_text` does, and also secret flags' values and words that look like keys."""
    known = tuple(secrets)
    return [
        _mask(argument, [*spans, *_occurrences(argument, known)])
        for argument, spans in _all_spans(argv)
    ]


def without_certain_secrets(argv: Sequence[str]) -> list[str]:
    """Masks only what a name or a well-known shape reveals. The result is not safe to display.

    Servers are named and told apart by the result, and a random-looking word may be the id of the
    project that makes one server differ from another.
    """
    return [_mask(argument, spans) for argument, spans in _argument_spans(argv)]


class Mask:
    """A Mask is called on text to make it safe to show.

    It knows the secrets of the text's source.
    """

    __slots__ = ("_secrets",)

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = tuple(dict.fromkeys(secrets))

    def __call__(self, data: bytes | str) -> str:
        # Escape sequences are removed first, since one inside a secret would hide the secret.
        return redact_text(plain_text(data), self._secrets)

    def __iter__(self) -> Iterator[str]:
        return iter(self._secrets)

    def __repr__(self) -> str:
        return "Mask(...)"


masked = Mask()
"""This mask is for text whose source has no known secrets."""


def _all_spans(argv: Sequence[str]) -> Iterator[tuple[str, list[_Span]]]:
    """Yields each argument with the spans of its secrets, including words that look like keys.

    An argument is searched word by word, since it may be a whole line for a shell.
    """
    flag = ""
    for argument, spans in _argument_spans(argv):
        for word in _SHELL_WORD.finditer(argument):
            offset = word.start()
            spans += [(offset + start, offset + end) for start, end in _key_spans(word[0], flag)]
            flag = word[0] if word[0].startswith("-") and "=" not in word[0] else ""
        yield argument, spans


def _key_spans(word: str, flag: str) -> Iterator[_Span]:
    """Yields the spans of the random-looking keys in a word. `flag` is the flag before the word."""
    yield from keys_in_url(word)
    named = _WORD_NAME.match(word)
    name, start = (named[1], named.end()) if named else (flag, 0)
    if looks_like_key(word[start:]):
        last_words = [each.lower() for each in _WORD.findall(name)[-1:]]
        if _IDENTIFIERS.isdisjoint(last_words):
            yield start, len(word)


def _argument_spans(argv: Sequence[str]) -> Iterator[tuple[str, list[_Span]]]:
    """Yields each argument with the spans of the secrets that a name or a known shape reveals."""
    previous = ""
    for argument in argv:
        spans = list(_text_spans(argument))
        if _takes_secret(previous) and not argument.startswith("--"):
            if _may_be_secret(argument, previous):
                spans.append((0, len(argument)))
        elif (named := _ASSIGNMENT.match(argument)) and _assigns_secret(named, argument):
            spans.append((named.end(), len(argument)))
        yield argument, spans
        previous = argument


def _takes_secret(argument: str) -> bool:
    """True if the argument is a flag whose value, the next argument, is a secret."""
    is_flag = argument.startswith("-") and len(argument) <= 100 and "=" not in argument
    return is_flag and " " not in argument and is_secret_name(argument)


def _assigns_secret(named: re.Match[str], argument: str) -> bool:
    """True if an argument that starts with `NAME=` or `Name:` gives that name a secret."""
    name = named[1][-100:]
    # `vault-token:latest` is an image, where `X-Token: abc` is a header.
    is_image = name.islower() and argument[named.end(1) : named.end()] == ":"
    return not is_image and is_secret_name(name) and _may_be_secret(argument[named.end() :], name)


def _text_spans(text: str) -> Iterator[_Span]:
    """Yields the spans of the secrets that a name or a known shape reveals in free text."""
    yield from _named_spans(text)
    for match in _TOKEN.finditer(text):
        yield match.span()
    for match in _BEARER.finditer(text):
        if _looks_random(match[1]):
            yield match.span(1)
    for url in _WEB_URL.finditer(text):
        yield from (match.span() for match in _KEY_IN_PATH.finditer(text, *url.span()))
    for match in _URL_USER.finditer(text):
        if match[2] and not _REFERENCE.fullmatch(match[2][1:]):
            yield match.start(2) + 1, match.end(2)
        if len(match[1]) >= 20 and _looks_random(match[1]):
            yield match.span(1)


def _named_spans(text: str) -> Iterator[_Span]:
    """Yields the secret values in `NAME=x`, `"name": "x"`, `Header: x` and `--flag x`."""
    position = 0
    while named := _NAMED.search(text, position):
        position = named.end()
        if not is_secret_name(named["name"] or named["flag"]):
            continue
        value = _VALUE.match(text, position)
        assert value is not None and value.lastgroup is not None
        if _is_assigned_secret(named, value):
            yield value.span(value.lastgroup)
            position = value.end()
        elif value.end() - position > 200:
            # Reading a long value again for each name inside it would take quadratic time.
            position = value.end()


def _is_assigned_secret(named: re.Match[str], value: re.Match[str]) -> bool:
    """True if the value is a secret, as in `password: hunter2` but not `Unexpected token: end`."""
    text = value[value.lastgroup or 0]
    is_bare, given_to = value.lastgroup == "bare", named["name"] or named["flag"]
    if not _may_be_secret(text, given_to) or (is_bare and _STRUCTURE.match(text)):
        return False
    if named["flag"]:
        word = text.rstrip(".:]")
        is_placeholder = word.isupper() and len(word) < 40 and word.replace("_", "").isalpha()
        is_prose = word.lower() in _PROSE or (is_placeholder and is_secret_name(word))
        return not is_prose and _may_be_secret(word, given_to)
    name = named["name"].lower()
    if name in _AMBIGUOUS or (name == "token" and named[0].endswith("token: ")):
        return _looks_random(text)
    if named["sign"] != ":" or not is_bare or value.start("bare") > named.end():
        return True
    if "." in name and text[0].isdigit() and not named[0].endswith(" "):
        return False  # This is a position in a stack trace, such as auth.js:12:5.
    ends_the_line = value.end() == len(value.string)
    return _looks_random(text) or (
        ends_the_line
        and name.replace("_", "").replace("-", "").endswith(_SECRET_ENDINGS)
        and text.lower().rstrip(".") not in _PROSE
        and not text.isupper()
    )


def _may_be_secret(value: str, name: str) -> bool:
    """True if the value is not blank, a switch, a reference to a variable or a file's path."""
    return not (
        not value.strip()
        or value.lower() in _SWITCH_VALUES
        or _REFERENCE.fullmatch(value)
        or (_PATH.fullmatch(value) and not _PASSWORD_NAME.search(name))
    )


def _looks_random(value: str) -> bool:
    """True if the value has at least six characters and is not made of ordinary words."""
    return len(value) >= 6 and not _PLAIN_WORDS.fullmatch(value.rstrip(".:!"))


def _is_distinctive(value: str) -> bool:
    """True if the value is long and rare enough to be masked wherever it occurs."""
    return len(value) >= (6 if value.isdigit() else 4) and value.lower() not in _COMMON_VALUES


def _lines(value: str) -> list[str]:
    """Returns a secret's longer lines. Stderr is masked by the line, and a private key has many."""
    shortest = 8 if "PRIVATE KEY" in value else 16
    return [line for line in map(str.strip, value.splitlines()) if len(line) >= shortest]


def _occurrences(text: str, secrets: Iterable[str]) -> list[_Span]:
    """Returns the spans at which the known secrets occur in the text, in any spelling."""
    known = tuple(secrets)
    return _spellings(known).find(text) if known else []


@lru_cache(maxsize=256)
def _spellings(secrets: tuple[str, ...]) -> Spellings:
    # A secret that was given inside a URL or JSON may be printed with its escapes undone.
    values = [form for secret in secrets for form in (secret, *unescaped(secret))]
    values += [form for value in values for form in (plain_text(value), *_lines(value))]
    return Spellings(filter(_is_distinctive, dict.fromkeys(values)))


def _mask(text: str, spans: list[_Span]) -> str:
    """Replaces the spans by MASK. Spans that overlap or touch become a single MASK."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]
