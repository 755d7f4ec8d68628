"""What a process asks of the kernel for itself: orphans to adopt, and room for fds."""

import os

from mcptop.process.system.backend import is_portable

PR_SET_CHILD_SUBREAPER = 36
# The second is OPEN_MAX, the most that older macOS accepts. There, kern.maxfilesperproc may cap
# either without an error.
WANTED_FD_LIMITS = (65536, 10240)


def become_subreaper() -> bool:
    """Adopt every orphaned descendant. False where the system has no such thing."""
    if is_portable():
        return False
    try:
        # The C half alone: `ctypes` would add a fifth to the start time of every keeper.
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


def raise_fd_limit() -> int:
    """Returns the original soft limit, which is the one that servers get."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED_FD_LIMITS:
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
    """Close what was inherited, apart from stdio."""
    # Taken to list this process's fds on macOS too.
    for name in os.listdir("/dev/fd"):
        if (fd := int(name)) > 2 and fd not in needed:
            os.closerange(fd, fd + 1)
