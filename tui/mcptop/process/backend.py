"""Which back end looks at processes: Linux's own facilities, or what every Unix has."""

import os
import sys


def is_portable() -> bool:
    """`MCPTOP_BACKEND=portable` selects on Linux what macOS always gets."""
    return sys.platform != "linux" or os.environ.get("MCPTOP_BACKEND") == "portable"


def name() -> str:
    return "portable" if is_portable() else "linux"
