"""Runs mcptop and other programs under a scratch Windows profile."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PYTHON = sys._base_executable
"""A virtual environment's python.exe is only a launcher, with a pid of its own."""
PIPES = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
LIFETIME = 240
"""Every program that a test starts ends by itself after this many seconds."""


def until(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


def living(processes):
    pids = set(psutil.pids())
    return {each.pid for each in processes if each.pid in pids and each.is_running()}


class Machine:
    def __init__(self, home):
        self.home = home
        self.roaming, self.local = home / "AppData" / "Roaming", home / "AppData" / "Local"
        self.roaming.mkdir(parents=True)
        self.local.mkdir()
        moving = ("MCPTOP_", "XDG_", "CODEX_", "CLAUDE_", "PYTHONUTF8", "PYTHONIOENCODING")
        self.env = {n: value for n, value in os.environ.items() if not n.startswith(moving)}
        self.env |= {
            "USERPROFILE": str(home),
            "APPDATA": str(self.roaming),
            "LOCALAPPDATA": str(self.local),
            "PROGRAMDATA": str(home / "ProgramData"),
        }
        self._started = []

    def write(self, path, text, encoding="utf-8"):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding=encoding, newline="\r\n")
        return path

    def run(self, *arguments, **env):
        """Runs mcptop with its output redirected, which makes Python write in the code page."""
        return subprocess.run(
            [sys.executable, "-m", "mcptop", *map(str, arguments)],
            env=self.env | env,
            cwd=self.home,
            input="",
            capture_output=True,
            encoding="cp1252",
            timeout=120,
        )

    def doctor(self):
        done = self.run("doctor", "--json")
        assert (done.returncode in (0, 1), done.stderr) == (True, "")
        return json.loads(done.stdout)

    def spawn(self, *argv, **options):
        options = {"env": self.env, "cwd": self.home, "stderr": subprocess.DEVNULL} | options
        child = subprocess.Popen([*map(str, argv)], **(PIPES | options))
        self._started.append(psutil.Process(child.pid))
        return child

    def descendants(self, pid):
        """Returns the processes below `pid`, and has them ended with the test."""
        found = psutil.Process(pid).children(recursive=True)
        self._started += found
        return found

    def close(self):
        for process in list(self._started):
            with suppress(psutil.NoSuchProcess):
                if living([process]):
                    self.descendants(process.pid)
        for process in self._started:
            with suppress(psutil.Error):
                process.kill()
        until(lambda: not living(self._started), "the test's processes to end")
