"""Chooses how processes are read and contained.

The Linux back end uses a subreaper and pidfds. The portable back end uses only what macOS has too.
`system` is the module that reads the process table on this platform.
"""

import sys

from mcptop.process.system.primitives import is_portable

if sys.platform == "darwin":
    from mcptop.process.system import darwin as system
elif sys.platform == "win32":
    from mcptop.process.system import windows as system
else:
    from mcptop.process.system import procfs as system

__all__ = ["is_portable", "name", "system"]


def name() -> str:
    return "portable" if is_portable() else "linux"
