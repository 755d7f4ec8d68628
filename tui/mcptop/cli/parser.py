"""Defines every command, with its arguments and its help.

A command's code is named here as text and imported only when the command runs, so that each command
loads no more than it needs.
"""

import argparse
import os
import sys
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from mcptop import __version__, home
from mcptop.cli import arguments
from mcptop.cli.arguments import add_server, add_switch, add_tail
from mcptop.cli.errors import BAD_USAGE
from mcptop.control.verbs import VERBS
from mcptop.units import did_you_mean

INTRODUCTION = """\
top for MCP servers, with a supervisor underneath that cannot leak.

  mcptop           open the app; it needs no config
  mcptop demo      watch real servers misbehave, and what mcptop does about it
  mcptop doctor    find the servers that your editors and agents have leaked
  mcptop adopt     put your clients' servers under supervision"""

WINDOWS_INTRODUCTION = """\
top for MCP servers. On Windows itself, only these three commands work:

  mcptop doctor    find the servers that your editors and agents have leaked
  mcptop reap      list the orphaned ones, and with --yes end them
  mcptop check     read a config and list its servers

The app, `check --probe` and every other command need WSL, Linux or macOS."""

EPILOGUE = """\
`mcptop COMMAND --help` says more about each command.
A generation is one run of a server, with every process that it starts.
Exit codes: 0 done, 1 failed or found something, 2 bad usage or config,
3 no supervisor answers. State is kept in MCPTOP_HOME (~/.local/state/mcptop)."""

LOOK = "look"
GROUPS = {
    "act": ("kill", "restart", "sleep", *VERBS, "reap", "reload", "shutdown"),
    "set up": ("adopt", "restore", "set", "check", "serve", "service", "completion", "selftest"),
    "for clients": ("run", "connect"),
}
"""The commands under each heading of `--help`. All others are listed first, under `LOOK`."""
GUESSES = {"start": "serve", "stop": "shutdown", "list": "status", "ls": "status", "ps": "status"}
"""Maps the names that other tools use to mcptop's commands, for the hint after a wrong name."""
FILE_FORMS = {
    "check": "--config FILE",
    "serve": "--config FILE",
    "adopt": "FILE",
    "restore": "FILE",
}
"""Shows how each command takes a file, for the hint after an unexpected argument."""
ON_WINDOWS = ("doctor", "reap", "check")
"""Only these commands run on native Windows. The others need Unix sockets and signals."""


