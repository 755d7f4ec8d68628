"""Runs the `mcptop` command.

`run` and `connect` go straight to the shim, the small process that a host launches in place of a
server. Hosts wait for it to start, so the command-line parser is imported only afterwards.
"""

import sys


def main() -> int:
    if sys.platform == "win32":
        print(
            "mcptop: native Windows is not supported: it needs Unix sockets and signals. "
            "Run it inside WSL.",
            file=sys.stderr,
        )
        return 2
    arguments = sys.argv[1:]
    if arguments and arguments[0] in ("run", "connect"):
        from mcptop.shim import entry

        if (invocation := entry.parse(arguments)) is not None:
            return entry.attach(invocation)

    from mcptop.cli import dispatch

    return dispatch.main(arguments)


if __name__ == "__main__":
    sys.exit(main())
