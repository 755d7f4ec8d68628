"""Describes what a server's answers may depend on, as far as that shows without starting it.

A key's `digest` stands for what is fixed for a connection: the name, argv, cwd and variables. Files
can change under a connection, so each gets a *stamp* of its inode, size and time, which is read
anew for each lookup. Each part has a *label*, such as `env.TOKEN` or `argument 2`, by which a miss
is explained without showing a value.
"""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise

from mcptop.cmdline.launchers import SHELLS
from mcptop.cmdline.parse import program_name
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.process.spawning.session_variables import is_per_session

PROGRAM = "the program"
SOURCES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".rb", ".php", ".sh", ".go")
INSTALLED = ("node_modules", "site-packages", "dist-packages")
MAX_ARGUMENTS = 64
MAX_NEIGHBOURS = 400
"""At most this many entries of a script's folder and its subfolders are looked at."""
MAX_DEPTH = 3
TAG_LENGTH = 3
"""A tag has enough hex digits to tell that a value changed, and too few to guess the value."""

Stamps = dict[str, str]
"""The stamp of each file, by label."""


class LaunchKey:
    def __init__(
        self, name: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], root: str = ""
    ) -> None:
        """Paths are looked up under `root`, for a server in a mount namespace of its own."""
        self.name = name
        self.argv = tuple(argv)
        self.cwd = cwd
        self.session_values = [value for name, value in env.items() if is_per_session(name)]
        """The values of variables that differ between terminals, which the digest leaves out."""
        lasting = {f"env.{ascii(n)[1:-1]}": v for n, v in env.items() if not is_per_session(n)}
        parts = {"argv": argv, "cwd": cwd, **lasting}
        self.literal_digest = digest([name, parts])
        """The digest with PATH as it is written, under which 0.2.0 filed its entries."""
        if "PATH" in env:
            # A version manager such as fnm gives each shell a link of its own to one folder.
            parts["env.PATH"] = ":".join(map(_resolved, env["PATH"].split(":")))
        self.digest = digest([name, parts])
        self.tags = {label: digest(value)[:TAG_LENGTH] for label, value in parts.items()}
        """A very short digest of each part, by label."""
        self._search_path = env.get("PATH", os.defpath)
        self._python_path = env.get("PYTHONPATH", "")
        self._paths_in_env = [value for value in lasting.values() if value.startswith("/")]
        self._root = root

    def __repr__(self) -> str:
        return f"LaunchKey({self.name!r}, ...)"

    @property
    def program(self) -> str:
        """The program's path. It is looked up each time, as another may appear earlier in PATH."""
        command = self.argv[0]
        found = command if "/" in command else shutil.which(command, path=self._search_path)
        return os.path.join(self.cwd, found or command)

    @cached_property
    def words(self) -> list[str]:
        """The arguments, with a shell's command string split into words."""
        words = list(self.argv[1:])
        if program_name(self.argv[0]) in SHELLS:
            with suppress(ValueError):
                words = [part.rstrip(";") for word in words for part in shlex.split(word)]
        return words[:MAX_ARGUMENTS]

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The paths that each argument would have if it named a file, by label."""
        folders, found = [self.cwd], {}
        for number, (before, word) in enumerate(pairwise(["", *self.words]), 1):
            value = _value_in(word)
            if before == "-m":
                roots = [*folders, *filter(None, self._python_path.split(":"))]
                names = (f"{value.replace('.', '/')}{end}" for end in (".py", "/__main__.py"))
                paths = [os.path.join(self.cwd, root, name) for name in names for root in roots]
            else:
                paths = [os.path.join(folder, value) for folder in folders]
            if before in ("cd", "--directory", "-C", "--cwd"):
                folders.append(paths[0])
            elif value and "\0" not in value:
                found[f"argument {number}"] = list(dict.fromkeys(paths))
        return found

    def scripts(self) -> Iterator[str]:
        """Yields the files that are run, with their links resolved."""
        yield os.path.realpath(self.program)
        for path in chain.from_iterable(self.files.values()):
            if self._is_script(path):
                yield os.path.realpath(path)

    def launch_paths(self) -> list[str]:
        """Returns every path that a start may need, whether or not it exists."""
        arguments = chain.from_iterable(self.files.values())
        paths = dict.fromkeys((self.program, self.cwd, *arguments, *self._paths_in_env))
        return [path if path.startswith("/dev/") else self._root + path for path in paths]

    def relative_path(self) -> str | None:
        """Returns the label of the first word that is a path relative to the cwd, or None."""
        if "/" in self.argv[0] and not os.path.isabs(self.argv[0]):
            return PROGRAM
        for number, word in enumerate(self.words, 1):
            value, label = _value_in(word), f"argument {number}"
            exists = any(os.path.lexists(self._root + path) for path in self.files.get(label, ()))
            if not os.path.isabs(value) and (exists or value.partition("/")[0] in (".", "..")):
                return label
        return None

    def data_labels(self) -> list[str]:
        """Returns the labels of the arguments that could name a file which the server writes."""
        return [
            label
            for label, paths in self.files.items()
            if not any(map(self._is_script, paths))
            and any(self._is_file(path) or self._may_become_a_file(path) for path in paths)
        ]

    def stamp_of(self, label: str) -> str:
        return "".join(map(self._stamp, self.files[label]))

    def stamps(self) -> Stamps:
        stamps = {label: stamp for label in self.files if (stamp := self.stamp_of(label))}
        stamps[PROGRAM] = self._stamp(self.program)
        loose = [
            path for path in self.scripts() if path.endswith(SOURCES) and not is_installed(path)
        ]
        if folders := sorted({os.path.dirname(path) for path in loose}):
            # A script may import the sources beside it.
            stamps["the sources in its folder"] = digest(
                [self._neighbours(each) for each in folders]
            )
        return stamps

    def _stamp(self, path: str) -> str:
        """Returns a file's stamp, which is empty for anything but a regular file."""
        try:
            status = os.stat(self._root + path)
        except OSError:
            return ""
        is_regular = stat.S_ISREG(status.st_mode)
        return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns};" if is_regular else ""

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(self._root + path)

    def _is_script(self, path: str) -> bool:
        return self._is_file(path) and (path.endswith(SOURCES) or os.access(path, os.X_OK))

    def _may_become_a_file(self, path: str) -> bool:
        return not os.path.lexists(path) and os.path.isdir(os.path.dirname(path))

    def _neighbours(self, top: str) -> list[tuple[str, str]]:
        """Returns the path and the stamp of each source under `top`, searching breadth first."""
        found: list[tuple[str, str]] = []
        folders, room = [(top, 1)], MAX_NEIGHBOURS
        for folder, depth in folders:
            with suppress(OSError), os.scandir(self._root + folder) as entries:
                for entry in entries:
                    room -= 1
                    if room < 0:
                        return sorted(found)
                    path = os.path.join(folder, entry.name)
                    if entry.name.endswith(SOURCES):
                        found.append((path, self._stamp(path)))
                    elif depth < MAX_DEPTH and _may_hold_sources(entry):
                        folders.append((path, depth + 1))
        return sorted(found)


def _resolved(folder: str) -> str:
    return os.path.realpath(folder) if folder.startswith("/") and "\0" not in folder else folder


def _value_in(word: str) -> str:
    """Returns the value of an option such as `--config=x`, or the word if it is no option."""
    return word.partition("=")[2] if word.startswith("-") else word


def is_installed(path: str) -> bool:
    """True if the path is inside an installed package."""
    return not set(INSTALLED).isdisjoint(path.split("/"))


def _may_hold_sources(entry: os.DirEntry[str]) -> bool:
    is_left_out = entry.name.startswith((".", "__")) or entry.name in (*INSTALLED, "venv")
    return not is_left_out and entry.is_dir(follow_symlinks=False)
