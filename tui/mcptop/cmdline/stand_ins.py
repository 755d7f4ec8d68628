"""Finds a stand-in: a command to name a server after, when its real command says too little.

`ssh HOST notes-mcp` is named as `notes-mcp` would be. Only the name is taken over: the process is
still ssh, and nothing here is evidence that it is a server. Each program in `_FINDERS` has a
function that takes its path and arguments, and returns the stand-in or None.
"""

import os
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from mcptop.cmdline.launchers import RUNNERS, words
from mcptop.redaction import is_secret_name

_BUNDLED = re.compile(
    r"\.app/Contents(?:/(?:MacOS|Resources|Helpers|SharedSupport)(?:/app)?)?(?=/)"
)
"""Matches the fixed folders in a macOS app's bundle, which say nothing of the program."""
_COLLECTIONS = words("servers mcp-servers mcp_servers packages libexec")
_BASE_IMAGES = words("node python uv bun deno php ruby alpine debian ubuntu")
_TASK_VERBS = words("mcp mcp-server mcp_server server serve start run stdio runmcp")
_CONTAINER_FLAGS = RUNNERS["docker", "run"].value_flags | words(
    "-f --file --project-name --project-directory --profile --index --detach-keys"
)
_KUBECTL_FLAGS = words("-n --namespace -c --container --context --kubeconfig --cluster --user")
_SSH_FLAGS = frozenset(f"-{letter}" for letter in "BbcDEeFIiJLlmOoPpQRSWw")


class StandIn(Struct, frozen=True):
    """Holds the command line from which to take a server's name."""

    argv: list[str]
    place: str | None = None
    """The command runs in this container or machine, which supplies the name as a last resort."""


def stand_in(
    name: str, program: str, path: str, args: Sequence[str], is_package: bool
) -> StandIn | None:
    """Returns the stand-in for a parsed command, or None if the command's own name will do."""
    if is_package:
        is_base = program in _BASE_IMAGES and args and not args[0].startswith("-")
        return StandIn(list(args), program) if is_base else None
    if program in _FINDERS and (found := _FINDERS[program](path, list(args))):
        return found
    if name == program and not name.endswith(".phar"):
        return None
    # The name came from a folder or a .phar file, so try the path without its meaningless parts.
    plain = _BUNDLED.sub("", path).removesuffix(".phar")
    folders = plain.split("/")
    plain = "/".join([*(each for each in folders[:-1] if each not in _COLLECTIONS), folders[-1]])
    return StandIn([plain]) if plain != path else None


def _operands(args: list[str], value_flags: frozenset[str]) -> list[str]:
    """Returns the arguments from the first word that is neither a flag nor a flag's value."""
    index = 0
    while index < len(args) and args[index].startswith("-"):
        word = args[index]
        # In `-Tp 22`, the last letter takes the value.
        flag = word if word.startswith("--") or not word[1:].isalpha() else f"-{word[-1]}"
        takes_value = flag in value_flags or (flag.startswith("--") and is_secret_name(flag))
        index += 2 if takes_value and "=" not in word else 1
    return args[index:]


def _value(args: list[str], *flags: str) -> str | None:
    """Returns the value of the first of `flags` that occurs before `--`, or None."""
    own = args[: args.index("--")] if "--" in args else args
    for word, following in zip(own, [*own[1:], None], strict=False):
        flag, sign, value = word.partition("=")
        if flag in flags:
            return value if sign else following
    return None


def _ssh(_path: str, args: list[str]) -> StandIn | None:
    operands = _operands(args, _SSH_FLAGS)
    command = _operands(operands[1:], _SSH_FLAGS)
    if not command:
        return None
    return StandIn(["sh", "-c", " ".join(command)], operands[0].rpartition("@")[2])


