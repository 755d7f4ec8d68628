"""Finds out whether a change to a file would be committed, and so reach other machines."""

import os
import subprocess
from pathlib import Path

from mcptop.process.command import run_briefly


def is_tracked(path: str) -> bool:
    """True if git tracks the file. False if git cannot be asked."""
    target = Path(path).resolve()
    # On a Mac without developer tools, merely running git opens a dialog.
    if not any(os.path.exists(folder / ".git") for folder in target.parents):
        return False
    # A repository's own settings could name a program to run.
    options = ("-c", "core.fsmonitor=false", "--literal-pathspecs")
    try:
        listed = run_briefly(
            ["git", *options, "ls-files", "--", target.name],
            cwd=target.parent,
            env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(listed.stdout)
