"""Chooses the back end that measures processes, and the module that asks this platform's kernel."""

import sys

from mcptop.measure.system import System
from mcptop.process.system import backend

if sys.platform == "darwin":
    from mcptop.measure import kernel_darwin as kernel
else:
    from mcptop.measure import kernel_linux as kernel

__all__ = ["current_system", "kernel"]


def current_system() -> System:
    # The back ends are imported here, so that the supervisor does not carry psutil on Linux.
    if backend.is_portable():
        from mcptop.measure.portable import PortableSystem

        return PortableSystem()
    from mcptop.measure.linux import ProcSystem

    return ProcSystem()
