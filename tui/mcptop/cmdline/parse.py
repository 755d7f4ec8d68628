"""Reads a command line for the server that it starts, looking through runners and shells.

`sh -c 'npx -y notes-mcp@1.2'` starts `notes-mcp`. The reader peels off one shell or runner (see
`launchers.py`) at a time, until it reaches a package, an image, a module or a file. If that has a
generic name such as `index.js`, the server is named after the nearest folder with a meaningful
name.

Pins and policies are stored under a server's name, so the name leaves out whatever changes from one
launch to the next: versions, tokens, caches and worktrees.
"""

import os
import re
import sys
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.cmdline import launchers
from mcptop.cmdline.launchers import RUNNERS, SHELLS, WINDOWS_SHELLS, Operand, Runner, words
from mcptop.cmdline.shell import ASSIGNMENT, last_command
from mcptop.cmdline.stand_ins import stand_in
from mcptop.home import slashed
from mcptop.redaction import is_secret_name, plain_text, without_certain_secrets

if sys.platform == "win32":
    from mcptop.cmdline import windows

MAX_NAME = 64
MAX_NESTING = 8
GENERIC_FILES = words(
    "index main __main__ server cli app run start stdio mod bin entry entrypoint launch launcher "
    "serve wrapper bundle mcp mcp-server mcp_server"
)
GENERIC_FOLDERS = words(
    "dist build src lib bin out cjs esm js scripts target release debug cmd server app current "
    "latest venv usr local opt tmp home mcp mcp-server mcp_server node_modules"
)
NOT_SERVERS = words(
    "client clients test tests inspector host build install setup deploy xdmcp rmcp"
)

_SCRIPT = re.compile(r"\.(?:[cm]?[jt]s|pyz?|sh|bash|rb|php|pl|jar|dll|exe|go)$")
_VERSION = re.compile(r"(?:^|[-_@])v?\d+(?:\.\d+)+.*$|^[0-9a-f]{12,}$|^v?\d+$")
"""Matches a version at a name's end, such as `-v1.2.3`, or a name that is only a hash or number."""
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[tw]?", re.IGNORECASE)
_VERSIONED = re.compile(r"(php|ruby|perl|node|nodejs)-?\d[\d.]*")
# The name of a worktree or of a home folder says nothing about a server.
_INCIDENTAL_FOLDERS = re.compile(r"(?:/\.[\w-]+)?[/.-]\.?worktrees/[^/]+|^/(?:home|Users)/[^/]+")
_INSTALLED = re.compile(r".*/node_modules/((?:@[^/]+/)?[^/.][^/]*)/")
_SERVER_NAME = re.compile(r"[^\w.+-]+")


class CommandLine(Struct, frozen=True):
    """Describes the program that a command line finally starts.

    `args` may hold secrets, so the repr shows only `name`, which holds none.
    """

    name: str
    program: str
    """This is the bare name of the file or package, even if that is generic."""
    path: str
    args: tuple[str, ...]
    says_mcp: bool = False
    """True if the server's own name, its runner or its subcommand mentions MCP."""
    is_package: bool = False
    is_wrapper: bool = False
    """True if the process is a shell or a runner, and the server is its child."""
    is_script: bool = False
    """True if `path` is a source file outside any package, so another path is another server."""
    has_borrowed_name: bool = False
    """True if `name` comes from an app, a task or a remote command (see `stand_ins.py`).

    An unrelated program may then have the same name.
    """

    def __repr__(self) -> str:
        return f"CommandLine({self.name!r}, ...)"


def read_launch(argv: Sequence[str], cwd: str | None = None, *, links: bool = False) -> CommandLine:
    """Returns what `argv` starts. `cwd` names only a generic line such as `node index.js`.

    With `links`, a link in node_modules/.bin is followed on disk to its package.
    """
    return _read(split_title(argv), cwd, links, literal=False)


def read_literally(argv: Sequence[str], cwd: str | None = None) -> CommandLine:
    """Reads `argv` as mcptop 0.1.0 did, which named a server after `ssh` or `php84` itself.

    Users may still have pins and policies stored under such names.
    """
    return _read(split_title(argv), cwd, False, literal=True)


