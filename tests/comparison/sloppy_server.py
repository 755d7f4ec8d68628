"""A server with bad habits that some host puts up with. `sloppy_server.py HABITS_AS_JSON`.

It does the same for the same input. Each process notes what it is, and every line that it reads,
in a file of its own in the folder $NOTES.
"""

import json
import os
import resource
import signal
import stat
import sys
import time

BANNERS = (b"Starting up...\n", b'{"level":"info","method":"GET","id":7}\n', b"{ not json\n", b"\n")
PREFIXES = {"bom": b"\xef\xbb\xbf", "title": b"\x1b]0;title\x07", "words": b"Loading... "}
COPY = b"DEBUG sent: "
FAREWELL = "goodbye"
META = "io.modelcontextprotocol/"
DEPTH = 1100
LIFETIME = 120
ODD_VALUES = {
    "nan": b"NaN",
    "half_emoji": b'"\\ud83d"',
    "latin1": b'"caf\xe9"',
    "deep": b"[" * DEPTH + b"]" * DEPTH,
    "huge_number": b"1e999",
}
LISTS = {"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources"}


def facts():
    fds = {}
    for fd in range(32):
        try:
            fds[fd] = stat.filemode(os.fstat(fd).st_mode)[0]
        except OSError:
            continue
    umask = os.umask(0)
    os.umask(umask)
    return {
        "pid": os.getpid(),
        "parent": os.getppid(),
        "session": os.getsid(0),
        "fds": fds,
        "env": dict(os.environ),
        "same": {
            "argv": sys.argv,
            "cwd": os.getcwd(),
            "umask": umask,
            "nice": os.nice(0),
            "blocking": [os.get_blocking(fd) for fd in range(3)],
            "limits": [
                resource.getrlimit(n) for n in (resource.RLIMIT_NOFILE, resource.RLIMIT_CORE)
            ],
            "ignored": [n for n in range(1, 32) if signal.getsignal(n) is signal.SIG_IGN],
            "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        },
    }


class Server:
    def __init__(self, habits):
        self.habits = habits
        self.has = habits.get
        known = facts()
        name = os.path.join(os.environ["NOTES"], f"{time.time_ns()}.notes")
        self.notes = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.note("facts", known)
        self.calls = self.questions = 0
        self.asked, self.put_off, self.listens = {}, [], []
        self.batch = self.launcher = None

    def note(self, kind, value):
        os.write(self.notes, json.dumps([kind, value]).encode() + b"\n")

    def write(self, data):
        step = 23 if self.has("dribbles") and len(data) < 2000 else len(data)
        for start in range(0, len(data), step):
            sys.stdout.buffer.write(data[start : start + step])
            sys.stdout.buffer.flush()

    def spell(self, fields):
        fields = fields if self.has("no_version") else {"jsonrpc": "2.0"} | fields
        if self.has("id_last"):
            fields = dict(reversed(fields.items()))
        text = json.dumps(fields, **self.habits["spelling"]).encode()
        for name, value in ODD_VALUES.items():
            text = text.replace(b'"odd:%s"' % name.encode(), value)
        return text

    def send(self, fields, prefix=b""):
        if self.has("chatters"):
            self.write(BANNERS[self.calls % len(BANNERS)])
        line = self.spell(fields)
        if self.has("logs_copies"):
            self.write(COPY + line + b"\n")
        self.write(prefix + line + self.habits["ending"].encode())

    def tell(self, method, **params):
        self.send({"method": f"notifications/{method}", "params": params})

    def echo(self, id):
        if self.has("ids") == "text":
            return str(id)
        if self.has("ids") == "number":
            return int(id) if str(id).isdigit() else 0
        return float(id) if self.has("ids") == "float" and type(id) is int else id

    def answer(self, request, result=None, code=None, prefix=b"", spread=False):
        fields = {"id": self.echo(request["id"])}
        fields |= {"error": {"code": code, "message": "no"}} if code else {"result": result}
        if self.has("envelope") == "both":
            fields = {"result": None, "error": None} | fields
        elif self.has("envelope") == "method":
            fields["method"] = request["method"]
        elif self.has("envelope") == "extra":
            fields["took"] = {"ms": 1}
        if self.batch is not None:
            self.batch.append(self.spell(fields))
        elif spread:
            self.write(json.dumps({"jsonrpc": "2.0"} | fields, indent=2).encode() + b"\n")
        else:
            self.send(fields, prefix)

    def ask(self, request=None):
        self.questions += 1
        self.asked[str(self.questions)] = request
        self.send({"id": self.questions, "method": "roots/list"})

    def call(self, request, name, arguments):
        self.calls += 1
        result = {"content": [], "echo": arguments}
        if name == "ask":
            self.ask(request)
        elif name == "put_off":
            self.put_off.append(request)
        elif name == "crash":
            os._exit(3)
        if name in ("ask", "put_off", "never"):
            return
        if name == "count":
            result["calls"] = self.calls
        elif name == "big":
            result["text"] = "x" * arguments["size"]
        elif name == "odd":
            result["value"] = "odd:" + arguments["kind"]
        elif name == "tell":
            self.tell("progress", progressToken=1, progress=1)
            self.tell("tools/list_changed", **(self.listens[-1] if self.listens else {}))
        elif name == "batch_of_own" and not self.has("logs_copies"):
            news = [{"method": "notifications/message", "params": {"data": n}} for n in range(2)]
            self.write(b"[%s]\n" % b",".join(map(self.spell, news)))
        elif name == "daemon":
            self.leave("helper")
            self.leave("daemon")
        elif name == "leave_launcher":
            self.leave_launcher()
        prefix = PREFIXES[arguments["kind"]] if name == "prefix" else b""
        self.answer(request, result, prefix=prefix, spread=name == "spread")
        while self.put_off:
            self.answer(self.put_off.pop(), {"content": []})

    def leave(self, kind):
        """A daemon has a session of its own, and a helper stays in the server's."""
        detached, childs_end = os.pipe()
        if pid := os.fork():
            os.close(childs_end)
            os.read(detached, 1)
            os.close(detached)
            return self.note(kind, pid)
        if kind == "daemon":
            os.setsid()
        os.closerange(0, 32)
        time.sleep(LIFETIME)
        os._exit(0)

    def become_a_launchers_child(self):
        waits, self.launcher = os.pipe()
        if pid := os.fork():
            os.close(self.launcher)
            os.read(waits, 1)
            os._exit(0)
        signal.alarm(LIFETIME)
        self.note("child", pid or os.getpid())

    def leave_launcher(self):
        os.close(self.launcher)

    def handle(self, message):
        method, params = message.get("method"), message.get("params") or {}
        is_modern = self.habits["era"] == "modern"
        greeting = {"capabilities": {"tools": {"listChanged": True}, "logging": {}}}
        if method is None:
            if request := self.asked.pop(str(message["id"]), None):
                self.answer(request, {"content": [], "roots": message["result"]})
        elif "id" not in message:
            if method == "notifications/initialized" and self.has("greets"):
                self.tell("tools/list_changed")
                self.ask()
        elif method == "initialize" and not is_modern:
            self.answer(message, greeting | {"protocolVersion": params["protocolVersion"]})
        elif method == "server/discover" and is_modern:
            self.answer(message, greeting | {"supportedVersions": ["2026-07-28"]})
        elif method == "subscriptions/listen":
            self.listens.append({"_meta": {META + "subscriptionId": self.echo(message["id"])}})
            wanted = params["notifications"]
            self.tell("subscriptions/acknowledged", notifications=wanted, **self.listens[-1])
        elif method in LISTS:
            is_first = self.has("pages") and "cursor" not in params
            page = {LISTS[method]: [{"name": params.get("cursor", "first")}]}
            self.answer(message, page | ({"nextCursor": "second"} if is_first else {}))
        elif method == "tools/call":
            self.call(message, params["name"], params["arguments"])
        elif method == "ping" and self.has("dies_of_ping"):
            os._exit(4)
        elif method in ("ping", "logging/setLevel", "resources/subscribe"):
            self.answer(message, {})
        elif not (method == "server/discover" and self.has("ignores_probe")):
            self.answer(message, code=-32601)

    def serve(self):
        if self.has("launcher"):
            self.become_a_launchers_child()
        if self.has("banner"):
            self.write(b"".join(BANNERS))
        if self.has("greets"):
            self.tell("message", level="info", data="booting")
        print("a line for stderr", file=sys.stderr, flush=True)
        time.sleep(self.has("slow", 0))
        for line in sys.stdin.buffer:
            self.note("read", line.decode("latin-1"))
            try:
                value = json.loads(line.replace(ODD_VALUES["deep"], b'"deep"'))
            except ValueError:
                continue
            self.batch = [] if type(value) is list else None
            for message in value if type(value) is list else [value]:
                self.handle(message)
            if self.batch:
                self.write(b"[%s]\n" % b",".join(self.batch))
            self.batch = None
        self.note("eof", True)
        if self.has("farewell"):
            self.tell("message", level="info", data=FAREWELL)
        if self.has("lingers"):
            time.sleep(LIFETIME)
        sys.exit(self.has("code", 0))


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    Server(json.loads(sys.argv[1])).serve()
