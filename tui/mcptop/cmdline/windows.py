"""Reads the command lines of Windows: their quoting, their programs' suffixes, and `cmd /c`.

A Windows process is given one string, which most programs split by the C runtime's rules. cmd has
rules of its own for all that follows `/c`, so that part stays one word, as the code of `sh -c` is.
"""

import re
from collections.abc import Sequence

POWERSHELLS = ("powershell", "pwsh")

_WORD = re.compile(r'(?>(?:\\\\|\\"|"(?>(?:\\\\|\\"|[^"])*)"?|[^\s"])+)')
_QUOTE = re.compile(r'(\\*)"')
_PROGRAM = re.compile(r'\s*(?:"([^"]*)"?|(\S+))')
_CMD_SWITCHES = re.compile(r"((?:\s*/[^\s/]+)*?\s*/[ck])(?![\w:])\s*", re.IGNORECASE)
"""Matches cmd's switches up to `/c` or `/k`. They need no spaces between them."""
_CMD_TOKEN = re.compile(
    r'\^(?P<escaped>.)|(?P<end>[&|]+)|\d?[<>]+(?:&\d|\s*(?:"[^"]*"|[^\s&|]+))|"[^"]*"?|.'
)
"""Matches an escaped character, a command's end, a redirection, a quotation or any character."""
_SUFFIX = re.compile(r"\.(?:exe|com|cmd|bat|ps1)$", re.IGNORECASE)
_PLUMBING = ("cd", "chdir", "pushd", "popd", "set", "chcp", "exit", "pause", "title")
MAX_CODE = 8191
"""cmd takes no longer line."""


def split(line: str) -> list[str]:
    """Splits a line as the C runtime does, where a backslash is special only before a quote."""

    def unquote(match: re.Match[str]) -> str:
        pairs, odd = divmod(len(match[1]), 2)
        return "\\" * pairs + '"' * odd

    return [_QUOTE.sub(unquote, word) for word in _WORD.findall(line)]


def read_process_line(line: str) -> list[str]:
    """Returns the argv of a process that was started with this line."""
    if (first := _PROGRAM.match(line)) is None:
        return []
    program, rest = first[1] or first[2] or "", line[first.end() :]
    if plain_name(program) == "cmd" and (switches := _CMD_SWITCHES.match(rest)):
        return [program, *switches[1].replace("/", " /").split(), rest[switches.end() :]]
    return [program, *split(rest)]


def plain_name(path: str) -> str:
    """Returns a path's last part, and for a program in lower case and without its suffix."""
    name = re.split(r"[\\/]", path)[-1]
    bare = _SUFFIX.sub("", name)
    return name if "." in name and bare == name else bare.lower()


def plain_path(path: str) -> str:
    """Returns a path with slashes between its folders, and with its plain name."""
    folder, slash, name = path.replace("\\", "/").rpartition("/")
    return f"{folder}{slash}{plain_name(name)}"


def has_code(argv: Sequence[str]) -> bool:
    """True if cmd or PowerShell was given a command to run, and so reads none from a user."""
    return any(word.lower() in ("/c", "/k", "-c", "-command") for word in argv[1:])


def shell_command(argv: Sequence[str]) -> tuple[list[str], str]:
    """Returns the words of the last command that cmd or PowerShell runs, and its last `cd`."""
    switches = ("/c", "/k") if plain_name(argv[0]) == "cmd" else ("-c", "-command", "-f", "-file")
    start = next((n + 1 for n, word in enumerate(argv) if word.lower() in switches), len(argv))
    words = argv[start:]
    if len(words) == 1:
        code = words[0].strip()
        if plain_name(argv[0]) in POWERSHELLS:
            code = code.replace("'", '"').replace(";", "&")
        elif code.startswith('""') or "/s" in map(str.lower, argv[:start]) or _is_quoted(code):
            code = re.sub(r'^"(.*)"', r"\1", code)
    else:
        code = " ".join(f'"{word}"' if " " in word else word for word in words)
    commands = [each[each[0].lower() == "call" :] for each in map(split, _commands(code)) if each]
    commands = [each for each in commands if each]
    folders = [each[-1] for each in commands if each[1:] and each[0].lower() in _PLUMBING[:3]]
    last = next((each for each in reversed(commands) if each[0].lower() not in _PLUMBING), [])
    return last, folders[-1] if folders else ""


def _is_quoted(code: str) -> bool:
    """True if the code is a whole command in quotes, and not the quoted path of a program."""
    first = code[1:].partition('"')[0]
    return code.startswith('"') and not _SUFFIX.search(first)


def _commands(code: str) -> list[str]:
    """Cuts cmd's code into commands, without its escapes and redirections."""
    commands = [""]
    for token in _CMD_TOKEN.finditer(code[:MAX_CODE]):
        if token["end"]:
            commands.append("")
        elif token["escaped"] or not token[0].lstrip("0123456789").startswith(("<", ">")):
            commands[-1] += token["escaped"] or token[0]
    return commands
