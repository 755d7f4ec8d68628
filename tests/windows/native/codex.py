"""A host that starts each list of commands that it reads, shakes hands, and ends no server."""

import json
import os
import subprocess
import sys
import threading

CLIENT = {"name": "host", "version": "1"}
PARAMS = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT}
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": PARAMS}

threading.Timer(240, os._exit, [0]).start()
servers = []
for line in sys.stdin:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    text = {"encoding": "utf-8", "errors": "replace"}
    started = [subprocess.Popen(argv, **pipes, **text) for argv in json.loads(line)]
    servers += started
    for server in started:
        print(json.dumps(HELLO), file=server.stdin, flush=True)
        is_ready = any('"serverInfo"' in answer for answer in server.stdout)
        print(server.pid if is_ready else ascii(server.stderr.read()), flush=True)
