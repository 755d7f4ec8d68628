"""What a client and its server have told each other, as far as that must outlive a generation.

A generation is one spawn of a server, and a client stays connected from one to the next.

A new generation is told the client's half again, by `replay.py`. The server's half is stored as
digests, so that `expectations.py` can check whether a new generation is still the server that the
client knows. The state is stored for the next supervisor, so no field may be renamed.
"""

import json
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcptop import __version__
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import signatures
from mcptop.gateway.session.lists import RESOURCES, TOOLS, WholeList

JsonObject = dict[str, Any]

OWN_CLIENT = {"name": "mcptop", "version": __version__}
MAX_LISTS = 32
MAX_SUBSCRIPTIONS = 4096
LAGGING_HOSTS = ("claude-code", "gemini-cli-mcp-client", "opencode")
"""These clients list again after `list_changed`, and yet offer their model the old definitions.

Claude Code does so for the rest of the conversation, and the others for at least one more request.
"""


class ClientState(Struct, frozen=True, kw_only=True):
    """One client's state. A legacy client has `initialize`, and a modern client has `meta`."""

    protocol: str | None = None
    """The revision that the client and the server have agreed on."""
    initialize: JsonObject | None = None
    """The params of a legacy client's handshake."""
    meta: JsonObject | None = None
    """The `_meta` that makes a modern client's request valid."""
    level: JsonObject | None = None
    """The params of the latest `logging/setLevel`."""
    subscriptions: tuple[str, ...] = ()
    """The URIs of the resources that a legacy client has subscribed to."""
    listens: tuple[JsonObject, ...] = ()
    """A modern client's whole `subscriptions/listen` requests that are acknowledged and open."""
    lists: tuple[tuple[str, str, str], ...] = ()
    """The method, the `_meta` as JSON, and a digest of each list that the client last got."""
    has_listed_resources: bool = False
    tools: dict[str, str] = {}
    """The signature of each tool that the client was given, by a digest of its name."""
    instructions: str | None = None
    """A digest of the instructions that the client was given, or None before a greeting."""
    quoted: tuple[tuple[str, str], ...] = ()
    """For each change that an error about lost state has quoted, the digests of the new definition,
    and a digest of the names and types of the refused call's arguments."""
    called: int | None = None
    """The generation that holds whatever the client's calls have set up."""
    loss: str | None = None
    """How that generation ended, if it has, as words that follow the server's name."""
    asleep: bool = False
    """True if the client's latest generation went to sleep, so that it needs no successor."""
    withheld: tuple[str, ...] = ()
    """The parts that were not stored because they may be secret, in words for the client."""

    @property
    def is_settled(self) -> bool:
        """True if a request has succeeded and so has shown which era the client speaks."""
        return self.initialize is not None or self.meta is not None

    @property
    def is_lagging_host(self) -> bool:
        """True if the client's model may not know a changed tool that the client has listed."""
        info = (self.initialize or {}).get("clientInfo") or (self.meta or {}).get(
            rpc.META_CLIENT_INFO
        )
        return isinstance(info, dict) and info.get("name") in LAGGING_HOSTS

    @property
    def meta_text(self) -> str:
        """The `meta` as `lists` holds it."""
        return json.dumps(self.meta) if self.meta else ""

    def after_success(self, request: Message, answer: Message) -> "ClientState":
        """Returns the state after a request has succeeded, or itself if nothing has changed."""
        if request.method == rpc.TOOL_CALL and self.is_settled:
            return self
        if request.method == rpc.INITIALIZE:
            return replace(
                self,
                protocol=rpc.text_of(answer.result.get("protocolVersion")),
                initialize=decoded_params(request),
                meta=None,
                instructions=digest(signatures.instructions_in(answer)),
            )
        if not self.is_settled and rpc.META_REVISION in request.meta:
            settled = replace(self, protocol=request.revision, meta=essential_meta(request))
            return settled.after_success(request, answer)
        if request.method == rpc.DISCOVER and self.instructions is None:
            # Only the first answer counts, since a client repeats this request as a health check.
            return replace(self, instructions=digest(signatures.instructions_in(answer)))
        if request.method == TOOLS:
            tools = signatures.after_page(self.tools, request, answer)
            if self.is_lagging_host and len(self.tools) <= signatures.MAX_TOOLS:
                tools |= self.tools
            return self if tools == self.tools else replace(self, tools=tools)
        if request.method == RESOURCES and not self.has_listed_resources:
            return replace(self, has_listed_resources=True)
        if request.method == rpc.SET_LEVEL:
            return replace(self, level={"level": decoded_params(request).get("level")})
        if request.method in (rpc.SUBSCRIBE, rpc.UNSUBSCRIBE):
            uri = rpc.text_of(request.params.get("uri"))
            uris = [other for other in self.subscriptions if other != uri]
            if request.method == rpc.SUBSCRIBE and uri is not None:
                uris.append(uri)
            return replace(self, subscriptions=tuple(uris[-MAX_SUBSCRIPTIONS:]))
        return self

    def with_list(self, asker: "ClientState", listing: WholeList) -> "ClientState":
        """Returns the state of a client that has this list, or itself if it had the same list."""
        given = (listing.method, asker.meta_text, listing.content)
        if given in self.lists:
            return self
        others = [other for other in self.lists if other[:2] != given[:2]]
        return replace(self, lists=(*others, given)[-MAX_LISTS:])

    def has_other_list(self, method: str, asker: "ClientState", content: str) -> bool:
        """True if the client has had this list, and its digest was not `content`."""
        return any(had[:2] == (method, asker.meta_text) and had[2] != content for had in self.lists)

    def without_calls(self) -> "ClientState":
        """Returns the state of a client that expects nothing of its earlier calls."""
        return self if self.called is None else replace(self, called=None, loss=None)

    def with_listens(self, listens: list[Message]) -> "ClientState":
        return replace(self, listens=tuple(rpc.decode(listen.line) for listen in listens))

    def greeting(self) -> tuple[str, JsonObject]:
        """Returns the method and the params of the request that opens a generation."""
        if self.initialize is not None:
            return rpc.INITIALIZE, self.initialize
        return rpc.DISCOVER, {"_meta": self.meta}

    def other_era(self) -> str:
        """Returns the newest revision of the era that this client does not speak."""
        return rpc.MODERN_REVISION if self.initialize else rpc.LEGACY_REVISIONS[-1]

    def greeted(self, answer: Message) -> "ClientState":
        """Returns the state with the revision that the answer to its greeting settles."""
        protocol = rpc.text_of(answer.result.get("protocolVersion"))
        return replace(self, protocol=(self.meta or {}).get(rpc.META_REVISION, protocol))

    def liveness_check(self) -> tuple[str, JsonObject | None]:
        """Returns the method and the params of a ping, or of its modern equivalent."""
        return (rpc.PING, None) if self.initialize is not None else self.greeting()

    def safest_request(self) -> tuple[str, JsonObject | None]:
        """Returns a health check that the client has sent itself, as some servers die of a ping."""
        has_listed = any(method == TOOLS for method, _, _ in self.lists)
        return (TOOLS, {}) if has_listed and self.initialize is not None else self.liveness_check()

    def settings(self) -> list[tuple[str, JsonObject]]:
        """Returns the legacy requests that restore the log level and the subscriptions."""
        level = [(rpc.SET_LEVEL, self.level)] if self.level else []
        return level + [(rpc.SUBSCRIBE, {"uri": uri}) for uri in self.subscriptions]


