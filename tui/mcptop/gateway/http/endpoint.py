"""Serves `/mcp/SERVER`: tells a request's era, checks what that era demands, and relays it.

MCP has two eras. A *legacy* client opens with `initialize`, and then sends its `Mcp-Session-Id`
with each request. A *modern* client is stateless, and names the protocol's revision in a header and
in each request's `_meta`. A host is a client program, known here by the name in its `clientInfo`.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from mcptop.gateway.http import envelope
from mcptop.gateway.http.client import host_name
from mcptop.gateway.http.clients import Clients
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import Exchange, parse_body
from mcptop.gateway.http.legacy import SESSION_HEADER, LegacyRouter
from mcptop.gateway.http.modern import ModernRouter
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.lifecycle.policy import Policy

AnyRouter = TypeVar("AnyRouter", LegacyRouter, ModernRouter)

_REVISION = envelope.REVISION_HEADER.lower().encode()
_MODERN = rpc.MODERN_REVISION.encode()
_LEGACY = {None, *(revision.encode() for revision in rpc.LEGACY_REVISIONS)}
"""The legacy values of the revision header. None stands for no header, as early clients send."""


class Endpoint:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    async def serve(self, exchange: Exchange, server: str, policy: Policy) -> None:
        """Writes the response. Raises HttpError before any of it is written, or ClientGone."""
        headers = exchange.headers
        has_session = SESSION_HEADER in headers and headers.get(_REVISION) != _MODERN
        if exchange.method == "POST":
            await self._post(exchange, server, policy)
        elif exchange.method == "GET" and has_session:
            if not exchange.accepts_events:
                raise HttpError(406, "send Accept: text/event-stream")
            session = self._session(exchange, server)
            await session.client.respond(session.get(exchange))
        elif exchange.method == "DELETE" and has_session:
            self._session(exchange, server).client.close("the client ended its HTTP session")
            await exchange.answer_empty(200)
        else:
            text = "POST a message here. GET and DELETE need an Mcp-Session-Id."
            raise HttpError(405, text, headers={"allow": "POST"})

    async def _post(self, exchange: Exchange, server: str, policy: Policy) -> None:
        if not (exchange.accepts_json or exchange.accepts_events):
            raise HttpError(406, "send Accept: application/json, text/event-stream")
        # `drain_timeout` limits how long a client may stall, in sending as well as in reading.
        posted = parse_body(await exchange.read_body(policy.max_message, policy.drain_timeout))
        if isinstance(posted, list):
            if exchange.headers.get(_REVISION) not in _LEGACY:
                raise HttpError(400, "this protocol version has no batches")
            await self._post_legacy(exchange, server, posted, batch=True)
            return
        try:
            meta = posted.meta if posted.method else {}
            if _is_modern(exchange, posted, meta):
                await self._post_modern(exchange, server, posted, meta)
            elif posted.method == rpc.INITIALIZE and posted.kind is Kind.REQUEST:
                await self._initialize(exchange, server, posted)
            else:
                await self._post_legacy(exchange, server, [posted], batch=False)
        except HttpError as error:
            if posted.kind is Kind.REQUEST:
                error.answering(posted.id)
            raise

    async def _initialize(self, exchange: Exchange, server: str, request: Message) -> None:
        session = self._clients.open_session(server, host_name(request.params.get("clientInfo")))
        try:
            await session.client.respond(session.post(exchange, [request], batch=False))
        finally:
            if session.revision is None:
                session.client.close("its handshake failed")

    async def _post_legacy(
        self, exchange: Exchange, server: str, messages: list[Message], *, batch: bool
    ) -> None:
        session = await _with_room(exchange, messages, lambda: self._session(exchange, server))
        if any(message.kind is Kind.REQUEST for message in messages):
            await session.client.respond(session.post(exchange, messages, batch=batch))
            return
        for message in messages:
            session.send(message)
        await exchange.answer_empty(202)

    async def _post_modern(
        self, exchange: Exchange, server: str, message: Message, meta: rpc.Members
    ) -> None:
        envelope.check_modern(message, meta, exchange.headers)
        host = host_name(meta.get(rpc.META_CLIENT_INFO))
        find = partial(self._clients.find_stateless, server, host)
        if message.kind is Kind.REQUEST:
            router = await _with_room(exchange, [message], find)
            await router.client.respond(router.post(exchange, message))
            return
        # An id could be any client's, so only closing its TCP connection cancels a request.
        if message.method != rpc.CANCELLED and (server, host) in self._clients.stateless:
            router = await _with_room(exchange, [message], find)
            router.client.send(message)
        await exchange.answer_empty(202)

    def _session(self, exchange: Exchange, server: str) -> LegacyRouter:
        """Returns the session that the request names, or raises HttpError.

        Any legacy revision passes in the header, even if the handshake settled on another.
        """
        id = exchange.headers.get(SESSION_HEADER)
        if id is None:
            raise HttpError(400, "send initialize first, and then its Mcp-Session-Id header")
        session = self._clients.find_session(server, id)
        revision = exchange.headers.get(_REVISION)
        if revision not in _LEGACY and revision != (session.revision or "").encode():
            text = f"the {envelope.REVISION_HEADER} header names a version that this session lacks"
            raise HttpError(400, text)
        return session


def _is_modern(exchange: Exchange, message: Message, meta: rpc.Members) -> bool:
    """True if the request is of the stateless era, going by its headers and its `_meta`."""
    revision = exchange.headers.get(_REVISION)
    if message.method == rpc.INITIALIZE:
        # This method is legacy, unless both the header and `_meta` say otherwise.
        return revision not in _LEGACY and rpc.META_REVISION in meta
    if SESSION_HEADER in exchange.headers:
        # A session's id is legacy too, and an unknown header alone may be that session's revision.
        return revision == _MODERN or (revision not in _LEGACY and rpc.META_REVISION in meta)
    # Nothing else points to the legacy era, so either sign is enough.
    return revision not in _LEGACY or rpc.META_REVISION in meta


async def _with_room(
    exchange: Exchange, messages: list[Message], find: Callable[[], AnyRouter]
) -> AnyRouter:
    """Returns the router once its server has caught up.

    The router is found anew after each wait, since its connection may have been closed meanwhile.
    """
    while (router := find()).client.connection.congested:
        await router.client.wait_for_room(exchange, sum(len(m.line) for m in messages))
    return router
