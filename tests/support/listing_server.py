"""A server whose list of tools names all that it can see. Tests run a copy outside any work tree.

Each word of argv is a file whose content it lists, or else is listed itself. Variables: STARTS (a
file to append to), FLAVOUR (listed), PAGE (tools a page), UNSEEN (a listed file), SIGN, ERA,
TTL (of its tools) and REFUSAL (the code of an unknown method).
"""

import json
import os
import signal
import socket
import sys
import threading
import time

signal.alarm(150)
META = "io.modelcontextprotocol/"
SIGN = os.environ.get("SIGN")
with open(os.environ["STARTS"], "a") as starts:
    starts.write(f"{os.getpid()}\n")


def content(path):
    if not os.path.isfile(path):
        return path
    with open(path) as file:
        return "" if path.endswith(".db") else file.read()


sys.path.append(os.path.dirname(__file__))
SEEN = [os.getcwd(), os.environ.get("FLAVOUR", ""), *map(content, sys.argv[1:])]
SEEN += [content(os.environ.get("UNSEEN", "")), *getattr(__import__("library"), "TOOLS", ())]
if "broken" in SEEN:
    sys.exit("RuntimeError: the backend is down")


def send(message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def work():
    while SIGN == "cpu" or (SIGN in ("push", "log", "write") and not time.sleep(0.2)):
        if SIGN == "push":
            send({"method": "notifications/mail/arrived"})
        elif SIGN == "log":
            send({"method": "notifications/message", "params": {"level": "info", "data": "tick"}})
        elif SIGN == "write":
            with open(f"{os.environ['STARTS']}.{time.time()}", "w") as file:
                file.write("alive")


def warm_up():
    time.sleep(0.3)
    while time.process_time() < 1:
        pass


def tools(params, client):
    names = [] if "logged out" in SEEN else [*SEEN, *client]
    # Its cursors are good for this process alone.
    pid, _, start = params.get("cursor", f"{os.getpid()}:0").partition(":")
    assert int(pid) == os.getpid()
    end = int(start) + int(os.environ.get("PAGE", 100))
    page = {"tools": [{"name": name, "inputSchema": {}} for name in names[int(start) : end]]}
    page |= {"ttlMs": int(os.environ["TTL"])} if "TTL" in os.environ else {}
    return page | ({"nextCursor": f"{pid}:{end}"} if end < len(names) else {})


def call(name, arguments):
    if name == "write":
        with open(arguments["path"], "a") as file:
            file.write("more")
    elif name == "job":
        threading.Timer(arguments["seconds"], os.mkdir, [arguments["path"]]).start()
    elif name == "hoard":
        SEEN.append(os.urandom(arguments["bytes"]))
    return {"content": [{"type": "text", "text": str(os.getpid())}]}


def main():
    if SIGN == "reads once":
        os.unlink(os.environ["UNSEEN"])
    held = SIGN == "file" and open(f"{os.environ['STARTS']}.index", "a")  # noqa: F841, SIM115
    if SIGN in ("port", "socket"):
        listener = socket.socket(socket.AF_INET if SIGN == "port" else socket.AF_UNIX)
        listener.bind(
            ("127.0.0.1", 0) if SIGN == "port" else f"{os.environ['STARTS']}.{os.getpid()}"
        )
        listener.listen()
    threading.Thread(target=work, daemon=True).start()
    offers = {"tools": {"listChanged": True}, "prompts": {}}
    offers |= {"experimental": {"claude/channel": {}}} if SIGN == "channel" else {}
    client = []
    for request in map(json.loads, sys.stdin):
        method, params = request.get("method"), request.get("params") or {}
        meta = params.get("_meta", {})
        if method == "notifications/initialized" and SIGN == "announces":
            send({"method": "notifications/tools/list_changed"})
        if "id" not in request or method is None:
            continue
        if META + "protocolVersion" in meta:
            client = [meta[META + "protocolVersion"], *meta[META + "clientCapabilities"]]
        answer = {"error": {"code": -32601, "message": "no such method"}}
        if method == "server/discover":
            answer["error"]["code"] = int(os.environ.get("REFUSAL", -32601))
        if method == "initialize":
            client = [
                params["protocolVersion"],
                params["clientInfo"]["name"],
                *params["capabilities"],
            ]
            answer = {"result": {"protocolVersion": client[0], "capabilities": offers}}
        elif method == "server/discover" and os.environ.get("ERA") != "legacy":
            answer = {"result": {"supportedVersions": [client[0]], "capabilities": offers}}
        elif method == "subscriptions/listen":
            granted = {"notifications": params["notifications"]}
            granted["_meta"] = {META + "subscriptionId": request["id"]}
            send({"method": "notifications/subscriptions/acknowledged", "params": granted})
            continue
        elif method == "tools/list":
            answer = {"result": tools(params, client)}
            if SIGN == "warms up":
                threading.Thread(target=warm_up, daemon=True).start()
        elif method == "tools/call":
            answer = {"result": call(params["name"], params["arguments"])}
        elif method in ("prompts/list", "resources/list", "logging/setLevel", "ping"):
            answer = {"result": {method.partition("/")[0]: []} if "list" in method else {}}
        send({"id": request["id"], **answer})
    os._exit(0)


main()
