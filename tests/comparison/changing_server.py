"""A server that keeps state, works in the background, and changes for outside reasons.

Its argument is a folder. It reads its definitions from `world.json` there as it starts, and again
on SIGUSR1, which it announces with `list_changed`. It appends what it does to `diary`, and that
record, not mcptop's, is what the oracle believes.
"""

import json
import os
import random
import signal
import sys
import threading
import time

LIFETIME = 150
META = "io.modelcontextprotocol/"
TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
SHAPES = (
    {"properties": {"path": TEXT, "dry_run": FLAG}},
    {"properties": {"path": TEXT, "rehearse": FLAG}},
    {"properties": {"path": TEXT, "dry_run": TEXT}},
    {"properties": {"path": TEXT, "dry_run": FLAG}, "required": ["path"]},
    {"properties": {"path": {"type": "array", "items": TEXT}, "dry_run": FLAG}},
    {"properties": {"path": {"type": "array", "items": FLAG}, "dry_run": FLAG}},
)
"""A call means something else under each of these schemas."""
JOBS = ("writes", "appends", "computes", "pushes", "spawns")
ROUNDS, PAUSE = 40, 0.08
"""A job lasts several times as long as it takes an idle server to be put to sleep."""


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.world = self.read_world()
        self.memory = []
        self.listens = []
        self.is_legacy = False
        self.news = None
        """How far a change has come: "announced", and then "being listed"."""
        self.output = threading.RLock()
        self.chance = random.Random(os.getpid())

    def read_world(self):
        with open(f"{self.folder}/world.json") as file:
            return json.load(file)

    def note(self, kind, **details):
        with open(f"{self.folder}/diary", "a") as diary:
            diary.write(json.dumps({"kind": kind, "pid": os.getpid()} | details) + "\n")

    def send(self, **fields):
        with self.output:
            os.write(1, json.dumps({"jsonrpc": "2.0"} | fields).encode() + b"\n")

    def follow_changes(self):
        while signal.sigwait([signal.SIGUSR1]):
            with self.output:
                self.world = self.world | {"tools": self.read_world()["tools"]}
                for params in [{}] if self.is_legacy else self.listens:
                    self.send(method="notifications/tools/list_changed", params=params)
                self.news = "announced"

    def start_job(self, job):
        self.note("job began", job=job)
        threading.Thread(target=self.work, args=[job], daemon=True).start()

    def work(self, job):
        for _ in range(ROUNDS):
            if job in ("writes", "appends"):
                with open(f"{self.folder}/index", "ab") as index:
                    index.write(b"x" * (8192 if job == "writes" else 40))
            elif job == "computes":
                end = time.thread_time() + PAUSE / 8
                while time.thread_time() < end:
                    pass
            elif job == "pushes":
                self.send(method="notifications/message", params={"level": "info", "data": "on"})
            if job == "spawns":
                os.spawnlp(os.P_WAIT, "sleep", "sleep", str(PAUSE))
            else:
                time.sleep(PAUSE)
        self.note("job done", job=job)

    def list_tools(self, params):
        """Descriptions and the order of parameters differ in every answer, and mean nothing."""
        tools = []
        for name, shape in self.world["tools"].items():
            properties = list(SHAPES[shape]["properties"].items())
            self.chance.shuffle(properties)
            schema = SHAPES[shape] | {"properties": dict(properties), "title": f"shape {shape}"}
            tools.append({"name": name, "description": str(os.getpid()), "inputSchema": schema})
        start = int(params.get("cursor", 0))
        end = start + self.world["page"]
        if self.news and start == 0:
            self.news = "being listed"
        if self.news == "being listed" and end >= len(tools):
            self.news = None
            self.note("listed anew")
        return {"tools": tools[start:end]} | ({"nextCursor": str(end)} if end < len(tools) else {})

    def call(self, name, arguments):
        """Returns None for a call that is never answered."""
        found = {"shape": self.world["tools"].get(name), "rules": self.world["rules"]}
        self.note("call", nonce=arguments["nonce"], memory=self.memory, **found)
        self.memory.append(arguments["nonce"])
        then = arguments.get("then")
        if then == "crash":
            os.write(2, b"RuntimeError: it broke\n")
            os._exit(3)
        if then in JOBS:
            self.start_job(then)
        return None if then == "hang" else {"content": [], "nonce": arguments["nonce"]}

    def result_of(self, request):
        method, params = request["method"], request.get("params") or {}
        greeting = {
            "capabilities": {"tools": {"listChanged": True}, "prompts": {}, "logging": {}},
            "instructions": f"Follow rules {self.world['rules']}.",
        }
        if method == "initialize":
            self.is_legacy = True
            return greeting | {"protocolVersion": params["protocolVersion"]}
        if method == "server/discover":
            return greeting | {"supportedVersions": ["2026-07-28"]}
        if method == "subscriptions/listen":
            self.listens.append({"_meta": {META + "subscriptionId": request["id"]}})
            accepted = self.listens[-1] | {"notifications": params["notifications"]}
            return self.send(method="notifications/subscriptions/acknowledged", params=accepted)
        if method == "tools/list":
            return self.list_tools(params)
        if method == "tools/call":
            return self.call(params["name"], params["arguments"])
        return {"messages": [], "pid": os.getpid()} if method == "prompts/get" else {}

    def serve(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        threading.Thread(target=self.follow_changes, daemon=True).start()
        self.note("start")
        if self.world["job"]:
            self.start_job(self.world["job"])
        for request in map(json.loads, sys.stdin):
            with self.output:
                if "id" in request and (result := self.result_of(request)) is not None:
                    self.send(id=request["id"], result=result)
        os._exit(0)


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    Server(sys.argv[1]).serve()
