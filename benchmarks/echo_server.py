"""The server behind every route: stdio, standard library only, and as quick as Python allows."""

import json
import signal
import sys

LIFETIME = 900
LINE = '    print("one line of a source file, as a tool would return it")\n'
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {argument: {"type": kind}}}}
    for name, argument, kind in (("echo", "text", "string"), ("fill", "size", "integer"))
]


def fill(size):
    return (LINE * (size // len(LINE) + 1))[:size]


def result_of(method, params):
    if method == "tools/call":
        arguments = params["arguments"]
        text = arguments["text"] if params["name"] == "echo" else fill(arguments["size"])
        return {"content": [{"type": "text", "text": text}]}
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }
    return {"tools/list": {"tools": TOOLS}, "ping": {}}.get(method)


def main():
    signal.alarm(LIFETIME)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        result = result_of(request["method"], request.get("params"))
        if result is None:
            reply["error"] = {"code": -32601, "message": "Method not found"}
        else:
            reply["result"] = result
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
