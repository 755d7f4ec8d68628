"""A file's text, with what it takes to write the same bytes back."""

import codecs
import os
import stat

from msgspec import Struct

from mcptop.config.model import ConfigError

MAX_BYTES = 20_000_000

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


class Source(Struct, frozen=True):
    path: str
    text: str
    """Line ends are as in the file."""
    encoding: str = "utf-8"
    mark: bytes = b""

    def __repr__(self) -> str:
        return f"Source({self.path!r}, ...)"

    def encode(self) -> bytes:
        return self.mark + self.text.encode(self.encoding)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def read_source(path: str) -> Source:
    data = read_bytes(path)
    mark, encoding = _encoding_of(data)
    try:
        return Source(path, data[len(mark) :].decode(encoding), encoding, mark)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        raise ConfigError(
            f"{path}:{line}: the text is not valid {encoding.upper()}. Save the file as UTF-8."
        ) from None


def read_bytes(path: str) -> bytes:
    try:
        # Opening a named pipe would otherwise wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as f:
            if not stat.S_ISREG(os.fstat(f.fileno()).st_mode) and path != os.devnull:
                raise ConfigError(f"{path}: not a regular file. Save the config to a file.")
            data = f.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder. Name the config file in it.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ConfigError(f"{path!a}: no file can have this name. Retype it.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(
            f"{path}: the file is over 20 MB, too large for a config. "
            "Check the path, or move its servers to a file of their own."
        )
    return data


def _encoding_of(data: bytes) -> tuple[bytes, str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return mark, encoding
    # A config opens with an ASCII character, of which UTF-16 makes one byte zero.
    if data[:2].count(0) == 1:
        return b"", "utf-16-be" if data[0] == 0 else "utf-16-le"
    return b"", "utf-8"
