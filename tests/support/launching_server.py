"""A server whose tools run shell lines, for tests of what is left running.

Each argument is a line that its start-up code runs. Any tool takes a `line`, and answers with the
first line of its output. With `hold`, the server keeps its pipes to that shell open.
"""

import json
import os
import signal
import subprocess
import sys

LIFETIME = 120
held = []


def run(line, hold=False):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    shell = subprocess.Popen(["bash", "-c", line], text=True, **pipes)
    answer = shell.stdout.readline().strip()
    if hold:
        held.append(shell)
    else:
        shell.stdin.close()
        shell.stdout.close()
        shell.wait()
    return answer


def answer(method, params):
    if method == "initialize":
        info = {"name": "launching", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    if method != "tools/call":
        return {"tools": []}
    if params["name"] == "crash":
        os._exit(3)
    return {"content": [{"type": "text", "text": run(**params["arguments"])}]}


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    for line in sys.argv[1:]:
        run(line)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(message["method"], message.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
