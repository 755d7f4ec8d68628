"""A server that prints what it is told to, for as long as it is told to. Standard library only."""

import json
import os
import signal
import sys
import time
from pathlib import Path

LIFETIME = 900


def write(fd, data):
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def flood(path, fd, seconds):
    """Write the file to `fd` at least once. Returns the bytes written."""
    data, end, written = Path(path).read_bytes(), time.monotonic() + seconds, 0
    while not written or time.monotonic() < end:
        write(fd, data)
        written += len(data)
    return written


def main():
    signal.alarm(LIFETIME)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        result = {}
        if request["method"] == "initialize":
            result = {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {}}
        elif request["method"] == "flood":
            result = {"written": flood(**request["params"])}
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        write(1, json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    main()
