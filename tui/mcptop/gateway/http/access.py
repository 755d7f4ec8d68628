"""Decides who may use the port: a program on this machine that has the token, and no web page."""

import hmac
import os
import re
import secrets
from contextlib import suppress

from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import Headers

# Any port is allowed, since a tunnel has a port of its own.
_LOOPBACK = re.compile(rb"(?:localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)


def load_token(path: str) -> bytes:
    """Returns the token in `path`, making one if the file is missing or empty. Raises OSError."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            os.fchmod(file.fileno(), 0o600)
        if token := file.read().strip():
            return token
    token = secrets.token_urlsafe(32).encode()
    draft = f"{path}.new"
    # The file has no newline, because some clients put it into the header as it is.
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(token)
    os.replace(draft, path)
    return token


def check_origin(headers: Headers) -> None:
    """Raises HttpError for a request from a web page.

    A page that rebinds its own name to 127.0.0.1 shows in the Host header, and any other page shows
    in the Origin header.
    """
    authority = _LOOPBACK.fullmatch(headers.get(b"host", b""))
    if authority is None:
        raise HttpError(421, "the Host header must name 127.0.0.1 or localhost")
    if (origin := headers.get(b"origin")) is not None:
        page = origin.startswith(b"http://") and _LOOPBACK.fullmatch(origin, len(b"http://"))
        if not page or page[1] != authority[1]:
            raise HttpError(403, "requests from web pages are refused: send no Origin header")


def check_token(headers: Headers, token: bytes) -> None:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if not (hmac.compare_digest(given.strip(), token) and scheme.lower() == b"bearer"):
        wrong = "that token is wrong: " if given else ""
        raise HttpError(
            401,
            f'{wrong}send "Authorization: Bearer" with the '
            "token in MCPTOP_HOME/token (~/.local/state/mcptop/token by default)",
            headers={"www-authenticate": 'Bearer realm="mcptop"'},
        )
