"""Copies text with pbcopy, because Terminal.app ignores the OSC 52 escape sequence for copying."""

import os
import signal
import subprocess
from functools import partial

PBCOPY_TIMEOUT = 2


def copy_with_pbcopy(text: str) -> bool:
    """True if pbcopy took the text. Over SSH nothing is tried: the user is at another machine."""
    if os.environ.get("SSH_CONNECTION"):
        return False
    try:
        subprocess.run(
            ["pbcopy"],
            input=text.encode(errors="replace"),
            # pbcopy reads its input in the locale's encoding.
            env=os.environ | {"LANG": "en_US.UTF-8", "LC_ALL": "en_US.UTF-8"},
            capture_output=True,
            # The timer survives the exec, so a pbcopy that hangs ends with no signal from the app.
            preexec_fn=partial(signal.alarm, PBCOPY_TIMEOUT),
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
