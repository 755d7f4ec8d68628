"""Raw MCP clients for stdio and Streamable HTTP, which add as little time as they can.

Both encode and decode every message with `json`, and check every answer.
"""

import itertools
import json
import socket
import subprocess
from contextlib import suppress
from time import perf_counter

import httptools

from benchmarks.errors import BenchmarkError

REVISION = "2025-11-25"
HANDSHAKE = {
    "protocolVersion": REVISION,
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}
GREETING = "hello"
SMALL_CALL = {"name": "echo", "arguments": {"text": GREETING}}
READ_SIZE = 2**16
STATE_LOST = "-31008"
"""mcptop refuses a call with this code when the process that its client had used is gone."""


class Client:
    """A transport adds `notify`, `ask` and `close`."""

    def __init__(self):
        self._ids = itertools.count(1)
        self.rename = None
        """Rewrites a call's params, for a gateway that does not show tools by their own names."""

    def open(self):
        """Shake hands and list the tools, as a host does first."""
        self.ask("initialize", HANDSHAKE)
        self.notify(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        listed, _ = self.ask("tools/list", {})
        echo = (self.rename or dict)(SMALL_CALL)["name"]
        if echo not in (tool["name"] for tool in listed["tools"]):
            raise BenchmarkError(f"the echo tool is not among {listed}")
        return self

    def call(self, params=SMALL_CALL, expected=GREETING):
        """Seconds from encoding the request to having decoded its answer."""
        result, seconds = self.ask("tools/call", params)
        check(result, expected)
        return seconds

    def _request(self, method, params):
        if self.rename and method == "tools/call":
            params = self.rename(params)
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return json.dumps(request).encode()


def result_in(data):
    """None for a message that is no answer."""
    message = json.loads(data)
    if "error" in message:
        raise BenchmarkError(f"a request was answered with {message['error']}")
    return message.get("result")


def check(result, expected):
    if result["content"][0]["text"] != expected:
        raise BenchmarkError(f"a call got the wrong answer: {str(result)[:300]}")


class StdioClient(Client):
    def __init__(self, bench, argv):
        super().__init__()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = bench.spawn(argv, bufsize=READ_SIZE, **pipes)
        bench.cleanup.callback(self.close)

    def notify(self, message):
        self.process.stdin.write(message + b"\n")
        self.process.stdin.flush()

    def ask(self, method, params):
        began = perf_counter()
        self.notify(self._request(method, params))
        return self._result(), perf_counter() - began

    def close(self):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()
        self.process.stdout.close()

    def _result(self):
        while line := self.process.stdout.readline():
            if (result := result_in(line)) is not None:
                return result
        raise BenchmarkError(f"`{' '.join(self.process.args)}` closed its stdout")


class Response:
    """One HTTP response as it arrives, whether its body is JSON or an event stream."""

    def __init__(self):
        self.headers = {}
        self.result = None
        self.complete = False
        self._body = bytearray()
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data):
        if not data:
            raise BenchmarkError("the gateway closed a connection before it had answered")
        self._parser.feed_data(data)
        if not self.complete:
            return
        # The parser refers back to this object, and would keep a large body from being freed.
        status, self._parser = self._parser.get_status_code(), None
        if status >= 300:
            raise BenchmarkError(f"HTTP {status}: {self._body[:300].decode(errors='replace')}")
        if self._body and not self._is_stream():
            self.result = result_in(self._body)

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, data):
        self._body += data
        if self._is_stream() and b"\n" in data:
            *lines, self._body = self._body.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and len(line) > len(b"data: \r"):
                    self.result = self.result or result_in(line[len(b"data:") :])

    def on_message_complete(self):
        self.complete = True

    def _is_stream(self):
        return self.headers.get("content-type", "").startswith("text/event-stream")


class HttpClient(Client):
    """One session, on a connection that is kept alive within a round."""

    def __init__(self, bench, process, port, path, token=None):
        super().__init__()
        self.process = process
        self._port = port
        self._head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
            f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {REVISION}\r\n"
        ) + (f"Authorization: Bearer {token}\r\n" if token else "")
        self._connection = bench.until(self._try_to_connect, f"port {port}")
        self._last_used = perf_counter()
        bench.cleanup.callback(self.close)

    def notify(self, message):
        self._finish(self._post(self._connection, message))

    def ask(self, method, params):
        if perf_counter() - self._last_used > 2:
            # Gateways close idle connections, and no call should pay for a new one.
            self._connection.close()
            self._connection = self._connect()
        began = perf_counter()
        response = self._post(self._connection, self._request(method, params))
        while response.result is None and not response.complete:
            response.feed(self._connection.recv(READ_SIZE))
        # The end of an event stream is not waited for on the clock.
        seconds = perf_counter() - began
        self._finish(response)
        if method == "initialize" and "mcp-session-id" in response.headers:
            self._head += f"Mcp-Session-Id: {response.headers['mcp-session-id']}\r\n"
        return response.result, seconds

    def close(self):
        self._connection.close()

    def _post(self, connection, body):
        connection.sendall(f"{self._head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return Response()

    def _finish(self, response):
        while not response.complete:
            response.feed(self._connection.recv(READ_SIZE))
        self._last_used = perf_counter()

    def _connect(self):
        connection = socket.socket()
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.connect(("127.0.0.1", self._port))
        except OSError:
            connection.close()
            raise
        return connection

    def _try_to_connect(self):
        if self.process.poll() is not None:
            raise BenchmarkError(f"`{' '.join(self.process.args)}` has exited")
        with suppress(ConnectionRefusedError):
            return self._connect()
