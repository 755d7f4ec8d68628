"""A scripted host that opens its servers as Claude Code does, in a terminal of its own.

Each is a process, since mcptop tells hosts apart by that. It reads orders as JSON lines, a method
of `Host` with its arguments, and answers each with the result and the time that it took.
"""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import perf_counter

CLIENT = {"name": "claude-code", "version": "2.1.358"}
CAPABILITIES = {"roots": {"listChanged": True}, "elicitation": {"form": {}, "url": {}}}
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": CLIENT,
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
}
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "clientInfo": CLIENT}
LISTS = ("tools", "prompts", "resources")
PATIENCE = 60


class Failed(Exception):
    pass


class Host:
    def __init__(self):
        self._threads = []
        """Each thread, in Codex's sense of a conversation, has its own connections by name."""
        folder, number, session = os.getcwd(), os.getpid(), str(uuid.uuid4())
        self._env = os.environ | {
            "PWD": folder,
            "TMUX": f"/tmp/tmux-0/default,100,{number}",
            "TMUX_PANE": f"%{number}",
            "CLAUDECODE": "1",
            "CLAUDE_PROJECT_DIR": folder,
            "CLAUDE_CODE_SESSION_ID": session,
            "CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS": session,
            "CLAUDE_CODE_MESSAGING_SOCKET": f"{folder}/{number}.sock",
            "CLAUDE_CODE_MESSAGING_TOKEN": uuid.uuid4().hex,
            "CLAUDE_CODE_CHILD_NOTES_DIR": f"{folder}/notes/{session}",
        }

    def open(self, commands, at_once):
        """Opens the servers for a new thread, and returns the tools of each."""
        with ThreadPoolExecutor(at_once) as pool:
            opened = pool.map(lambda argv: Connection(argv, self._env).open(), commands.values())
            self._threads.append(dict(zip(commands, opened, strict=True)))
        return {name: connection.tools for name, connection in self._threads[-1].items()}

    def call(self, thread, server, *call):
        self._threads[thread][server].call(*call)

    def list_tools(self, server):
        self._threads[0][server].list_tools()


class Connection:
    """A thread reads it, since a server may ask for the roots at any time."""

    def __init__(self, argv, env):
        self._argv = argv
        self._roots = [{"uri": Path.cwd().as_uri()}]
        self._meta = None
        self._ids = itertools.count()
        self._answers = queue.SimpleQueue()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(argv, env=env, **pipes)
        threading.Thread(target=self._read, daemon=True).start()

    def open(self):
        probe = self._exchange("server/discover", {"_meta": MODERN_META})
        if "result" in probe:
            self._meta = MODERN_META
            offered = probe["result"]["capabilities"]
            changing = [kind for kind in LISTS if offered.get(kind, {}).get("listChanged")]
            if wanted := {f"{kind}ListChanged": True for kind in changing}:
                params = {"notifications": wanted, "_meta": self._meta}
                self._send(id="listen:0", method="subscriptions/listen", params=params)
            self._ask("server/discover")
        else:
            offered = self._ask("initialize", **HANDSHAKE)["capabilities"]
            self._send(method="notifications/initialized")
        listed = {kind: self._ask(f"{kind}/list")[kind] for kind in LISTS if kind in offered}
        self.tools = listed["tools"]
        return self

    def list_tools(self):
        self._ask("tools/list")

    def call(self, tool, arguments, expected):
        result = self._ask("tools/call", name=tool, arguments=arguments)
        if expected not in json.dumps(result):
            raise Failed(f"{tool} gave the wrong answer: {str(result)[:300]}")

    def _ask(self, method, **params):
        answer = self._exchange(method, params | ({"_meta": self._meta} if self._meta else {}))
        if "error" in answer:
            raise Failed(f"`{' '.join(self._argv)}` refused {method}: {answer['error']}")
        return answer["result"]

    def _exchange(self, method, params):
        id = next(self._ids)
        self._send(id=id, method=method, params=params)
        with suppress(queue.Empty):
            while answer := self._answers.get(timeout=PATIENCE):
                if answer.get("id") == id:
                    return answer
        raise Failed(f"`{' '.join(self._argv)}` did not answer {method}")

    def _send(self, **fields):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self._process.stdin.flush()

    def _read(self):
        with self._process.stdout as lines:
            for message in map(json.loads, lines):
                if "method" not in message:
                    self._answers.put(message)
                elif message["method"] == "roots/list":
                    self._send(id=message["id"], result={"roots": self._roots})
        self._answers.put(None)


def main():
    host = Host()
    for method, *arguments in map(json.loads, sys.stdin):
        began = perf_counter()
        try:
            answer = {"result": getattr(host, method)(*arguments)}
        except (Failed, OSError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer | {"ms": 1000 * (perf_counter() - began)}), flush=True)


if __name__ == "__main__":
    main()