def _docker(path: str, args: list[str]) -> StandIn | None:
    verb, *rest = _operands(args, _CONTAINER_FLAGS) or [""]
    if verb == "container":
        return _docker(path, rest)
    if verb == "compose":
        return _compose(path, rest)
    if verb == "mcp" and rest[:1] == ["gateway"]:
        return StandIn(["docker-mcp-gateway"])
    return _in_container(rest) if verb in ("exec", "start", "attach") else None


def _compose(_path: str, args: list[str]) -> StandIn | None:
    verb, *rest = _operands(args, _CONTAINER_FLAGS) or [""]
    if verb == "run":
        # The words after the service are often only arguments to its image's entry point.
        return _in_container(_operands(rest, _CONTAINER_FLAGS)[:1])
    return _in_container(rest) if verb == "exec" else None


def _in_container(args: list[str]) -> StandIn | None:
    """Reads `[FLAGS] CONTAINER [COMMAND]`. Without a command, the container is the stand-in."""
    operands = _operands(args, _CONTAINER_FLAGS - {"-a", "--attach"})
    return StandIn(operands[1:] or operands, operands[0]) if operands else None


def _kubectl(_path: str, args: list[str]) -> StandIn | None:
    verb, *rest = _operands(args, _KUBECTL_FLAGS) or [""]
    if verb != "exec" or "--" not in rest:
        return None
    pod = _operands(rest[: rest.index("--")], _KUBECTL_FLAGS)
    return StandIn(rest[rest.index("--") + 1 :], os.path.basename(pod[0])) if pod else None


def _sudo(_path: str, args: list[str]) -> StandIn | None:
    command = _operands(args, words("-u --user -g --group -D --chdir -C -p"))
    return StandIn(["env", *command]) if command else None


def _dotnet(_path: str, args: list[str]) -> StandIn | None:
    """Returns the project of `dotnet run`, which the parser has read as a script named `run`."""
    if project := _value(args, "--project", "--file"):
        return StandIn([re.sub(r"\.(?:[cf]sproj|vbproj|cs)$", "", project)])
    return None


def _dnx(_path: str, args: list[str]) -> StandIn | None:
    package = _operands(args, words("--source --add-source --version --configfile"))
    return StandIn(["npx", package[0]]) if package else None


def _cargo(_path: str, args: list[str]) -> StandIn | None:
    if args[:1] != ["run"]:
        return None
    target = _value(args, "--bin") or _value(args, "-p", "--package", "--example")
    if manifest := _value(args, "--manifest-path"):
        target = target or os.path.join(os.path.dirname(manifest), "main")
    return StandIn([target]) if target else None


def _nix(_path: str, args: list[str]) -> StandIn | None:
    flake = _operands(args[1:], frozenset()) if args[:1] == ["run"] else []
    return StandIn([re.split(r"[#:]", flake[0].partition("?")[0])[-1] or "main"]) if flake else None


def _task(path: str, args: list[str]) -> StandIn | None:
    """Reads a framework's task, as in `artisan boost:mcp`, `artisan mcp:start x` or `manage.py
    mcp`.
    """
    task, *rest = _operands(args, frozenset()) or [""]
    parts = task.split(":")
    if "mcp" not in task.lower():
        return None
    handle = [word for word in rest[:1] if re.fullmatch(r"[A-Za-z][\w-]*", word)]
    meaningful = [part for part in (*parts, *handle) if part not in _TASK_VERBS]
    return StandIn([meaningful[0] if meaningful else os.path.join(os.path.dirname(path), "main")])


_FINDERS: dict[str, Callable[[str, list[str]], StandIn | None]] = {
    **dict.fromkeys(("docker", "podman", "nerdctl"), _docker),
    **dict.fromkeys(("docker-compose", "podman-compose"), _compose),
    **dict.fromkeys(("artisan", "console", "manage", "rails", "rake"), _task),
    **dict.fromkeys(("sudo", "doas"), _sudo),
    "cargo": _cargo,
    "dnx": _dnx,
    "kubectl": _kubectl,
    "nix": _nix,
    "run": _dotnet,
    "ssh": _ssh,
}
