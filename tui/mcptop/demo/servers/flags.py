"""Parses the flags of the demo's misbehaving server. Without flags, the server behaves well."""

import argparse

from mcptop.demo.servers import basics, helper, tools


def parse(arguments: list[str]) -> argparse.Namespace:
    tool_lines = [f"  {name:8}{tool.__doc__}" for name, tool in tools.TOOLS.items()]
    trait_lines = [f"  {name:13}{effect}" for name, effect in helper.TRAITS.items()]
    parser = argparse.ArgumentParser(
        description="An MCP server on stdio that misbehaves on request.",
        epilog="\n".join(["tools:", *tool_lines, "", "helper traits:", *trait_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def switch(name: str, help: str) -> None:
        parser.add_argument(name, action="store_true", help=help)

    def file(name: str, help: str) -> None:
        parser.add_argument(name, metavar="FILE", help=help)

    def seconds(name: str, help: str, default: float | None = None) -> None:
        parser.add_argument(name, type=float, default=default, metavar="SECONDS", help=help)

    def number(name: str, help: str, default: int | None = None) -> None:
        parser.add_argument(name, type=int, default=default, metavar="N", help=help)

    def choice(name: str, choices: str, help: str, default: str | None = None) -> None:
        parser.add_argument(name, choices=choices.split(), default=default, help=help)

    def repeated(name: str, metavar: str, help: str) -> None:
        parser.add_argument(name, action="append", default=[], metavar=metavar, help=help)

    parser.add_argument("--name", default="fixture", help="the server's name in serverInfo")
    parser.add_argument("--token", help="unused: a place for a secret on the command line")
    choice("--era", "legacy modern both", "MCP with initialize, stateless MCP, or either", "both")
    parser.add_argument("--revision", help="the protocol version that answers every initialize")
    repeated("--alias", "NAME=TOOL", "also offer TOOL under NAME")
    switch("--only-aliases", "offer no tool under its own name")
    file("--log", "append a JSON line for each start, helper, received message and eof")
    number("--lifetime", "end the server and its helpers after N seconds", basics.LIFETIME)

    # Starting.
    repeated("--say", "TEXT", "print TEXT on stderr at the start")
    repeated("--banner", "TEXT", "print TEXT on stdout at the start")
    file("--lock", "hold an exclusive lock on FILE, or crash and log `locked-out`")
    file("--wait-for", "read nothing until FILE exists")
    seconds("--start-delay", "read nothing for this long")
    switch("--never-answer", "read, and never answer")
    repeated("--helper", "TRAITS", "start a helper process with TRAITS, separated by commas")
    repeated("--child", "COMMAND", "start this command line, without stdio")

    # Crashing.
    switch("--exit-at-start", "crash before the handshake")
    parser.add_argument(
        "--exit-after-handshake",
        type=float,
        nargs="?",
        const=0.0,
        metavar="SECONDS",
        help="crash after the handshake, at once or this much later",
    )
    seconds("--exit-after", "crash this long after the start")
    file("--crash-while", "crash whenever FILE exists, at the start too")
    file("--crash-once", "when FILE appears, remove it and crash")
    switch("--die-on-discover", "crash on server/discover")
    number("--exit-code", "the exit code of a crash", 1)
    parser.add_argument(
        "--reason", default="RuntimeError: Client not created!", help="a crash's last stderr line"
    )
    parser.add_argument(
        "--traceback",
        type=int,
        nargs="?",
        const=200,
        default=0,
        metavar="LINES",
        help="print a traceback (200 lines) in a crash; with no other crash flag, crash at once",
    )

    # Hanging.
    switch("--ignore-pings", "never answer a ping")
    file("--hang-while", "stop reading while FILE exists")
    number("--hang-after-pings", "stop reading for good after answering N pings")
    switch("--close-stdout", "close stdout after the handshake, and live on")
    switch("--stop-self", "SIGSTOP after the handshake")
    switch("--spin", "burn a core")

    # Refusing to end.
    choice("--on-eof", "exit ignore spin", "what to do when stdin closes", "exit")
    switch("--ignore-term", "ignore SIGTERM")

    # Noise.
    choice(
        "--stderr", "flood endless-line hostile", "write 64 MB of lines, a 64 MB line or escapes"
    )
    switch("--crlf", "end each message with CRLF")
    switch("--dribble", "write each message in three pieces")

    # Leaking.
    choice("--leak", "forks fds memory", "leak a process, a pipe or 4 MiB at each step")
    seconds("--leak-interval", "time between steps", 0.05)
    number("--leak-steps", "stop leaking after N steps", 40)
    number("--fd-limit", "lower the server's soft limit on open files to N")
    return parser.parse_args(arguments)