def own_client_state(revision: str) -> ClientState:
    """Returns the state with which mcptop itself opens a shared server.

    The state declares no capabilities, because no client could speak for the others.
    """
    if rpc.is_modern(revision):
        return ClientState(
            meta={
                rpc.META_REVISION: revision,
                rpc.META_CAPABILITIES: {},
                rpc.META_CLIENT_INFO: OWN_CLIENT,
            }
        )
    return ClientState(
        initialize={"protocolVersion": revision, "capabilities": {}, "clientInfo": OWN_CLIENT}
    )


def essential_meta(request: Message) -> JsonObject:
    """Returns the members of a modern request's `_meta` that describe its client."""
    meta, names = request.meta, (rpc.META_REVISION, rpc.META_CAPABILITIES, rpc.META_CLIENT_INFO)
    return {name: rpc.decode(meta[name]) for name in names if name in meta}


def notice_of_loss(state: ClientState) -> Message | None:
    """Returns a log message for a client whose state was stored only in part, or else None."""
    if not state.withheld:
        return None
    text = (
        f"mcptop: the supervisor restarted, and could not restore {', '.join(state.withheld)}: "
        "what may be a secret is never stored. Reconnect this server to get it back."
    )
    return rpc.notification(rpc.LOG_MESSAGE, {"level": "warning", "logger": "mcptop", "data": text})


def decoded_params(request: Message) -> JsonObject:
    return {name: rpc.decode(value) for name, value in request.params.items()}
