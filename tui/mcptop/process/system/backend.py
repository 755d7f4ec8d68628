"""Which back end contains processes: Linux's subreaper and pidfds, or what macOS has too."""

import os
import sys

if sys.platform == "darwin":
    from mcptop.process.system import darwin as system
else:
    from mcptop.process.system import procfs as system

__all__ = ["is_portable", "name", "system"]


def is_portable() -> bool:
    """`MCPTOP_BACKEND=portable` selects on Linux what macOS always gets."""
    return sys.platform != "linux" or os.environ.get("MCPTOP_BACKEND") == "portable"


def name() -> str:
    return "portable" if is_portable() else "linux"
