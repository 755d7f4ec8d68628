"""A blocking JSON-RPC line client with no SDK in between, for tests that care about each byte."""

import itertools
import json
import os
import select
import socket
import time

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
STATE_LOST = -31008
WIRINGS = ("pipes", "sockets", "socket")
"""Two pipes as Python and Rust hosts use, two socket pairs as Node does, or one for both ways."""


class Wire:
    """Made by `Sandbox.wire`. Messages that nobody has asked for yet wait in `inbox`."""

    def __init__(self, spawn, argv, wiring, log, **options):
        (stdin, self.write_fd), (self.read_fd, stdout) = _connect(wiring)
        try:
            with open(log, "ab") as stderr:
                self.process = spawn(
                    argv, **{"stdin": stdin, "stdout": stdout, "stderr": stderr} | options
                )
        finally:
            os.close(stdin)
            os.close(stdout)
        os.set_blocking(self.write_fd, False)
        self.inbox = []
        self.meta = None
        self._log = log
        self._wiring = wiring
        self._buffer = bytearray()
        self._at_eof = False
        self._ids = itertools.count(1)

    def stderr(self):
        return self._log.read_text(errors="replace")

    def send(self, message, timeout=30):
        """Bytes go as they are; anything else as a JSON line. Reads meanwhile, if it must wait."""
        data = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
        view, deadline = memoryview(data), time.monotonic() + timeout
        while view:
            try:
                view = view[os.write(self.write_fd, view) :]
            except BlockingIOError:
                self._wait(deadline, writing=True)

    def receive_line(self, timeout=30):
        """The next line as bytes. Raises TimeoutError, or EOFError once stdout has closed."""
        deadline, searched = time.monotonic() + timeout, 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if self._at_eof:
                raise EOFError(f"stdout closed; stderr: {self.stderr()[-2000:]}")
            searched = len(self._buffer)
            self._wait(deadline)
        line = bytes(self._buffer[: end + 1])
        del self._buffer[: end + 1]
        return line

    def receive(self, matches=lambda message: True, timeout=30):
        """The first message that `matches`, from the inbox or else from the wire."""
        for index, message in enumerate(self.inbox):
            if matches(message):
                return self.inbox.pop(index)
        deadline = time.monotonic() + timeout
        while not matches(message := json.loads(self.receive_line(deadline - time.monotonic()))):
            self.inbox.append(message)
        return message

    def response(self, id, timeout=30):
        return self.receive(
            lambda m: isinstance(m, dict) and "method" not in m and m.get("id") == id, timeout
        )

    def incoming(self, method, timeout=30):
        """The next notification, or request from the server, with this method."""
        return self.receive(lambda m: isinstance(m, dict) and m.get("method") == method, timeout)

    def begin(self, method, params=None, id=None):
        """Send a request without waiting for its response. Returns its id."""
        id = next(self._ids) if id is None else id
        params = dict(params or {})
        if self.meta:
            params["_meta"] = self.meta | params.get("_meta", {})
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def request(self, method, params=None, id=None, timeout=30):
        """The whole response, with its `result` or `error`."""
        return self.response(self.begin(method, params, id), timeout)

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def answer(self, request, result):
        self.send({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def initialize(self, capabilities=None, version=LEGACY):
        """The legacy handshake. Returns the response."""
        self.meta = None
        client = {"name": "wire", "version": "1"}
        response = self.request(
            "initialize",
            {"protocolVersion": version, "capabilities": capabilities or {}, "clientInfo": client},
        )
        if "result" in response:
            self.notify("notifications/initialized")
        return response

    def be_modern(self, capabilities=None, version=MODERN):
        """Put the modern `_meta` in every later request. Sends nothing."""
        self.meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        }

    def open(self, era="legacy", capabilities=None):
        """Shake hands or discover, which must succeed. Returns this wire."""
        if era == "legacy":
            result_of(self.initialize(capabilities))
        else:
            self.be_modern(capabilities)
            result_of(self.request("server/discover"))
        return self

    def begin_call(self, tool, /, **arguments):
        return self.begin("tools/call", {"name": tool, "arguments": arguments})

    def call(self, tool, /, **arguments):
        """The whole response to a tool call."""
        return self.response(self.begin_call(tool, **arguments))

    def text(self, tool, /, **arguments):
        """The text of a tool call that must succeed."""
        return text_of(self.call(tool, **arguments))

    def expect_loss(self):
        """Takes the one error which says that the state has gone. Returns this wire."""
        answer = self.call("echo")
        assert answer.get("error", {}).get("code") == STATE_LOST, answer
        return self

    def whoami(self, *env):
        return json.loads(self.text("whoami", env=env))

    def close_stdin(self):
        if self._wiring == "socket":
            with socket.socket(fileno=os.dup(self.write_fd)) as link:
                link.shutdown(socket.SHUT_WR)
        else:
            os.close(self.write_fd)
            self.write_fd = None

    def close(self):
        for fd in (self.write_fd, self.read_fd):
            if fd is not None:
                os.close(fd)
        self.write_fd = self.read_fd = None

    def _wait(self, deadline, writing=False):
        poll = select.poll()
        if not self._at_eof:
            poll.register(self.read_fd, select.POLLIN)
        if writing:
            poll.register(self.write_fd, select.POLLOUT)
        ready = dict(poll.poll(max(deadline - time.monotonic(), 0) * 1000))
        if not ready:
            raise TimeoutError(f"inbox: {self.inbox!r:.2000}; stderr: {self.stderr()[-2000:]}")
        if self.read_fd in ready:
            try:
                data = os.read(self.read_fd, 2**20)
            except ConnectionResetError:
                data = b""
            self._buffer += data
            self._at_eof = not data


def result_of(response):
    assert "result" in response, response
    return response["result"]


def text_of(response):
    result = result_of(response)
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def _connect(wiring):
    """The reading and the writing end of stdin, and of stdout."""
    if wiring == "pipes":
        return os.pipe(), os.pipe()
    theirs, ours = (end.detach() for end in socket.socketpair())
    if wiring == "socket":
        return (theirs, ours), (os.dup(ours), os.dup(theirs))
    assert wiring == "sockets", wiring
    return (theirs, ours), tuple(end.detach() for end in socket.socketpair())
