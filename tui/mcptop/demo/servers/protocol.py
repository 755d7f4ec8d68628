"""Implements MCP for the demo server, in both the legacy era (`initialize`) and the modern era.

The server is as strict about the order of messages as a real one, so a test notices if mcptop fails
to replay a handshake after a restart.
"""

import os
from argparse import Namespace

from mcptop.demo.servers import basics, faults, tools
from mcptop.demo.servers.channel import SUBSCRIPTION_KEY, VERSION_KEY, Call, Channel, Json, RpcError

LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
}
LISTS: dict[str, Json] = {
    "prompts/list": {"prompts": []},
    "resources/list": {"resources": [{"uri": "note://first", "name": "first"}]},
    "resources/templates/list": {"resourceTemplates": []},
}
CACHE_FIELDS = {"cacheScope": "private", "ttlMs": 0}
"""A cacheable result of the modern era carries these fields. They tell the client not to cache."""
BLOCKING = (tools.slow, tools.wait, tools.ask)


class Protocol:
    """Handles the messages of one connection.

    A call of a `BLOCKING` tool runs in a thread of its own, unless it is part of a batch. A batch
    is handled in order on the calling thread, because its responses are sent together.
    """

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.channel = Channel(options)
        self.info = {"name": options.name, "version": "1.0.0"}
        aliases = (alias.split("=") for alias in options.alias)
        own = {} if options.only_aliases else tools.TOOLS
        self.tools = own | {name: tools.TOOLS[tool] for name, tool in aliases}
        self.calls: dict[object, Call] = {}
        self.pings = 0
        self.is_handshake_done = False

    def receive(self, message: Json | list[Json]) -> None:
        parts = message if isinstance(message, list) else [message]
        for part in parts:
            self._record(part)
        if self.options.hang_while:
            faults.wait_until(lambda: not os.path.exists(self.options.hang_while))
        if self.options.never_answer:
            return
        if isinstance(message, list):
            if responses := list(filter(None, map(self._handle, parts))):
                self.channel.send(responses)
        elif self.tools.get((message.get("params") or {}).get("name", "")) in BLOCKING:
            # The call is registered before the next message is read, which may cancel it.
            self.calls[message.get("id")] = Call(self.channel, message["params"])
            faults.in_background(lambda: self._answer(message))
        else:
            self._answer(message)
        if self.pings == self.options.hang_after_pings and self.is_handshake_done:
            basics.sleep_forever()

    def _answer(self, message: Json) -> None:
        """Answers a message. Once the handshake is done, this starts the faults that await it."""
        if response := self._handle(message):
            self.channel.send(response)
        discovered = self.channel.era == "modern" and "result" in (response or {})
        if not self.is_handshake_done and (self.channel.got_initialized or discovered):
            self.is_handshake_done = True
            faults.after_handshake(self.options)

    def _record(self, message: Json) -> None:
        if self.options.log:
            params = message.get("params") or {}
            fields = {"method": message.get("method"), "id": message.get("id"), "params": params}
            basics.record(self.options.log, "received", tool=params.get("name"), **fields)

    def _handle(self, message: Json) -> Json | None:
        """Acts on one message, and returns the response if there is one."""
        params = message.get("params") or {}
        if "method" not in message:
            if answer := self.channel.answers.pop(message.get("id", -1), None):
                answer.put(message)
            return None
        if "id" not in message:
            self._notification(message["method"], params)
            return None
        envelope = {"jsonrpc": "2.0", "id": message["id"]}
        try:
            result = self._request(message["id"], message["method"], params)
        except RpcError as error:
            return envelope | {"error": error.error}
        finally:
            self.calls.pop(message["id"], None)
        if result is not None and self.channel.era == "modern":
            result = {"resultType": "complete"} | result
        return None if result is None else envelope | {"result": result}

    def _notification(self, method: str, params: Json) -> None:
        if method == "notifications/initialized":
            self.channel.got_initialized = self.channel.initialize_params is not None
        elif method == "notifications/cancelled":
            self.channel.listens.pop(params.get("requestId"), None)
            if call := self.calls.get(params.get("requestId")):
                call.cancelled.set()

    def _request(self, id: object, method: str, params: Json) -> Json | None:
        """Returns the result, or None for a request that gets no response."""
        if method == "server/discover" and self.options.die_on_discover:
            faults.crash(self.options)
        if method == "ping":
            if self.options.ignore_pings:
                return None
            self.pings += 1
        version = None if method == "initialize" else params.get("_meta", {}).get(VERSION_KEY)
        self.channel.era = self.channel.era or ("modern" if version else "legacy")
        if self.channel.era == "modern":
            return self._modern(id, method, params, version)
        # The first request has made this connection legacy. A server of both eras recognises a
        # modern request and refuses it. A legacy-only server ignores the version in `_meta`.
        if version and self.options.era == "both":
            raise RpcError(-32600, "this connection speaks the legacy protocol")
        return self._legacy(id, method, params)

    def _legacy(self, id: object, method: str, params: Json) -> Json | None:
        channel = self.channel
        if method == "initialize":
            channel.initialize_params = params
            channel.handshakes += 1
            asked = params.get("protocolVersion")
            version = self.options.revision or (asked if asked in LEGACY else LEGACY[-1])
            return {
                "protocolVersion": version,
                "capabilities": CAPABILITIES,
                "serverInfo": self.info,
            }
        if method == "ping":
            return {}
        if channel.initialize_params is None and method != "server/discover":
            raise RpcError(-32602, f"{method} arrived before initialize")
        if method == "logging/setLevel":
            channel.log_level = params.get("level")
        elif method == "resources/subscribe":
            channel.subscriptions.add(params.get("uri", ""))
        elif method == "resources/unsubscribe":
            channel.subscriptions.discard(params.get("uri", ""))
        else:
            return self._either_era(id, method, params, {})
        return {}

    def _modern(self, id: object, method: str, params: Json, version: str | None) -> Json | None:
        if version is None and method != "initialize":
            raise RpcError(-32602, f"params._meta lacks {VERSION_KEY}")
        if version != MODERN:
            data = {"supported": [MODERN], "requested": version or params.get("protocolVersion")}
            raise RpcError(-32022, "Unsupported protocol version", data)
        if method == "server/discover":
            meta = {"io.modelcontextprotocol/serverInfo": self.info}
            result = {"supportedVersions": [MODERN], "capabilities": CAPABILITIES, "_meta": meta}
            return CACHE_FIELDS | result
        if method == "subscriptions/listen":
            self.channel.listens[id] = wanted = params.get("notifications", {})
            acknowledged = {"notifications": wanted, "_meta": {SUBSCRIPTION_KEY: id}}
            self.channel.notify("notifications/subscriptions/acknowledged", acknowledged)
            return None
        return self._either_era(id, method, params, CACHE_FIELDS)

    def _either_era(self, id: object, method: str, params: Json, cache: Json) -> Json | None:
        """Answers the methods that both eras share. `cache` is added to cacheable results."""
        if method == "tools/list":
            listed = [
                {"name": name, "description": tool.__doc__, "inputSchema": {"type": "object"}}
                for name, tool in self.tools.items()
            ]
            return {"tools": listed} | cache
        if method in LISTS:
            return LISTS[method] | cache
        if method == "resources/read":
            return {"contents": [{"uri": params.get("uri"), "text": "A note."}]} | cache
        if method == "fixture/mirror":  # This stands for a method that no gateway knows.
            return {"params": params}
        if method != "tools/call":
            raise RpcError(-32601, f"Method not found: {method}")
        if (tool := self.tools.get(params.get("name", ""))) is None:
            raise RpcError(-32602, f"Unknown tool: {params.get('name')}")
        call = self.calls.get(id) or Call(self.channel, params)
        try:
            result = tool(call, **params.get("arguments") or {})
        except (TypeError, KeyError, ValueError) as error:
            raise RpcError(-32602, f"Invalid arguments: {error}") from error
        if call.cancelled.is_set():
            return None
        if isinstance(result, str):
            return {"content": [{"type": "text", "text": result}]}
        return result
