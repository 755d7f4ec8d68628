"""Works out how other programs can launch this mcptop later, and formats paths for the user."""

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from mcptop import home
from mcptop.cli.errors import CommandError
from mcptop.redaction import visible


def program() -> tuple[str, ...]:
    """Returns an absolute command that runs this mcptop.

    A link on the PATH, such as ~/.local/bin/mcptop, is preferred because it outlasts upgrades.
    """
    script = sys.argv[0]
    if os.path.basename(script) != "mcptop":
        script = os.path.join(sysconfig.get_path("scripts"), "mcptop")
    if not os.access(script, os.X_OK):
        return (sys.executable, "-m", "mcptop")
    on_path = shutil.which("mcptop")
    return (os.path.abspath(on_path if on_path and os.path.samefile(on_path, script) else script),)


def require_permanent_install(user_file: str) -> None:
    """Raises CommandError if this installation is likely to be gone before `user_file` is."""
    prefix = Path(sys.prefix).resolve()
    caches = ("~/.cache", "~/Library/Caches", "~/.local/pipx/.cache")
    # Only parent folders count, because uv puts a CACHEDIR.TAG in every environment.
    is_cached = any((folder / "CACHEDIR.TAG").exists() for folder in prefix.parents) or any(
        prefix.is_relative_to(os.path.realpath(os.path.expanduser(cache))) for cache in caches
    )
    if is_cached or not outlasts(sys.prefix, user_file):
        raise CommandError(
            f"this mcptop runs from a throw-away environment ({prefix}), and your servers would "
            "stop starting once that is cleaned up. Install it with `uv tool install` or "
            "`pipx install`, then run this again."
        )


def outlasts(path: str, user_file: str) -> bool:
    """True if `path` can be expected to exist for as long as `user_file` does.

    It cannot if it is in a temporary folder and `user_file` is not.
    """
    return not _is_temporary(Path(path).resolve()) or _is_temporary(Path(user_file).resolve())


def has_default_home() -> bool:
    return home.state_folder() == os.path.abspath(os.path.expanduser("~/.local/state/mcptop"))


def shorten(path: str) -> str:
    """Returns a path to print, with `~` for the user's home and no raw control character."""
    path, folder = home.slashed(path), home.slashed(os.path.expanduser("~")).rstrip("/")
    is_at_home = folder and path.startswith(f"{folder}/")
    return visible(f"~{path.removeprefix(folder)}" if is_at_home else path)


def shell_line(*words: str) -> str:
    """Quotes the words of a command that the user is to copy, with no raw control character."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if sys.platform == "win32":
        # cmd and PowerShell agree only on double quotes.
        is_plain = shlex.quote(home.slashed(word)) == home.slashed(word)
        return word if is_plain else '"{}"'.format(visible(word).replace('"', '\\"'))
    if visible(word) == word:
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    return f"$'{visible(escaped)}'"


def _is_temporary(path: Path) -> bool:
    folders = (tempfile.gettempdir(), "/tmp", "/var/tmp")
    return any(path.is_relative_to(os.path.realpath(folder)) for folder in folders)
