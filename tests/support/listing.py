"""Opening `listing_server.py` as hosts do, directly and through mcptop."""

import shutil
import sys
from pathlib import Path

from tests.support.fixtures import CHECKOUT, mcptop_argv
from tests.support.supervised import messages_of
from tests.support.waiting import until
from tests.support.wire import LEGACY, MODERN, result_of

LISTEN = {"notifications": {"toolsListChanged": True}}


class Listing:
    def __init__(self, sandbox, folder="server"):
        self.sandbox = sandbox
        self.folder = sandbox.path / folder
        self.folder.mkdir(parents=True)
        self.script = Path(shutil.copy(CHECKOUT / "tests/support/listing_server.py", self.folder))
        self.library = self.folder / "library.py"
        self.library.write_text("")
        self.unseen = sandbox.path / "unseen"
        self.unseen.write_text("first")
        self.variables = {"STARTS": str(sandbox.path / "starts"), "UNSEEN": str(self.unseen)}

    def argv(self, *words):
        return [sys.executable, "-ISB", str(self.script), *map(str, words)]

    @property
    def starts(self):
        file = Path(self.variables["STARTS"])
        return len(file.read_text().split()) if file.exists() else 0

    def connect(self, *words, cwd=None, direct=False, prefix=(), **variables):
        env = self.sandbox.env | self.variables | variables
        argv = self.argv(*words)
        if direct:
            env["STARTS"] += ".direct"
        else:
            argv = [*prefix, *mcptop_argv("run", "--name", "s", "--", *argv)]
        return self.sandbox.wire(argv, env=env, cwd=cwd or self.sandbox.path)

    def open(self, *words, era="legacy", **options):
        """A client that has listed. Its `tools` are their names."""
        return opened(self.connect(*words, **options), era)

    def warm(self, *words, **options):
        """One opening, of which nothing is left but the catalog."""
        client = self.open(*words, **options)
        leave(client)
        return client.tools

    def last_start(self):
        return messages_of(self.sandbox, "started", "s")[-1]


def opened(client, era="legacy", capabilities=None, version=LEGACY, name="wire"):
    """The opening of Claude Code, which probes first, unless `era` is legacy."""
    if era != "legacy":
        client.be_modern(capabilities, MODERN)
        if "result" in client.request("server/discover"):
            client.begin("subscriptions/listen", LISTEN, id="listen")
            client.incoming("notifications/subscriptions/acknowledged")
        else:
            client.meta = None
    if client.meta is None:
        hello = {"protocolVersion": version, "capabilities": capabilities or {}}
        result_of(client.request("initialize", hello | {"clientInfo": {"name": name}}))
        client.notify("notifications/initialized")
        result_of(client.request("logging/setLevel", {"level": "info"}))
    client.tools = tools_of(client)
    result_of(client.request("prompts/list"))
    result_of(client.request("resources/list"))
    assert client.request("resources/templates/list")["error"]["code"] == -32601
    return client


def tools_of(client):
    names, params = [], {}
    while True:
        page = result_of(client.request("tools/list", params))
        client.ttl = page.get("ttlMs")
        names += [tool["name"] for tool in page["tools"]]
        if "nextCursor" not in page:
            return names
        params = {"cursor": page["nextCursor"]}


def leave(client):
    client.close()
    until(lambda: client.process.poll() is not None, "its shim to exit")
