"""The HTTP front on one port, which checks each request's access and routes it by its path."""

import asyncio
import socket
import time

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mcptop.gateway.http import access
from mcptop.gateway.http.clients import Clients
from mcptop.gateway.http.endpoint import Endpoint
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import ClientGone, Exchange
from mcptop.gateway.http.interfaces import Backend
from mcptop.gateway.http.listener import Listener
from mcptop.gateway.session.interfaces import UnknownServer

MCP_PREFIX = "/mcp/"
METRICS_PATH = "/metrics"
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
TICK = 1.0
FLUSH_TIMEOUT = 2.0


class HttpFront:
    def __init__(self, backend: Backend, token: bytes | None) -> None:
        self.token = token
        """The bearer token that each request must have. None lets every local program in."""
        self.clients = Clients(backend)
        self.listener = Listener(self._serve)
        self._backend = backend
        self._endpoint = Endpoint(self.clients)
        self._timer: asyncio.TimerHandle | None = None

    def require(self, token: bytes | None) -> None:
        self.token = token

    async def listen(self, listening: socket.socket) -> None:
        """Takes over a listening socket."""
        await self.listener.listen(listening)
        if self._timer is None:
            self._tick()

    async def close(self, reason: str) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.listener.stop_listening()
        self.clients.close(reason)
        await self.listener.close(FLUSH_TIMEOUT)
        # A request that was on its way may have opened another connection.
        self.clients.close(reason)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        now = time.monotonic()
        self.listener.tick(now)
        self.clients.tick(now)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        exchange.peer.begin_request()
        try:
            if response := await self._answer(exchange):
                await response(scope, receive, send)
                if exchange.may_be_large:
                    exchange.peer.linger()
        except Exception as error:
            context = {"message": "an HTTP request failed", "exception": error}
            asyncio.get_running_loop().call_exception_handler(context)
            raise
        finally:
            exchange.peer.end_request()

    async def _answer(self, exchange: Exchange) -> Response | None:
        """Returns the response, or None if it has been written already or its client has gone."""
        try:
            return await self._route(exchange)
        except UnknownServer as error:
            return HttpError(404, str(error)).response()
        except HttpError as error:
            return error.response()
        except ClientGone:
            return None

    async def _route(self, exchange: Exchange) -> Response | None:
        access.check_origin(exchange.headers)
        path = exchange.path
        # Before the token: a 401 on a path such as /.well-known would start a client on OAuth.
        if path != METRICS_PATH and not path.startswith(MCP_PREFIX):
            raise HttpError(404, f"the paths here are {MCP_PREFIX}SERVER and {METRICS_PATH}")
        if self.token is not None:
            access.check_token(exchange.headers, self.token)
        if path != METRICS_PATH:
            server = path.removeprefix(MCP_PREFIX).removesuffix("/")
            await self._endpoint.serve(exchange, server, self._backend.policy_of(server))
            return None
        if exchange.method not in ("GET", "HEAD"):
            raise HttpError(405, f"GET {METRICS_PATH}", headers={"allow": "GET, HEAD"})
        return Response(await self._backend.metrics(), media_type=METRICS_TYPE)
