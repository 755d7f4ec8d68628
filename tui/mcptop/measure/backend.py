"""Chooses the back end that measures processes, and the module that asks this platform's kernel."""

import os
import sys

from mcptop.measure.system import System
from mcptop.process.system import backend

if sys.platform == "darwin":
    from mcptop.measure import kernel_darwin as kernel
elif sys.platform != "win32":
    from mcptop.measure import kernel_linux as kernel

__all__ = ["current_system", "kernel", "machine_memory"]


def current_system() -> System:
    # The back ends are imported here, so that the supervisor does not carry psutil on Linux.
    if sys.platform == "win32":
        from mcptop.measure.windows import WindowsSystem

        return WindowsSystem()
    if backend.is_portable():
        from mcptop.measure.portable import PortableSystem

        return PortableSystem()
    from mcptop.measure.linux import ProcSystem

    return ProcSystem()


def machine_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
