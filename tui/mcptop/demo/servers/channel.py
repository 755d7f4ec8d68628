"""Holds the demo server's side of its connection: what the client has set up, and how to write.

MCP has two eras. A "legacy" connection opens with `initialize`, and a "modern" one names the
protocol version in each request.
"""

import itertools
import json
import os
import queue
import threading
import time
from argparse import Namespace
from typing import Any

from mcptop.demo.servers import basics

Json = dict[str, Any]

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
LISTEN_FILTERS = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
    "notifications/resources/updated": "resourceSubscriptions",
}


class RpcError(Exception):
    """A handler raises this to answer its request with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


class Channel:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.era: str | None = None if options.era == "both" else options.era
        self.initialize_params: Json | None = None
        self.handshakes = 0
        self.got_initialized = False
        """True once `notifications/initialized` has followed an `initialize` request."""
        self.log_level: str | None = None
        self.subscriptions: set[str] = set()
        self.listens: dict[Any, Json] = {}
        self.answers: dict[int, queue.SimpleQueue[Json]] = {}
        self._ids = itertools.count()
        self._writing = threading.Lock()

    def send(self, message: Json | list[Json]) -> None:
        """Writes a message or a batch to stdout, with CRLF or in pieces if the flags say so."""
        line = json.dumps(message).encode() + (b"\r\n" if self.options.crlf else b"\n")
        with self._writing:
            try:
                if self.options.dribble:
                    for piece in (line[:9], line[9:-1]):
                        basics.write_all(1, piece)
                        time.sleep(0.01)
                    line = line[-1:]
                basics.write_all(1, line)
            except OSError:
                if self.options.on_eof == "exit":
                    os._exit(0)

    def notify(self, method: str, params: Json) -> None:
        """Sends a notification.

        In the modern era, a change goes only to the listens that want it.
        """
        if self.era != "modern" or method not in LISTEN_FILTERS:
            self.send({"jsonrpc": "2.0", "method": method, "params": params})
            return
        for id, wanted in list(self.listens.items()):
            choice = wanted.get(LISTEN_FILTERS[method])
            if choice is True or params.get("uri") in (choice or ()):
                tagged = params | {"_meta": {SUBSCRIPTION_KEY: id}}
                self.send({"jsonrpc": "2.0", "method": method, "params": tagged})

    def ask(self, method: str, params: Json) -> Json:
        """Sends the client a request of the legacy era, and waits for the response."""
        id = next(self._ids)
        answer = self.answers.setdefault(id, queue.SimpleQueue())
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return answer.get()


class Call:
    """Gives a tool the parameters of its call, and tells the tool when the call is cancelled."""

    def __init__(self, channel: Channel, params: Json) -> None:
        self.channel = channel
        self.params = params
        self.cancelled = threading.Event()

    def progress(self, done: int, total: int) -> None:
        if (token := self.params.get("_meta", {}).get("progressToken")) is not None:
            params = {"progressToken": token, "progress": done, "total": total}
            self.channel.notify("notifications/progress", params)
