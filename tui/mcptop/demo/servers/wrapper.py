"""Imitates `npm exec`, which runs a command on its stdio and passes no signal on."""

import argparse
import os
import sys

sys.path.append(os.path.normpath(os.path.join(os.path.realpath(__file__), "../../../..")))

from mcptop.demo.servers import basics


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exit-first", action="store_true", help="exit 0 and leave it serving")
    parser.add_argument("--exec", action="store_true", help="become the command")
    parser.add_argument("--lifetime", type=int, default=basics.LIFETIME, metavar="SECONDS")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args(arguments)
    basics.self_destruct(options.lifetime)
    if options.exec or (child := basics.fork()) == 0:
        os.execvp(options.command[0], options.command)
    if not options.exit_first:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(sys.argv[1:])