def _read(line: list[str], cwd: str | None, links: bool, *, literal: bool) -> CommandLine:
    reader = _Reader(cwd, links, literal)
    launch = reader.read(line)
    # The name comes from the words in `head`. If they hold a secret, it is read again with the
    # secret masked.
    is_named_late = launch.is_wrapper or reader.has_stand_in
    head = line if is_named_late else line[: max(len(line) - len(launch.args), 1)]
    masked = without_certain_secrets(head)
    name = launch.name if masked == head else _Reader(cwd, links, literal).read(masked).name
    name = _SERVER_NAME.sub("-", plain_text(name)).strip("-.")[:MAX_NAME]
    subcommand = launch.args[0] if launch.args else ""
    says_mcp = launch.says_mcp or subcommand in ("mcp", "mcp-server", "start-mcp-server")
    return replace(launch, name=name or "server", says_mcp=says_mcp)


def split_title(argv: Sequence[str]) -> list[str]:
    """Returns the words of an argv that a process may have overwritten with a one-string title.

    npm, for example, replaces its arguments by `npm exec PKG`.
    """
    if sys.platform == "win32":
        # A title there is the window's, and leaves the command line as it was.
        return list(argv)
    if argv and " " in argv[0] and "/" not in argv[0].partition(" ")[0]:
        return [*argv[0].split(), *argv[1:]]
    # Electron's title starts with its path, which may hold spaces.
    if len(argv) == 1 and " --" in argv[0]:
        path, _, rest = argv[0].partition(" --")
        return [path, *f"--{rest}".split()]
    return list(argv)


def program_name(path: str) -> str:
    """Returns a path's last part without a script's suffix. Every Python is called `python`."""
    if sys.platform == "win32":
        path = windows.plain_name(path)
    name = _SCRIPT.sub("", path.rstrip("/").rpartition("/")[2]).lstrip("-")
    return "python" if _PYTHON.fullmatch(name) else name


def mentions_mcp(name: str) -> bool:
    """True if a word of the name ends in "mcp", and no word marks a client, a test or the like."""
    parts = re.findall(r"[a-z0-9]+", name.lower())
    return NOT_SERVERS.isdisjoint(parts) and any(
        part.endswith(("mcp", "mcpserver")) or part == "modelcontextprotocol" for part in parts
    )