class Parser(ArgumentParser):
    """Parses arguments, and points to `--help` in an error instead of printing the whole usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {message}\nTry `{self.prog} --help`.\n")


class GroupedHelp(argparse.RawDescriptionHelpFormatter):
    """Lists the commands under the headings of `GROUPS`, which argparse cannot do by itself."""

    def _format_action(self, action: argparse.Action) -> str:
        if not isinstance(action, argparse._SubParsersAction):
            return super()._format_action(action)
        lines: dict[str, list[str]] = {title: [] for title in (LOOK, *GROUPS)}
        for command in action._get_subactions():
            title = next((title for title in GROUPS if command.dest in GROUPS[title]), LOOK)
            lines[title].append(f"    {command.dest:<12}{command.help}\n")
        return "".join(f"  {title}\n{''.join(group)}" for title, group in lines.items())


class Commands:
    """Adds subcommands to a parser."""

    def __init__(self, parser: ArgumentParser) -> None:
        self._commands = parser.add_subparsers(
            title="commands", dest="command", metavar="COMMAND", prog="mcptop"
        )
        self.parsers = self._commands.choices

    def add(
        self, name: str, handler: str, summary: str, details: str = "", shared: str = "socket"
    ) -> ArgumentParser:
        """Adds a command and returns its parser.

        `handler` is the dotted path, within `mcptop.cli`, of the function that runs the command.
        `shared` lists the options of `arguments.SHARED` that the command takes, separated by
        spaces.
        """
        description = f"{summary[0].upper()}{summary[1:]}. {details}"
        if sys.platform == "win32" and name not in ON_WINDOWS:
            description += " It needs WSL, Linux or macOS."
        parser = self._commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        parser.set_defaults(handler=handler, shared=shared.split())
        for option in shared.split():
            arguments.SHARED[option](parser)
        return parser


def build() -> tuple[ArgumentParser, list[str]]:
    """Returns the parser and the names of its commands."""
    parser = Parser(
        prog="mcptop",
        usage="mcptop [--config FILE] [--socket PATH] [--under PID]\n       mcptop COMMAND ...",
        description=WINDOWS_INTRODUCTION if sys.platform == "win32" else INTRODUCTION,
        epilog=EPILOGUE,
        formatter_class=GroupedHelp,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"mcptop {__version__}")
    for add_option in arguments.SHARED.values():
        add_option(parser)
    parser.set_defaults(handler="running.app.embed", shared=list(arguments.SHARED))
    commands = Commands(parser)
    _add_viewing_commands(commands)
    _add_history_commands(commands)
    _add_server_commands(commands)
    _add_supervisor_commands(commands)
    _add_machine_commands(commands)
    _add_setup_commands(commands)
    return parser, list(commands.parsers)


def parse(words: list[str]) -> Namespace:
    """Parses the command line, and exits with code 2 on bad usage.

    The result always has the attributes `config`, `socket` and `under`. `--home` is applied here,
    by setting MCPTOP_HOME in this process, because the default socket depends on it.
    """
    parser, names = build()
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if words and not words[0].startswith("-") and words[0] not in names:
        # `stop SERVER` means one server, so `shutdown`, which stops them all, would be bad advice.
        stops_one = words[0] == "stop" and len(words) > 1
        guess = "pin" if stops_one else GUESSES.get(words[0], words[0])
        hint = did_you_mean(guess, names, "`mcptop {}`")
        parser.error(f"there is no command {words[0]!r}. {hint}".rstrip())
    if words and words[0] in names and {"-h", "--help"}.isdisjoint(words):
        _require_platform(parser, words[0])
    args, extra = parser.parse_known_args(words, Namespace(config=None, socket=None, under=None))
    _require_platform(parser, "check --probe" if getattr(args, "probe", False) else args.command)
    if args.command:
        parser.prog = f"mcptop {args.command}"
    extra += [f"--{o}" for o in arguments.SHARED if getattr(args, o) and o not in args.shared]
    if extra:
        # Only the first unexpected word is named, because the next one may be a secret.
        form = FILE_FORMS.get(args.command)
        hint = f". A file is named as in `{parser.prog} {form}`." if form else ""
        parser.error(f"unexpected argument {extra[0].partition('=')[0]!r}{hint}")
    if "under" in args.shared and args.under is None and os.environ.get("MCPTOP_UNDER"):
        try:
            args.under = arguments.pid(os.environ["MCPTOP_UNDER"])
        except argparse.ArgumentTypeError as error:
            print(f"mcptop: MCPTOP_UNDER: {error}. Correct it or unset it.", file=sys.stderr)
            sys.exit(BAD_USAGE)
    if getattr(args, "home", None):
        os.environ["MCPTOP_HOME"] = args.home
    args.socket = os.path.abspath(os.path.expanduser(args.socket or home.socket_path()))
    return args


def _require_platform(parser: ArgumentParser, command: str | None) -> None:
    """Exits with code 2 if the command, or with None the app, cannot run on this system."""
    if sys.platform != "win32":
        return
    if command not in ON_WINDOWS:
        what = f"`mcptop {command}`" if command else "the app"
        works = "On Windows itself, `doctor`, `reap` and `check` work."
        parser.exit(BAD_USAGE, f"mcptop: {what} needs WSL, Linux or macOS. {works}\n")
    if sys.maxsize < 2**32 and command != "check":
        parser.exit(BAD_USAGE, "mcptop: a 32-bit Python cannot read processes. Use a 64-bit one.\n")


def _add_viewing_commands(commands: Commands) -> None:
    demo = commands.add(
        "demo",
        "running.demo.demo",
        "watch real servers misbehave under a supervisor",
        "It needs no network or config, sees only its own processes and leaves nothing behind.",
        shared="",
    )
    demo.add_argument("scenario", nargs="?", metavar="SCENARIO", help="the only scenario to run")
    add_switch(demo, "--list", help="name the scenarios")
    add_switch(demo, "--headless", help="print the events, and exit 0 once each outcome is seen")

    attach = commands.add(
        "attach",
        "running.app.attach",
        "open the app on a running supervisor",
        "Quitting leaves the supervisor running.",
        shared="socket under",
    )
    add_switch(attach, "--read-only", help="have the supervisor refuse every change")

    status = commands.add(
        "status",
        "running.status.status",
        "print each server's state, and what is wrong",
        shared="socket under",
    )
    add_switch(status, "-v", "--verbose", help="add why each is awake, its clients and its calls")
    add_switch(status, "--json", help="print everything, processes included, as JSON")

    events = commands.add(
        "events", "running.journal.events", "print every start and end, with its reason"
    )
    add_server(events, "print only this server's events", "?")
    add_switch(events, "--json", help="print one JSON object a line")
    add_tail(events)

    logs = commands.add(
        "logs", "running.journal.logs", "print a server's stderr", "Secrets are masked."
    )
    add_server(logs)
    add_tail(logs)


def _add_history_commands(commands: Commands) -> None:
    for name, summary in (
        ("history", "print memory, fds, CPU and calls over time"),
        ("crashes", "print each crash, with the server as it was then"),
        ("tools", "print each tool's calls, size and leaks"),
        ("report", "write up what happened, in Markdown that is safe to paste"),
    ):
        shared = "socket under" if name == "report" else "socket"
        details = "It needs no supervisor."
        parser = commands.add(name, f"history.{name}.{name}", summary, details, shared)
        add_server(parser, "cover only this server", "?")
        if name != "tools":
            help = "how far to look back, such as 30m or 7d (default: 12h)"
            parser.add_argument(
                "--since", type=arguments.period, default=12 * 3600.0, metavar="PERIOD", help=help
            )
        if name != "report":
            add_switch(parser, "--json", help="print the figures as JSON")
    help = "also quote what servers wrote, which may be private"
    add_switch(commands.parsers["report"], "--with-logs", help=help)
    commands.parsers["history"].add_argument(
        "--generation", type=arguments.generation, metavar="N", help="only run number N of SERVER"
    )


def _add_server_commands(commands: Commands) -> None:
    kill = commands.add(
        "kill",
        "running.actions.kill",
        "end a server's generation, with every process in it",
        "A generation is one run of the server. A server that is still wanted gets a new one; "
        "`pin` keeps it off.",
    )
    add_server(kill)
    kill.add_argument(
        "generation",
        nargs="?",
        type=arguments.generation,
        metavar="GENERATION",
        help="the generation's number (default: all live generations)",
    )
    add_switch(
        kill,
        "--force",
        help="send KILL at once, with no EOF or TERM first, and also end what its tools have "
        "left running and its daemons that are in use",
    )
    summary, details = "replace a server's processes with new ones", "Calls in flight finish first."
    add_server(commands.add("restart", "running.actions.restart", summary, details))
    sleep = commands.add(
        "sleep",
        "running.actions.sleep",
        "free the memory of every idle server now",
        "Browsers and other helpers end too. Connections stay, and a client whose state is lost is "
        "told at its next call.",
    )
    add_server(sleep, "put only this server to sleep", "?")
    for name, verb in VERBS.items():
        add_server(commands.add(name, "running.actions.verb", verb.summary, verb.details))
    setter = commands.add(
        "set",
        "setup.set.set_key",
        "write one policy key of a server into the config",
        "Comments are kept, and a running supervisor applies it. For example: "
        "mcptop set browser lazy false",
        shared="config socket",
    )
    add_server(setter)
    setter.add_argument("key", metavar="KEY", help="such as lazy, pool or max_memory")
    setter.add_argument(
        "value", metavar="VALUE", help="such as false, project, 1GB or off; unset removes the key"
    )


def _add_supervisor_commands(commands: Commands) -> None:
    serve = commands.add(
        "serve",
        "running.serve.serve",
        "run the supervisor in the foreground",
        "It logs to stderr. SIGHUP reloads the config; SIGTERM and Ctrl-C stop it.",
        shared="config socket under",
    )
    _add_http(serve)
    commands.add(
        "reload",
        "running.actions.reload",
        "read the config again",
        "Only servers whose command, args, env or cwd changed are replaced.",
    )
    commands.add("shutdown", "running.actions.shutdown", "stop the supervisor and every server")

    run = commands.add(
        "run",
        "running.shim.run",
        "run a stdio server under supervision, for a client",
        "Put `mcptop run --` before the server's command in the client's config. The server keeps "
        "its cwd, env and sandbox, is restarted when it crashes and sleeps when it is abandoned.",
    )
    run.usage = "mcptop run [--name NAME] [--home DIR] [--socket PATH] -- CMD [ARGS ...]"
    run.add_argument(
        "--name", type=arguments.server_name, help="the server's name (default: its package's)"
    )
    run.add_argument(
        "argv", nargs=argparse.REMAINDER, metavar="CMD", help="the server's own command line"
    )
    connect = commands.add(
        "connect",
        "running.shim.connect",
        "connect a client to a server in mcptop's config",
        "Make this the server's command in the client's config. Clients then share one process.",
        shared="config socket",
    )
    add_server(connect, "the server's name in mcptop's config")
    for shim in (run, connect):
        help = "use DIR as MCPTOP_HOME, since some clients do not pass that variable on"
        shim.add_argument("--home", type=arguments.path, metavar="DIR", help=help)


def _add_machine_commands(commands: Commands) -> None:
    doctor = commands.add(
        "doctor",
        "machine.doctor.doctor",
        "show what other programs' MCP servers cost, and their leaks",
        "It needs no supervisor, changes nothing, and exits 1 if it has findings.",
        shared="under",
    )
    add_switch(doctor, "--json", help="print hosts and findings as JSON")
    add_switch(doctor, "-v", "--verbose", help="also list all servers, with the evidence")

    reap = commands.add(
        "reap",
        "machine.doctor.reap",
        "end the orphaned servers that doctor finds",
        "Without --yes it only lists them. A process that a tool has left running is ended only "
        "if you give its PID.",
        shared="under",
    )
    reap.add_argument(
        "pids",
        nargs="*",
        type=arguments.pid,
        metavar="PID",
        help="end only these processes: orphans, or what tools have left running",
    )
    how = ", at once" if sys.platform == "win32" else ": TERM, then KILL"
    add_switch(reap, "-y", "--yes", help=f"really end the servers{how}")
    add_switch(reap, "--superseded", help="also end older copies, which a client may still use")


def _add_setup_commands(commands: Commands) -> None:
    check = commands.add(
        "check", "setup.check.check", "read a config and list its servers", "", "config"
    )
    add_switch(check, "--json", help="print the servers as JSON")
    add_switch(check, "--probe", help="also start each server once and list its tools")

    for name, summary, others in (
        ("adopt", "put a client's servers behind `mcptop run`", "name a project's file yourself"),
        ("restore", "undo `adopt`", "also every other file that `adopt` changed"),
    ):
        edit = commands.add(
            name, f"setup.adopt.{name}", summary, "Without --yes it shows the diff.", ""
        )
        help = f"a client's config (default: every config in your home; {others})"
        arguments.completes_files(
            edit.add_argument("files", nargs="*", type=arguments.path, metavar="FILE", help=help)
        )
        add_switch(edit, "-y", "--yes", help="write the changes")

    service = commands.add(
        "service",
        "running.service.service",
        "print a unit that keeps `serve` running",
        shared="config",
    )
    service.add_argument("manager", choices=("systemd", "launchd"), help="Linux or macOS")
    _add_http(service)

    commands.add(
        "selftest",
        "selftest.command.selftest",
        "test what mcptop assumes of this system",
        "It works in a scratch folder on processes of its own, takes under two minutes, and exits "
        "1 if a check fails. Its output is safe to paste.",
        shared="",
    )

    completion = commands.add(
        "completion",
        "setup.completion.completion",
        "print a shell completion script",
        'For bash, put eval "$(mcptop completion bash)" in ~/.bashrc. '
        "For zsh, save it as _mcptop in a folder of your fpath.",
        shared="",
    )
    help = "the shell that will read the script; `servers` prints the names that the script offers"
    completion.add_argument("shell", choices=("bash", "zsh", "servers"), help=help)


def _add_http(parser: ArgumentParser) -> None:
    help = "also serve /mcp/SERVER and /metrics on this port of 127.0.0.1"
    parser.add_argument("--http", type=arguments.port, metavar="PORT", help=help)
    add_switch(parser, "--no-auth", help="accept HTTP requests without the token, from any user")
