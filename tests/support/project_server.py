"""A server that keeps a project in memory, and reads its definitions from a file as it starts.

Its argument is a folder. `definition.json` there has `instructions` and the `schema` of `delete`,
or no schema for a server without that tool. Each call that it runs is a line of `ran`. With a
second argument, `legacy`, it refuses `server/discover`.
"""

import json
import os
import signal
import sys

signal.alarm(150)
FOLDER = sys.argv[1]
with open(f"{FOLDER}/definition.json") as file:
    DEFINITION = json.load(file)
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("use", "which", "crash")]
if "schema" in DEFINITION:
    TOOLS.append({"name": "delete", "inputSchema": DEFINITION["schema"]})
project = "default"


def call(name, arguments):
    global project
    with open(f"{FOLDER}/ran", "a") as ran:
        print(name, file=ran)
    if name == "crash":
        sys.exit("RuntimeError: it broke")
    project = arguments["project"] if name == "use" else project
    return {"content": [{"type": "text", "text": f"{project} {os.getpid()}"}]}


def list_tools(params):
    start = int(params.get("cursor", 0))
    end = start + DEFINITION.get("page", len(TOOLS))
    return {"tools": TOOLS[start:end]} | ({"nextCursor": str(end)} if end < len(TOOLS) else {})


def answer(method, params):
    result = {"capabilities": {"tools": {}}, "serverInfo": {"name": "project", "version": "1"}}
    if "instructions" in DEFINITION:
        result["instructions"] = DEFINITION["instructions"]
    if method == "initialize":
        result["protocolVersion"] = params["protocolVersion"]
    elif method == "server/discover" and "legacy" in sys.argv[2:]:
        return {"error": {"code": -32601, "message": "no such method"}}
    elif method == "server/discover":
        result["supportedVersions"] = ["2026-07-28"]
    elif method == "tools/list":
        result = list_tools(params)
    elif method == "tools/call":
        result = call(params["name"], params["arguments"])
    if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
        result |= {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
    return {"result": result}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request.get("method"), request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
