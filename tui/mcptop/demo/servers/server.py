"""Runs an MCP server on stdio that misbehaves on request. Run it by path, and see `--help`."""

import json
import os
import sys

sys.path.append(os.path.normpath(os.path.join(os.path.realpath(__file__), "../../../..")))

from mcptop.demo.servers import basics, faults, flags
from mcptop.demo.servers.protocol import Protocol


def main(arguments: list[str]) -> None:
    options = flags.parse(arguments)
    basics.self_destruct(options.lifetime)
    basics.record(options.log, "start", ppid=os.getppid(), name=options.name)
    faults.at_start(options)
    protocol = Protocol(options)
    try:
        with open(0, "rb", closefd=False) as lines:
            for line in lines:
                receive(protocol, line)
    except ConnectionResetError:
        pass
    basics.record(options.log, "eof")
    faults.at_eof(options)
    os._exit(0)


def receive(protocol: Protocol, line: bytes) -> None:
    try:
        protocol.receive(json.loads(line))
    except (ValueError, TypeError, AttributeError):
        basics.record(protocol.options.log, "garbage", line=repr(line[:200]))


if __name__ == "__main__":
    main(sys.argv[1:])
