"""A host that starts each command line that it reads, shakes hands, and never ends a server."""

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
    server = subprocess.Popen(json.loads(line), encoding="utf-8", errors="replace", **pipes)
    servers.append(server)
    print(json.dumps(HELLO), file=server.stdin, flush=True)
    is_ready = any('"serverInfo"' in answer for answer in server.stdout)
    print(server.pid if is_ready else ascii(server.stderr.read()), flush=True)