class _Reader:
    """Reads one command line, and remembers the folder that a `cd` or a flag has changed to."""

    def __init__(self, cwd: str | None, links: bool, literal: bool) -> None:
        self.has_stand_in = False
        self._cwd = cwd
        self._links = links
        self._literal = literal
        self._folder = ""

    def read(self, argv: list[str], depth: int = 0) -> CommandLine:
        """Returns what `argv` starts, named after a stand-in command where that says more."""
        launch = self.command(argv, 0)
        if self._literal or depth >= MAX_NESTING:
            return launch
        other = stand_in(launch.name, launch.program, launch.path, launch.args, launch.is_package)
        if other is None:
            return launch
        self.has_stand_in = True
        reader = self if other.place is None else _Reader(f"/{other.place}", False, False)
        name = reader.read(other.argv, depth + 1).name
        if name in _RUNNERS_OF or name in SHELLS:
            name = other.place or ""
        if name in ("", launch.name):
            return launch
        program = launch.program.removesuffix(".phar")
        return replace(launch, name=name, program=program, is_package=False, has_borrowed_name=True)

    def command(self, argv: list[str], depth: int) -> CommandLine:
        """Returns what `argv` starts, looking through at most MAX_NESTING shells and runners."""
        if not argv:
            return CommandLine("", "", "", ())
        if sys.platform == "win32":
            argv = [windows.plain_path(argv[0]), *argv[1:]]
        program = program_name(argv[0])
        if program in GENERIC_FILES and "/node_modules/tsx/" in argv[0]:
            program = "tsx"
        elif not self._literal and (versioned := _VERSIONED.fullmatch(program)):
            program = versioned[1]
        if depth >= MAX_NESTING:
            inner = None
        elif program in SHELLS:
            inner = self._shell(argv, depth)
        else:
            inner = self._run(program, argv, depth)
        return inner or self._file(argv[0], tuple(argv[1:]))

    def _shell(self, argv: list[str], depth: int) -> CommandLine | None:
        """Returns what a shell's script or `-c` code starts, or None if the shell has neither."""
        if sys.platform == "win32" and program_name(argv[0]) in WINDOWS_SHELLS:
            inner, folder = windows.shell_command(argv)
            self._folder = folder or self._folder
            return replace(self.command(inner, depth + 1), is_wrapper=True) if inner else None
        has_code = False
        for index, word in enumerate(argv[1:], 1):
            if word.startswith(("-", "+")):
                has_code |= not word.startswith("--") and "c" in word
            elif not re.fullmatch(r"[-+][a-z]*o", argv[index - 1]):
                # This is the first operand, since it is not the value of `-o`.
                inner = argv[index:]
                if has_code:
                    inner, folder = last_command(word, argv[index + 2 :])
                    self._folder = folder or self._folder
                return replace(self.command(inner, depth + 1), is_wrapper=True) if inner else None
        return None

    def _run(self, program: str, argv: list[str], depth: int) -> CommandLine | None:
        """Returns what a runner starts, or None if `program` is no runner or has no operand."""
        found = self._find_runner(program, argv[1:])
        if found is None:
            return None
        runner, rest = found
        flags, rest = self._skip_flags(rest, runner)
        if runner.takes is Operand.TASK:
            # Flags after the task's name can still set the folder.
            self._skip_flags(rest[1:], runner)
            folder = _meaningful_folder(os.path.join(self._cwd or "", self._folder, "_"))
            return CommandLine(
                folder or program, program, argv[0], tuple(argv[1:]), is_wrapper=True
            )
        if program in ("mise", "aws-vault") and "--" in rest:
            rest = rest[rest.index("--") + 1 :]
        has_code = program != "java" and flags & launchers.CODE_FLAGS
        if not rest or (runner.takes is Operand.SCRIPT and has_code):
            return None
        if "-m" in flags and runner.takes is not Operand.IMAGE:
            launch = _module(rest[0], tuple(rest[1:]))
        elif runner.takes is Operand.IMAGE:
            launch = _image(rest[0], tuple(rest[1:]))
        elif runner.takes is Operand.PACKAGE and not _is_local(rest[0]):
            launch = self._package(rest, depth)
        else:
            launch = self.command(rest, depth + 1)
        # A container's processes are not children of the docker client.
        is_parent = runner.starts_child and runner.takes is not Operand.IMAGE
        says_mcp = launch.says_mcp or program in ("mcp", "fastmcp")
        return replace(launch, is_wrapper=launch.is_wrapper or is_parent, says_mcp=says_mcp)

    def _find_runner(self, program: str, rest: list[str]) -> tuple[Runner, list[str]] | None:
        """Returns the runner that the program and its subcommands select, and the words left."""
        for key, runner in _RUNNERS_OF.get(program, ()):
            remaining = rest
            for subcommand in key[1:]:
                remaining = self._skip_flags(remaining, runner)[1]
                if remaining[:1] != [subcommand]:
                    break
                remaining = remaining[1:]
            else:
                return runner, remaining
        return None

    def _skip_flags(self, rest: list[str], runner: Runner) -> tuple[set[str], list[str]]:
        """Returns the leading flags, and the words from the first operand on."""
        flags, index = set(), 0
        while index < len(rest):
            word = rest[index]
            is_setting = runner.takes is Operand.COMMAND and (
                ASSIGNMENT.match(word) or re.fullmatch(r"[\d.]+[smhd]?", word)
            )
            if not word.startswith("-") and not is_setting:
                break
            flag, sign, value = word.partition("=")
            # An unknown flag's value would be taken for the operand and become the name, so a
            # flag with a secret's name is assumed to have a value.
            takes_value = flag in runner.value_flags or (flag[0] == "-" and is_secret_name(flag))
            if takes_value and not sign and index + 1 < len(rest):
                index += 1
                value = rest[index]
            if flag in launchers.FOLDER_FLAGS and value and not value.endswith(".json"):
                self._folder = value
            flags.add(flag)
            index += 1
        return flags, rest[index:]

    def _package(self, rest: list[str], depth: int) -> CommandLine:
        """Reads a package spec such as `@scope/name@1.2`, `name==1.2` or a git URL."""
        spec = rest[0].removeprefix("npm:").removeprefix("jsr:").partition("#")[0].partition("?")[0]
        scope = spec[1:].partition("/")[0] if spec.startswith("@") else ""
        bare = re.split(r"[@=<>~!\[ ]", spec.rpartition("/")[2])[0]
        if "://" in spec or spec.startswith("git"):
            path = spec.partition("://")[2].partition("/")[2] or spec
            repository = path.partition("@")[0].rstrip("/").rpartition("/")[2]
            bare = repository.removesuffix(".git") or bare
        bare = _VERSION.sub("", bare) or bare
        if not scope and (bare in _RUNNERS_OF or bare in SHELLS):
            return self.command([bare, *rest[1:]], depth + 1)
        return _scoped(scope, bare, rest[0], tuple(rest[1:]))

    def _file(self, path: str, args: tuple[str, ...]) -> CommandLine:
        """Reads a file's path. A generic file is named after its npm package or its folder."""
        if path.startswith(("npm:", "jsr:")):
            return self._package([path, *args], MAX_NESTING)
        program = program_name(path)
        given = os.path.join(self._folder, path)
        whole = slashed(os.path.normpath(os.path.join(self._cwd or "", given)))
        is_link = self._links and "/node_modules/.bin/" in whole
        installed = _INSTALLED.match(slashed(os.path.realpath(whole)) if is_link else f"/{whole}")
        if installed and (is_link or program in GENERIC_FILES):
            scope, _, bare = installed[1].removeprefix("@").rpartition("/")
            launch = _scoped(scope, bare, path, args)
            says_mcp = launch.says_mcp or mentions_mcp(program)
            return replace(launch, program=program, says_mcp=says_mcp)
        name = _VERSION.sub("", program) or _meaningful_folder(given) or program
        says_mcp = mentions_mcp(name)
        if name in GENERIC_FILES:
            folder = _meaningful_folder(given)
            # The cwd may supply the name below, but is no evidence that the program speaks MCP.
            says_mcp = says_mcp or mentions_mcp(folder)
            name = folder or _meaningful_folder(whole) or name
        is_script = bool(_SCRIPT.search(path)) and "/node_modules/" not in whole
        return CommandLine(
            name, program, whole if is_script else path, args, says_mcp, is_script=is_script
        )


