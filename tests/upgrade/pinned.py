"""Reads and writes the samples in `samples/RELEASE/`, which that release made.

Whatever belongs to one machine or one run, such as a folder or a process's identity, stands in a
sample as a `<name>`. The recorder blanks such values, and a test fills in its own.
"""

import hashlib
import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.support.fixtures import CHECKOUT

FOLDER = Path(__file__).with_name("samples")
PAGE = 4096
CLIENT_FILES = ("project/.mcp.json", "home/.codex/config.toml")
"""The files that each release adopted, relative to the sandbox."""


class Samples:
    def __init__(self, sandbox, release):
        self.folder = FOLDER / release
        self._sandbox = sandbox
        self.values = {
            "scratch": str(sandbox.path),
            "python": sys.executable,
            "real python": os.path.realpath(sys.executable),
            "checkout": str(CHECKOUT),
        }
        for name in CLIENT_FILES:
            digest = hashlib.sha256(bytes(sandbox.path / name)).hexdigest()
            self.values[f"digest of {name}"] = digest[:12]

    def blank(self, text):
        # The longest goes first, since one value may contain another.
        for name, value in sorted(self.values.items(), key=lambda item: -len(item[1])):
            text = text.replace(value, f"<{name}>")
        return text

    def fill(self, text):
        for name, value in self.values.items():
            text = text.replace(f"<{name}>", value)
        return text

    def write(self, name, text):
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_text(self.blank(text))

    def write_json(self, name, value):
        self.write(name, json.dumps(value, indent=1) + "\n")

    def write_files(self, name, paths):
        """Saves files of the sandbox as one JSON object, where no host mistakes one for its own."""
        # The zeros that pad a checkpoint to a whole page are left out.
        files = {
            str(path.relative_to(self._sandbox.path)): path.read_text().rstrip("\0")
            for path in paths
        }
        self.write_json(name, dict(sorted(files.items())))

    def write_database(self, name):
        with closing(sqlite3.connect(self._sandbox.state / f"{name}.db")) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            lines = [f"PRAGMA user_version = {version};", *database.iterdump(), ""]
        self.write(f"{name}.sql", "\n".join(lines))

    def read(self, name):
        return self.fill((self.folder / name).read_text())

    def read_json(self, name):
        return json.loads(self.read(name))

    def put_files(self, name):
        """Puts what `write_files` saved into the sandbox, and returns each file's text by path."""
        self._sandbox.state.mkdir(0o700, exist_ok=True)
        files = {self._sandbox.path / path: text for path, text in self.read_json(name).items()}
        for path, text in files.items():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.write_text(text.ljust(PAGE, "\0") if path.parent.name == "connections" else text)
            path.chmod(0o700 if text.startswith("#!") else 0o600)
        return files

    def put_database(self, name):
        self._sandbox.state.mkdir(0o700, exist_ok=True)
        path = self._sandbox.state / f"{name}.db"
        with closing(sqlite3.connect(path)) as database:
            database.executescript(self.read(f"{name}.sql"))
        return path

    def rows(self, table):
        """Returns a table of the sample's state.db, with each row decoded."""
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(self.read("state.sql"))
            rows = database.execute(f"SELECT key, value FROM {table}")
            return {key: json.loads(value) for key, value in rows}
