"""What a client and its server have told each other, as far as that must outlive a generation.

A new generation is told the client's half again. The server's half is kept as digests, so that
`expectations.py` can check whether a new generation is still the server that the client knows.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcptop import __version__
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import signatures
from mcptop.gateway.session.lists import RESOURCES, TOOLS

JsonObject = dict[str, Any]

OWN_CLIENT = {"name": "mcptop", "version": __version__}
CAPABILITIES = rpc.META_PREFIX + "clientCapabilities"
CLIENT_INFO = rpc.META_PREFIX + "clientInfo"
MAX_SUBSCRIPTIONS = 4096
LAGGING_HOSTS = ("claude-code", "gemini-cli-mcp-client", "opencode")
"""These clients list again after `list_changed`, and yet offer their model the old definitions.

Claude Code does so for the rest of the conversation, and the others for at least one more request.
"""


class ClientState(Struct, frozen=True, kw_only=True):
    """The era is open while it has neither `initialize` nor `meta`."""

    protocol: str | None = None
    initialize: JsonObject | None = None
    """Legacy: the params of the handshake."""
    meta: JsonObject | None = None
    """Modern: the `_meta` that makes a request valid."""
    level: JsonObject | None = None
    subscriptions: tuple[str, ...] = ()
    listens: tuple[JsonObject, ...] = ()
    """Modern: whole `subscriptions/listen` requests, acknowledged and still open."""
    lists: tuple[tuple[str, str, str], ...] = ()
    """What the client was last given of each list: its method, its `_meta` as JSON, a digest."""
    has_listed_resources: bool = False
    tools: dict[str, str] = {}
    """The signature of each tool that the client was given, by a digest of its name."""
    instructions: str | None = None
    """A digest of the instructions that the client was given. None until it has been greeted."""
    called: int | None = None
    """The generation that holds whatever the client's calls have set up."""
    loss: str | None = None
    """How that generation ended, if it has, as words that follow the server's name."""
    asleep: bool = False
    """True if the client's latest generation went to sleep, so that it needs no successor."""
    withheld: tuple[str, ...] = ()
    """What the store left out of it, in words for the client."""

    @property
    def is_settled(self) -> bool:
        return self.initialize is not None or self.meta is not None

    @property
    def is_lagging_host(self) -> bool:
        """True if the client's model may not know a changed tool that the client has listed."""
        info = (self.initialize or {}).get("clientInfo") or (self.meta or {}).get(CLIENT_INFO)
        return isinstance(info, dict) and info.get("name") in LAGGING_HOSTS

    def after_success(self, request: Message, answer: Message) -> "ClientState":
        """Itself, if there is nothing to learn. Only a request that succeeds settles the era."""
        if request.method == "tools/call" and self.is_settled:
            return self
        if request.method == rpc.INITIALIZE:
            return replace(
                self,
                protocol=rpc.text_of(answer.result.get("protocolVersion")),
                initialize=_params(request),
                meta=None,
                instructions=digest(signatures.instructions_in(answer)),
            )
        if not self.is_settled and rpc.META_REVISION in request.meta:
            settled = replace(self, protocol=request.revision, meta=essential_meta(request))
            return settled.after_success(request, answer)
        if request.method == rpc.DISCOVER and self.instructions is None:
            # Only the first one counts: a client repeats it as a liveness check.
            return replace(self, instructions=digest(signatures.instructions_in(answer)))
        if request.method == TOOLS:
            tools = signatures.after_page(self.tools, request, answer)
            if self.is_lagging_host and len(self.tools) <= signatures.MAX_TOOLS:
                tools |= self.tools
            return self if tools == self.tools else replace(self, tools=tools)
        if request.method == RESOURCES and not self.has_listed_resources:
            return replace(self, has_listed_resources=True)
        if request.method == rpc.SET_LEVEL:
            return replace(self, level={"level": _params(request).get("level")})
        if request.method in (rpc.SUBSCRIBE, rpc.UNSUBSCRIBE):
            uri = rpc.text_of(request.params.get("uri"))
            uris = [other for other in self.subscriptions if other != uri]
            if request.method == rpc.SUBSCRIBE and uri is not None:
                uris.append(uri)
            return replace(self, subscriptions=tuple(uris[-MAX_SUBSCRIPTIONS:]))
        return self

    def with_listens(self, listens: list[Message]) -> "ClientState":
        return replace(self, listens=tuple(rpc.decode(listen.line) for listen in listens))

    def greeting(self) -> tuple[str, JsonObject]:
        """The method and params of the request that opens a generation."""
        if self.initialize is not None:
            return rpc.INITIALIZE, self.initialize
        return rpc.DISCOVER, {"_meta": self.meta}

    def other_era(self) -> str:
        return rpc.MODERN_REVISION if self.initialize else rpc.LEGACY_REVISIONS[-1]

    def greeted(self, answer: Message) -> "ClientState":
        """With the revision that the answer to its greeting settles."""
        protocol = rpc.text_of(answer.result.get("protocolVersion"))
        return replace(self, protocol=(self.meta or {}).get(rpc.META_REVISION, protocol))

    def liveness_check(self) -> tuple[str, JsonObject | None]:
        return (rpc.PING, None) if self.initialize is not None else self.greeting()

    def settings(self) -> list[tuple[str, JsonObject]]:
        """The legacy requests that restore the session after the handshake."""
        level = [(rpc.SET_LEVEL, self.level)] if self.level else []
        return level + [(rpc.SUBSCRIBE, {"uri": uri}) for uri in self.subscriptions]


def own_client_state(revision: str) -> ClientState:
    """For a shared instance. It declares no capabilities: no client could speak for the others."""
    if rpc.is_modern(revision):
        return ClientState(
            meta={rpc.META_REVISION: revision, CAPABILITIES: {}, CLIENT_INFO: OWN_CLIENT}
        )
    return ClientState(
        initialize={"protocolVersion": revision, "capabilities": {}, "clientInfo": OWN_CLIENT}
    )


def essential_meta(request: Message) -> JsonObject:
    meta, kept = request.meta, (rpc.META_REVISION, CAPABILITIES, CLIENT_INFO)
    return {name: rpc.decode(meta[name]) for name in kept if name in meta}


def notice_of_loss(script: ClientState) -> Message | None:
    """For the client of a script that came from the store without some of its parts."""
    if not script.withheld:
        return None
    text = (
        f"mcptop: the supervisor restarted, and could not restore {', '.join(script.withheld)}: "
        "what may be a secret is never stored. Reconnect this server to get it back."
    )
    return rpc.notification(
        "notifications/message", {"level": "warning", "logger": "mcptop", "data": text}
    )


def _params(request: Message) -> JsonObject:
    return {name: rpc.decode(value) for name, value in request.params.items()}
