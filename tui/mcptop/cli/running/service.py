"""Implements `mcptop service`, which prints a systemd unit or launchd agent for `mcptop serve`."""

import os
import plistlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from mcptop import home
from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.cli.setup import installation
from mcptop.config.loader import load
from mcptop.redaction import visible

LABEL = "mcptop.supervisor"
RESTART_PAUSE = 10
STOP_TIMEOUT = 60

UNIT = """\
# Save as ~/.config/systemd/user/mcptop.service, then run:
#   systemctl --user daemon-reload && systemctl --user enable --now mcptop

[Unit]
Description=mcptop, the supervisor of MCP servers
StartLimitIntervalSec=300
StartLimitBurst=5

[Service]
ExecStart={command}
ExecReload=/bin/sh -c "kill -HUP $$MAINPID"
{environment}
# For the variables that the config refers to. The file is optional.
EnvironmentFile=-%h/.config/mcptop/env
Restart=on-failure
RestartSec={pause}
# Exit code 2 is a bad config, which a restart does not mend.
RestartPreventExitStatus=2
# TERM goes to the supervisor alone, which ends each server in its own time.
KillMode=mixed
TimeoutStopSec={stop_timeout}
# One server that runs out of memory must not take the others with it.
OOMPolicy=continue
LimitNOFILE=65536

[Install]
WantedBy=default.target
"""


def service(args: Namespace) -> int:
    installation.require_permanent_install(os.path.expanduser("~"))
    argv = [*installation.program(), "serve"]
    if args.config:
        load(args.config)
        argv += ["--config", os.path.abspath(os.path.expanduser(args.config))]
    if args.http:
        argv += ["--http", str(args.http)]
    if args.no_auth:
        argv.append("--no-auth")
    # A service manager's own PATH finds neither npx nor uvx.
    folders = filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(":"))
    env = {"PATH": ":".join(dict.fromkeys(folders))}
    if not installation.has_default_home():
        env["MCPTOP_HOME"] = home.state_folder()
    if args.manager == "systemd":
        sys.stdout.write(systemd_unit(argv, env))
    else:
        sys.stdout.write(launchd_agent(argv, env))
        if sys.stdout.isatty():
            path = f"~/Library/LaunchAgents/{LABEL}.plist"
            print(f"Save as {path}, then run: launchctl bootstrap gui/$UID {path}", file=sys.stderr)
    return 0


def exit_for_bad_config() -> int:
    """Returns the exit code of `serve` for a bad config.

    Under launchd the code is 0, because launchd restarts its agent after any other, and a restart
    does not mend a config.
    """
    if os.environ.get("XPC_SERVICE_NAME") != LABEL:
        return BAD_USAGE
    print(f"mcptop: mend that, then run: launchctl kickstart gui/$UID/{LABEL}", file=sys.stderr)
    return 0


def systemd_unit(argv: Sequence[str], env: dict[str, str]) -> str:
    # systemd expands variables in a command's arguments, but not in its program.
    words = [argv[0], *(word.replace("$", "$$") for word in argv[1:])]
    return UNIT.format(
        command=" ".join(map(_quote, words)),
        environment="\n".join(f"Environment={_quote(f'{name}={env[name]}')}" for name in env),
        pause=RESTART_PAUSE,
        stop_timeout=STOP_TIMEOUT,
    )


def launchd_agent(argv: Sequence[str], env: dict[str, str]) -> str:
    for text in (*argv, *env.values(), os.path.expanduser("~")):
        if visible(text) != text:
            raise CommandError(
                f'"{visible(text)}" holds a control character or a byte that is not UTF-8, '
                "which a launchd agent cannot hold. Rename it.",
                BAD_USAGE,
            )
    # These keys are from launchd.plist(5) of 2013, the last version whose source is public.
    agent = {
        "Label": LABEL,
        "ProgramArguments": list(argv),
        "EnvironmentVariables": env,
        # systemd starts a user's service in the home folder, while launchd would choose /.
        "WorkingDirectory": os.path.expanduser("~"),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": RESTART_PAUSE,
        "ExitTimeOut": STOP_TIMEOUT,
        # Other types have their CPU and I/O throttled, and tool calls wait on this process.
        "ProcessType": "Interactive",
        # This is OPEN_MAX, and older systems refuse a higher limit.
        "SoftResourceLimits": {"NumberOfFiles": 10240},
        "StandardErrorPath": os.path.expanduser("~/Library/Logs/mcptop.log"),
    }
    return plistlib.dumps(agent, sort_keys=False).decode()


def _quote(word: str) -> str:
    """Escapes one word for a systemd unit file."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    # systemd reads `\x1b` as that byte.
    escaped = visible(escaped).replace("%", "%%")
    return f'"{escaped}"' if set(escaped) & set(" \"'\\;") else escaped
