"""Names a server after the URL that it connects to, as in `mcp-remote@example.com-notes`.

One package such as `mcp-remote` serves many URLs, and each needs its own breaker and policy.
"""

from collections.abc import Sequence
from urllib.parse import urlsplit

from mcptop.cmdline.parse import CommandLine, read_launch, read_literally
from mcptop.random_keys import looks_like_key
from mcptop.redaction import MASK, redact_text

SEPARATOR = "@"
GENERIC_SEGMENTS = ("mcp", "sse", "api", "stream", "messages", "v1", "v2")
MAX_SEGMENT = 24
"""A longer part of a URL's path is likely to be a secret key, so it stays out of the name."""


def derived_name(argv: Sequence[str], cwd: str | None = None) -> str:
    """Returns the package's name, then `@` and its first URL's hostname and path, if any."""
    return _with_target(read_launch(argv, cwd), keeps_keys=False)


def earlier_names(argv: Sequence[str], cwd: str | None = None) -> tuple[str, ...]:
    """Returns the other names that a pin or a policy for this command may be stored under.

    These are the names that mcptop 0.2.0 and 0.1.0 gave, and then those names without a URL.
    """
    name = derived_name(argv, cwd)
    launches = (read_launch(argv, cwd), read_literally(argv, cwd))
    old_names = [_with_target(launch, keeps_keys=True) for launch in launches]
    names = dict.fromkeys((*old_names, *map(package_name, old_names)))
    return tuple(each for each in names if each != name)


def _with_target(launch: CommandLine, *, keeps_keys: bool) -> str:
    urls = (word.partition("=")[2] if word.startswith("-") else word for word in launch.args)
    target = next(filter(None, (_target(url, keeps_keys) for url in urls)), None)
    return launch.name if target is None else f"{launch.name}{SEPARATOR}{target}"


def package_name(name: str) -> str:
    """Returns the name without its URL. A pin or a policy under that name covers every URL."""
    return name.partition(SEPARATOR)[0]


def _target(word: str, keeps_keys: bool) -> str | None:
    """Returns a URL's hostname, port and first two meaningful path parts, or None for a non-URL."""
    try:
        url = urlsplit(redact_text(word))
        hostname, port = url.hostname, url.port
    except ValueError:
        return None
    if not url.scheme or not hostname:
        return None
    path = [part for part in url.path.split("/") if _is_meaningful(part)]
    shown = [part for part in path[:2] if keeps_keys or not looks_like_key(part)]
    return "-".join([hostname, *([str(port)] if port else []), *shown])


def _is_meaningful(part: str) -> bool:
    """True if a part of a URL's path is a plain word that is neither generic nor secret."""
    is_plain = part.replace("-", "").replace("_", "").isalnum() and MASK not in part
    return is_plain and part not in GENERIC_SEGMENTS and len(part) <= MAX_SEGMENT
