"""Chooses how processes are read and contained.

The Linux back end uses a subreaper and pidfds. The portable back end uses only what macOS has too.
`system` is the module that reads the process table on this platform.
"""

import os
import sys

if sys.platform == "darwin":
    from mcptop.process.system import darwin as system
else:
    from mcptop.process.system import procfs as system

__all__ = ["is_portable", "name", "system"]


def is_portable() -> bool:
    """True if the portable back end is in use: on macOS, or with `MCPTOP_BACKEND=portable`."""
    return sys.platform != "linux" or os.environ.get("MCPTOP_BACKEND") == "portable"


def name() -> str:
    return "portable" if is_portable() else "linux"
