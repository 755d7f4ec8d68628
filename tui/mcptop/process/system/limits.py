"""Changes what the kernel gives the calling process: orphans to adopt, and room for fds."""

import os

from mcptop.process.system.primitives import is_portable

PR_SET_CHILD_SUBREAPER = 36
# The second limit is OPEN_MAX, the most that older macOS accepts. On macOS, kern.maxfilesperproc
# may cap either limit without an error.
WANTED_FD_LIMITS = (65536, 10240)


def become_subreaper() -> bool:
    """Makes this process adopt its orphaned descendants. Returns False if the system cannot."""
    if is_portable():
        return False
    try:
        # Only the C module is imported, since `ctypes` would add a fifth to every keeper's start
        # time.
        import _ctypes
    except ImportError:
        return False
    prctl = _ctypes.dlsym(_ctypes.dlopen(None, os.RTLD_LAZY), "prctl")  # type: ignore[arg-type]
    return bool(_ctypes.call_function(prctl, (PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)) == 0)


def set_fd_limit(soft: int) -> None:
    import resource

    resource.setrlimit(
        resource.RLIMIT_NOFILE, (soft, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )


def raise_fd_limit(wanted_limits: tuple[int, ...] = WANTED_FD_LIMITS) -> int:
    """Raises the soft fd limit, and returns the original limit, which servers are to get."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in wanted_limits:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or allowed <= soft:
            break
        try:
            set_fd_limit(allowed)
        except (OSError, ValueError):
            continue
        break
    return soft


def close_fds_except(*needed: int) -> None:
    """Closes every fd but stdio and the given ones."""
    # /dev/fd is assumed to list this process's fds on macOS too.
    for name in os.listdir("/dev/fd"):
        if (fd := int(name)) > 2 and fd not in needed:
            os.closerange(fd, fd + 1)