def _is_local(operand: str) -> bool:
    return operand.startswith(("/", ".", "~")) or os.path.isabs(operand)


def _scoped(scope: str, bare: str, path: str, args: tuple[str, ...]) -> CommandLine:
    """Describes a package. A generic name gets its scope as a prefix: `@acme/mcp` is `acme-mcp`."""
    name = f"{scope}-{bare}" if scope and bare in GENERIC_FILES else bare
    return CommandLine(name, bare, path, args, mentions_mcp(f"{scope}-{bare}"), is_package=True)


def _module(module: str, args: tuple[str, ...]) -> CommandLine:
    """Describes a Python module, leaving generic last parts such as `.server` out of the name."""
    parts = module.split(".")
    while len(parts) > 1 and parts[-1] in GENERIC_FILES:
        parts.pop()
    return CommandLine(".".join(parts), module, module, args, mentions_mcp(module))


def _image(image: str, args: tuple[str, ...]) -> CommandLine:
    owner, _, bare = image.partition("@")[0].rpartition("/")
    return _scoped(owner.rpartition("/")[2], bare.partition(":")[0], image, args)


def _meaningful_folder(path: str) -> str:
    """Returns the name of the nearest folder above `path` that is not generic, or ""."""
    above = os.path.dirname(os.path.splitdrive(os.path.normpath(path))[1])
    folders = _INCIDENTAL_FOLDERS.sub("", slashed(above)).split("/")
    for folder in reversed(folders):
        name = _VERSION.sub("", folder)
        if name and name.lower() not in GENERIC_FOLDERS and not name.startswith((".", "~")):
            return name
    return ""


def _index_runners() -> dict[str, list[tuple[tuple[str, ...], Runner]]]:
    """Groups the runners by their program."""
    index: dict[str, list[tuple[tuple[str, ...], Runner]]] = {}
    # Longer keys come first, so that `bun run` is tried before `bun`.
    for key in sorted(RUNNERS, key=len, reverse=True):
        index.setdefault(key[0], []).append((key, RUNNERS[key]))
    return index


_RUNNERS_OF = _index_runners()
