"""Builds the `sh` script that adopted entries launch, so they work after mcptop is removed.

The script execs mcptop if that is still installed, and the entry's own command if not. It sets no
variable of its own, because a host's variable of the same name would reach the server changed.

An override of a project's server has no command of its own. Without mcptop, the script has any
Python run a copy of `follow.py`, which lies beside the script and finds the command.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import mcptop
from mcptop.config.adopt import follow, save

PLACE = "~/.local/share/mcptop/bin/mcptop"

_MARK = "# Written by `mcptop adopt`."
_SCRIPT = """#!{shell}
{mark} Your MCP clients launch their servers through this file.
# Without mcptop, it runs each server as it is. To remove it, first run `mcptop restore --yes`.

# A shell resets PWD. Where the system still has the client's, that is put back.
if [ -r /proc/self/environ ]; then
    {{ PWD=$(LC_ALL=C command -p grep -az ^PWD=); }} </proc/self/environ 2>/dev/null
    case $? in
        0) PWD=${{PWD#PWD=}} ;;
        1) unset PWD ;;
        *) PWD=$(pwd) ;;
    esac
fi

if [ -x {script} ]; then
    # Asking takes a moment, and is needed only once an upgrade has moved these files.
    if {{ [ {python} -ef {real_python} ] && [ -f {package} ]; }} ||
        {program} --version </dev/null >/dev/null 2>&1
    then
        exec {program} "$@"
    fi
fi

if [ "$2" = {follow_flag} ]; then
    echo 'mcptop: it was moved or removed, so this server runs without it.' >&2
    [ -x {real_python} ] && exec {real_python} -I -S {follower} "$@"
    [ -x /usr/bin/python3 ] && exec /usr/bin/python3 -I -S {follower} "$@"
    exec python3 -I -S {follower} "$@"
fi

while [ $# -gt 0 ] && [ "$1" != -- ]; do shift; done
if [ $# -lt 2 ]; then
    echo 'mcptop: it was moved or removed. Install it, and run `mcptop adopt --yes`.' >&2
    exit 127
fi
shift
echo 'mcptop: it was moved or removed, so this server runs without it.' >&2
exec "$@"
"""

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELLS_OWN = re.compile(
    r"_|PWD|OLDPWD|SHLVL|IFS|OPTIND|OPTERR|PPID|LINENO|PS[1-4]|RANDOM|SECONDS|SHELLOPTS|BASH\w*"
)
"""Matches the variables that a shell sets itself, so that a given value would be lost."""


def path() -> str:
    return os.path.abspath(os.path.expanduser(PLACE))


def script(program: Sequence[str]) -> bytes:
    """Returns the script for the running installation of mcptop, which `program` launches."""
    has_bash = sys.platform == "linux" and os.path.exists("/bin/bash")
    text = _SCRIPT.format(
        # dash drops a host's variable with a name such as `my-key`, and bash passes it on. With
        # -p, bash runs nothing that the environment names. The sh of macOS is bash already.
        shell="/bin/bash -p" if has_bash else "/bin/sh",
        mark=_MARK,
        script=shlex.quote(program[0]),
        program=shlex.join(program),
        python=shlex.quote(sys.executable),
        real_python=shlex.quote(os.path.realpath(sys.executable)),
        follow_flag=follow.FLAG,
        follower=shlex.quote(_follower_path()),
        package=shlex.quote(os.path.join(os.path.dirname(mcptop.__file__), "__main__.py")),
    )
    return os.fsencode(text)


def is_current(program: Sequence[str]) -> bool:
    """True if the script on disk is executable, and `write` would change nothing."""
    has_follower = _content(_follower_path()) == _content(follow.__file__)
    return has_follower and _content(path()) == script(program) and os.access(path(), os.X_OK)


def write(program: Sequence[str]) -> None:
    """Writes the script and the copy of `follow.py`, unless they are current. Raises SaveError."""
    if not is_current(program):
        save.write_program(_follower_path(), _content(follow.__file__))
        save.write_program(path(), script(program))


def why_unusable() -> str | None:
    """Says why the script cannot be written or run at its path, or returns None."""
    if os.path.lexists(path()) and not _content(path()).partition(b"\n")[2].startswith(
        _MARK.encode()
    ):
        return "another file is in its place"
    folder = next(folder for folder in Path(path()).parents if os.path.exists(folder))
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        return "its folder cannot be written"
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        return "its file system runs no programs"
    return None


def lost_variable(given: Iterable[str], inherited: Iterable[str]) -> str | None:
    """Returns the name of a variable that the shell would drop or change, or None.

    `given` are the names that the entry sets, and `inherited` those that the host passes on. The
    shell's own variables, such as PWD, count only if the entry sets them.
    """
    lost = [name for name in given if _is_dropped(name) or _SHELLS_OWN.fullmatch(name)]
    lost += [name for name in inherited if _is_dropped(name) and not name.startswith("BASH_FUNC_")]
    return lost[0] if lost else None


def _is_dropped(name: str) -> bool:
    """True if a variable of this name would not survive a pass through /bin/sh."""
    # macOS removes the dynamic loader's variables when it starts a system program such as /bin/sh.
    loader_prefixes = ("DYLD_", "LD_") if sys.platform == "darwin" else ("DYLD_",)
    return name.startswith(loader_prefixes) or not _SHELL_NAME.fullmatch(name)


def _follower_path() -> str:
    return os.path.join(os.path.dirname(path()), "follow.py")


def _content(file: str) -> bytes:
    try:
        return Path(file).read_bytes() if os.path.isfile(file) else b""
    except OSError:
        return b""
