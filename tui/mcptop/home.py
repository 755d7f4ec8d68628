"""Says where mcptop stores its files. The shim must start fast, so it imports little."""

import os
import sys

# A Unix socket's path is limited to 104 bytes on macOS and 108 on Linux, with the terminator.
MAX_SOCKET_PATH = 100
DEFAULT_PLACE = "/.local/state/mcptop"
OWNER_FILE = "owner"


def slashed(path: str) -> str:
    """Returns the path with slashes between its folders, which Windows takes too."""
    return path.replace(os.sep, "/")


def state_folder() -> str:
    """Returns the folder of mcptop's state, which `MCPTOP_HOME` may override.

    The folder never depends on `XDG_*`, because hosts strip those variables from a server's env.
    """
    folder = os.environ.get("MCPTOP_HOME") or f"~{DEFAULT_PLACE}"
    return os.path.abspath(os.path.expanduser(folder))


def owners_folder() -> str | None:
    """Returns the real home folder of the state folder's user, or None if it is unknown.

    `HOME` cannot be trusted for this, since a config entry may set it for one server.
    """
    folder = state_folder()
    if folder.endswith(DEFAULT_PLACE):
        return folder.removesuffix(DEFAULT_PLACE) or "/"
    try:
        with open(os.path.join(folder, OWNER_FILE), "rb", buffering=0) as file:
            stored = os.fsdecode(file.read(4096))
    except OSError:
        return None
    return stored if os.path.isdir(stored) else None


def store_owners_folder() -> None:
    """Stores `HOME` for `owners_folder`, unless the state folder's path tells it. Raises OSError.

    Call this only from a command that the user runs, where `HOME` is the real home.
    """
    if not state_folder().endswith(DEFAULT_PLACE):
        path = os.path.join(make_private(state_folder()), OWNER_FILE)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(os.fsencode(os.path.expanduser("~")))


def default_config() -> str:
    return slashed(os.path.expanduser("~/.config/mcptop/config.toml"))


def socket_path(folder: str | None = None) -> str:
    """Returns the control socket's path, which is under /tmp if the state folder is too deep."""
    folder = folder or state_folder()
    path = os.path.join(folder, "control.sock")
    if sys.platform == "win32" or len(os.fsencode(path)) <= MAX_SOCKET_PATH:
        return path
    import hashlib

    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    return f"/tmp/mcptop-{os.getuid()}-{digest}/control.sock"


def make_private(folder: str) -> str:
    """Creates `folder` with mode 0700 and returns it. Raises OSError if another user owns it."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.getuid() or os.lstat(folder).st_uid not in (0, os.getuid()):
        raise PermissionError(13, "it belongs to another user", folder)
    if status.st_mode & 0o077:
        os.chmod(folder, 0o700)
    return folder
