"""Saves the supervisor's report as a Markdown file, without ever overwriting another file."""

import os
import time
from itertools import count


def save_report(text: str, fallback: str) -> str:
    """Saves the report in the working folder, or failing that in `fallback`. Returns the path."""
    try:
        return _save(text, os.getcwd())
    except OSError:
        return _save(text, fallback)


def _save(text: str, folder: str) -> str:
    """Writes `text` to a new file named for the time. A file that fails halfway is removed."""
    stem = os.path.join(folder, time.strftime("mcptop-report-%Y%m%d-%H%M%S"))
    names = (f"{stem}-{number}.md" if number > 1 else f"{stem}.md" for number in count(1))
    path = next(name for name in names if not os.path.lexists(name))
    with open(path, "x", encoding="utf-8") as file:
        try:
            file.write(text)
            file.flush()
        except OSError as error:
            os.unlink(path)
            raise OSError(error.errno, error.strerror, path) from None
    return path
