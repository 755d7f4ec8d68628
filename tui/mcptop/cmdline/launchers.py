"""Lists the runners: programs such as `npx`, `docker run` and `python` that run another program.

This module holds only data. `parse.py` uses it to find that other program among the arguments.
"""

import sys
from enum import Enum, auto

from msgspec import Struct


class Operand(Enum):
    """Says what kind of thing a runner's first operand is."""

    PACKAGE = auto()
    IMAGE = auto()
    COMMAND = auto()
    SCRIPT = auto()
    TASK = auto()
    """A task is a name in a project's manifest, as in `npm run dev`, and does not say what runs."""


class Runner(Struct, frozen=True):
    """Describes the command line of a program that runs another program."""

    takes: Operand
    value_flags: frozenset[str] = frozenset()
    """Each of these flags takes the next argument as its value."""
    starts_child: bool = True
    """True if the runner starts the server as a child. An interpreter is the server itself."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = words("sh bash dash zsh ksh ash fish")
WINDOWS_SHELLS = words("cmd powershell pwsh" if sys.platform == "win32" else "")
SHELLS |= WINDOWS_SHELLS

_NPM = Runner(
    Operand.PACKAGE,
    words(
        "-p --package -c --call --registry --cache --prefix --userconfig --loglevel -w --workspace "
        "--node-options -C --dir --filter --cwd"
    ),
)
_TASK = Runner(Operand.TASK, _NPM.value_flags)
_UV_FLAGS = words(
    "--from --with -w --with-editable --with-requirements -p --python --directory --project "
    "--index --index-url -i --default-index --extra-index-url -f --find-links --env-file --extra "
    "--group --package --cache-dir --config-file -c --constraints --overrides --refresh-package "
    "--reinstall-package -P --upgrade-package --prerelease --resolution --index-strategy --color "
    "--exclude-newer --link-mode --python-preference --keyring-provider --spec --pip-args"
)
_UVX = Runner(Operand.PACKAGE, _UV_FLAGS)
_DOCKER = Runner(
    Operand.IMAGE,
    words(
        "-e --env --env-file -v --volume --mount --name --network --net -p --publish -w --workdir "
        "-u --user --entrypoint --platform --pull -l --label -m --memory --cpus --add-host --dns "
        "--cap-add --cap-drop --security-opt --device --gpus -h --hostname --cidfile --tmpfs -a "
        "--attach --shm-size --ulimit --userns --pid --ipc --log-driver --log-opt --restart "
        "--runtime --group-add --volumes-from --stop-timeout --stop-signal --pids-limit --expose "
        "--context -H --host --memory-swap --sysctl --link"
    ),
)
_NODE = Runner(
    Operand.SCRIPT,
    words(
        "-r --require --import --loader --experimental-loader --env-file -C --conditions --title "
        "--tsconfig -P --project --cwd --config --preload --import-map"
    ),
    starts_child=False,
)
_PROJECT = Runner(Operand.COMMAND, words("-C --directory -P --project -n --name -p --prefix"))
_PREFIX = Runner(
    Operand.COMMAND,
    words("-u --unset -C --chdir -n -s --signal -k --kill-after -e -f --env-file -a"),
)
_SDK = Runner(Operand.SCRIPT, _UV_FLAGS | words("-t --transport"), starts_child=False)
_INTERPRETER = Runner(Operand.SCRIPT, words("-W -X -I -r -d"), starts_child=False)

# Each key is a program, followed by the subcommands that make the program a runner.
RUNNERS: dict[tuple[str, ...], Runner] = {
    **dict.fromkeys([("npx",), ("npx-cli",), ("bunx",), ("pnpx",), ("bun", "x")], _NPM),
    **dict.fromkeys([("npm", "exec"), ("npm", "x"), ("pnpm", "dlx"), ("pnpm", "exec")], _NPM),
    **dict.fromkeys([("npm-cli", "exec"), ("yarn", "dlx")], _NPM),
    **dict.fromkeys([("uvx",), ("uv", "tool", "uvx"), ("uv", "tool", "run")], _UVX),
    ("pipx", "run"): _UVX,
    ("uv", "run"): Runner(Operand.COMMAND, _UV_FLAGS),
    **dict.fromkeys([(tool, "run") for tool in ("docker", "podman", "nerdctl")], _DOCKER),
    **dict.fromkeys([(tool, "container", "run") for tool in ("docker", "podman")], _DOCKER),
    **dict.fromkeys([(tool, "run") for tool in words("poetry pdm pipenv pixi conda")], _PROJECT),
    **dict.fromkeys([(tool, "run") for tool in words("op doppler infisical dotenvx")], _PREFIX),
    **dict.fromkeys([(tool, "exec") for tool in words("mise bundle aws-vault")], _PREFIX),
    **dict.fromkeys([(tool,) for tool in words("env exec nice nohup timeout stdbuf")], _PREFIX),
    **dict.fromkeys([(tool,) for tool in words("setsid caffeinate disclaimer dotenv")], _PREFIX),
    **dict.fromkeys([(tool,) for tool in words("node nodejs bun tsx ts-node")], _NODE),
    **dict.fromkeys([("bun", "run"), ("deno", "run")], _NODE),
    **dict.fromkeys([("fastmcp", "run"), ("mcp", "run")], _SDK),
    **dict.fromkeys([(tool,) for tool in words("ruby php perl dotnet")], _INTERPRETER),
    ("python",): Runner(Operand.SCRIPT, words("-W -X"), starts_child=False),
    ("java",): Runner(Operand.SCRIPT, words("-cp -classpath --add-opens -p"), starts_child=False),
    ("go", "run"): Runner(Operand.PACKAGE),
    **dict.fromkeys([(tool, "run") for tool in words("npm pnpm yarn cargo")], _TASK),
    **dict.fromkeys([(tool, "start") for tool in words("npm pnpm yarn")], _TASK),
}

# These flags name the folder in which the operand lies.
FOLDER_FLAGS = words("--directory --project --cwd --prefix -C --dir")
# After one of these flags, an interpreter's operand is code and not a file.
CODE_FLAGS = words("-c -e --eval -p --print")
