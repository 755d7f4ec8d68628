"""Reads a config file as text, and remembers its encoding so the same bytes can be written back."""

import codecs
import json
import os
import stat

from msgspec import Struct

from mcptop.config.model import ConfigError

MAX_BYTES = 20_000_000
NO_WAITING = getattr(os, "O_NONBLOCK", 0)


class Source(Struct, frozen=True):
    """Holds a file's text without its byte order mark (BOM). Its repr hides the text's secrets."""

    path: str
    text: str
    """The line ends are as in the file."""
    encoding: str = "utf-8"
    has_big_endian_bom: bool = False
    """True if the file starts with such a BOM. Python's codecs would write a little-endian one."""

    def __repr__(self) -> str:
        return f"Source({self.path!r}, ...)"

    def encode(self) -> bytes:
        """Returns the text in the file's encoding, with a BOM if the file had one."""
        if self.has_big_endian_bom:
            return f"\ufeff{self.text}".encode(f"{self.encoding}-be")
        return self.text.encode(self.encoding)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def read_source(path: str) -> Source:
    """Reads a file in UTF-8 or UTF-16, with or without a BOM. Raises ConfigError."""
    data = read_bytes(path)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        raise ConfigError(
            f"{path}:{line}: the text is not valid {error.encoding.upper()}. "
            "Save the file as UTF-8."
        ) from None
    return Source(path, text, encoding, data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)))


def read_bytes(path: str) -> bytes:
    """Returns the content of a regular file of at most MAX_BYTES. Raises ConfigError."""
    try:
        # Opening a named pipe would otherwise wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | NO_WAITING)) as f:
            if not stat.S_ISREG(os.fstat(f.fileno()).st_mode) and path != os.devnull:
                raise ConfigError(f"{path}: not a regular file. Save the config to a file.")
            data = f.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        if os.path.isdir(path):
            raise ConfigError(f"{path}: this is a folder. Name the config file in it.") from None
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ConfigError(f"{path!a}: no file can have this name. Retype it.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(
            f"{path}: the file is over 20 MB, too large for a config. "
            "Check the path, or move its servers to a file of their own."
        )
    return data
