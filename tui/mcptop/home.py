"""Where mcptop keeps its files. Imports only `os`, since the shim uses it."""

import os

# sun_path holds 104 bytes on macOS and 108 on Linux, with the terminator.
MAX_SOCKET_PATH = 100


def state_folder() -> str:
    """`MCPTOP_HOME`. Never derived from `XDG_*`, which hosts strip from a server's env."""
    folder = os.environ.get("MCPTOP_HOME") or "~/.local/state/mcptop"
    return os.path.abspath(os.path.expanduser(folder))


def default_config() -> str:
    return os.path.expanduser("~/.config/mcptop/config.toml")


def socket_path() -> str:
    """The control socket, in a private folder under /tmp if the state folder is too deep."""
    path = os.path.join(state_folder(), "control.sock")
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH:
        return path
    import hashlib

    digest = hashlib.sha256(os.fsencode(state_folder())).hexdigest()[:16]
    return f"/tmp/mcptop-{os.getuid()}-{digest}/control.sock"


def make_private(folder: str) -> str:
    """Create `folder` with mode 0700. Raises OSError if it belongs to another user."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.getuid() or os.lstat(folder).st_uid not in (0, os.getuid()):
        raise PermissionError(13, "it belongs to another user", folder)
    if status.st_mode & 0o077:
        os.chmod(folder, 0o700)
    return folder
