"""The host of the noisy peers, in a process of its own so that it takes no time from the bystander.

Its arguments are the command of a shim. Each line on stdin is an order, and each line on stdout
the number of bytes that got through for it. It ends with its stdin.
"""

import http.client
import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LIFETIME = 900
HELLO = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "noisy"}}
LAST = "the last request"


def request(method, params):
    message = {"jsonrpc": "2.0", "id": LAST, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


class Shim:
    def __init__(self, argv):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(argv, stderr=subprocess.DEVNULL, **pipes)
        self.ask("initialize", HELLO)

    def ask(self, method, params):
        self._write(request(method, params))
        return self._result()

    def send(self, path, seconds):
        data, end, written = Path(path).read_bytes(), time.monotonic() + seconds, 0
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(self._result)
            while not written or time.monotonic() < end:
                self._write(data)
                written += len(data)
            self._write(request("ping", {}))
            reading.result()
        return written

    def _write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def _result(self):
        mark = LAST.encode()
        return next(json.loads(line) for line in self.process.stdout if mark in line)["result"]


def post(path, port, token):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    connection, data = http.client.HTTPConnection("127.0.0.1", port), Path(path).read_bytes()
    for body in (request("initialize", HELLO), data):
        connection.request("POST", "/mcp/noisy", body, headers)
        response = connection.getresponse()
        response.read()
        if response.status not in (200, 202, 400, 413):
            sys.exit(f"HTTP {response.status}")
        headers.setdefault("Mcp-Session-Id", response.headers.get("Mcp-Session-Id"))
    connection.close()
    return len(data)


def obey(shims, source, peers, path, seconds, http):
    if source == "HTTP client":
        return post(path, **http)
    if source == "client":
        return shims[0].send(path, seconds)
    params = {"path": path, "fd": 2 if source == "stderr" else 1, "seconds": seconds}
    with ThreadPoolExecutor(peers) as pool:
        return sum(pool.map(lambda shim: shim.ask("flood", params)["written"], shims[:peers]))


def main():
    signal.alarm(LIFETIME)
    count, *argv = sys.argv[1:]
    shims = [Shim(argv) for _ in range(int(count))]
    print(0, flush=True)
    for line in sys.stdin:
        print(obey(shims, **json.loads(line)), flush=True)


if __name__ == "__main__":
    main()
