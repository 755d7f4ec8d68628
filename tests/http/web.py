"""A raw HTTP client for a supervisor in a sandbox. It shows statuses, headers and each event."""

import http.client
import itertools
import json
import socket

import psutil

from tests.support.waiting import until

LEGACY, MODERN = "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def message(method, params=None, id=None):
    fields = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return {key: value for key, value in fields.items() if value is not None}


def hello(host="tester", revision=LEGACY):
    info = {"name": host, "version": "1"}
    params = {"protocolVersion": revision, "capabilities": {"roots": {}}, "clientInfo": info}
    return message("initialize", params, 0)


def text_of(answer):
    assert "result" in answer, answer
    return answer["result"]["content"][0]["text"]


class Reply:
    """A response, which is read only when something is asked of it."""

    def __init__(self, connection):
        self.connection = connection
        self._response = None

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    def header(self, name):
        return self.response.getheader(name)

    @property
    def is_stream(self):
        return self.header("content-type") == "text/event-stream"

    def event(self):
        """None at the end of the stream."""
        assert self.is_stream, self.read()
        while line := self.response.readline():
            if line.startswith(b"data: "):
                return json.loads(line[6:])
        return None

    def read(self):
        try:
            return self.response.read()
        finally:
            self.close()

    def answer(self):
        """The last message."""
        if not self.is_stream:
            return json.loads(self.read())
        *_, last = iter(self.event, None)
        self.close()
        return last

    def refusal(self):
        return self.status, self.answer()["error"]["code"]

    def close(self):
        if self._response is not None:
            self._response.close()
        self.connection.close()


class Web:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.port = free_port()

    def serve(self, *servers, flags=()):
        self.sandbox.write_config(servers)
        return self.start(*flags)

    def start(self, *flags, **options):
        self.supervisor = self.sandbox.serve("--http", self.port, *flags, **options)
        until(lambda: self.sandbox.status().supervisor.http == self.port, "HTTP to be on")
        return self

    @property
    def token(self):
        path = self.sandbox.state / "token"
        return path.read_text() if path.exists() else None

    @property
    def process(self):
        return psutil.Process(self.supervisor.pid)

    def url(self, server):
        return f"http://127.0.0.1:{self.port}/mcp/{server}"

    def request(self, method, path, body=None, headers=None):
        """A header whose value is None is left out, and one with a list is repeated."""
        defaults = {
            "Host": f"127.0.0.1:{self.port}",
            "Authorization": self.token and f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
        }
        if body is not None:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            defaults |= {"Content-Type": "application/json", "Content-Length": len(body)}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.putrequest(method, path, skip_host=True)
        for name, values in (defaults | (headers or {})).items():
            for value in values if isinstance(values, list) else [values]:
                if value is not None:
                    connection.putheader(name, value)
        connection.endheaders(body)
        reply = Reply(connection)
        self.sandbox.cleanup.callback(reply.close)
        return reply

    def post(self, server, body, headers=None):
        return self.request("POST", f"/mcp/{server}", body, headers)

    def client(self, era, server, host="tester"):
        return {"legacy": Session, "modern": Stateless}[era](self, server, host)

    def metrics(self):
        return self.request("GET", "/metrics").read().decode()

    def metric(self, sample):
        lines = (line.rpartition(" ") for line in self.metrics().splitlines())
        return next(float(value) for name, _, value in lines if name == sample)


class Caller:
    def __init__(self, web, server, host):
        self.web, self.server, self.host = web, server, host
        self.ids = itertools.count(1)

    def begin(self, tool, meta=None, **arguments):
        params = {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {})
        return self.request("tools/call", params)

    def call(self, tool, **arguments):
        return text_of(self.begin(tool, **arguments).answer())

    def expect_loss(self):
        """Takes the one error which says that the state has gone. Returns this caller."""
        answer = self.begin("echo").answer()
        assert answer.get("error", {}).get("code") == -31008, answer
        return self

    def whoami(self):
        return json.loads(self.call("whoami"))


class Session(Caller):
    def __init__(self, web, server, host="tester", revision=LEGACY):
        super().__init__(web, server, host)
        reply = web.post(server, hello(host, revision))
        self.id = reply.header("mcp-session-id")
        self.headers = {"Mcp-Session-Id": self.id, "MCP-Protocol-Version": revision}
        assert "result" in (answer := reply.answer()), answer
        self.tell(message("notifications/initialized"))

    def post(self, body, headers=None):
        return self.web.post(self.server, body, self.headers | (headers or {}))

    def tell(self, body):
        reply = self.post(body)
        assert (reply.status, reply.read()) == (202, b"")

    def request(self, method, params=None, headers=None):
        return self.post(message(method, params, next(self.ids)), headers)

    def bare(self, method):
        reply = self.web.request(method, f"/mcp/{self.server}", None, self.headers)
        assert reply.status
        return reply


class Stateless(Caller):
    def request(self, method, params=None, headers=None):
        meta = {
            META + "protocolVersion": MODERN,
            META + "clientCapabilities": {"roots": {}},
            META + "clientInfo": {"name": self.host, "version": "1"},
        }
        params = dict(params or {})
        params["_meta"] = meta | params.get("_meta", {})
        name = params.get("name", params.get("uri"))
        mirrored = {"MCP-Protocol-Version": MODERN, "Mcp-Method": method, "Mcp-Name": name}
        body = message(method, params, next(self.ids))
        return self.web.post(self.server, body, mirrored | (headers or {}))
