"""A request that is turned away before it reaches a server."""

from collections.abc import Mapping

from msgspec import Raw
from starlette.responses import Response

from mcptop.gateway.jsonrpc import message as rpc

INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022


class HttpError(Exception):
    """Its body is a JSON-RPC error, which clients show where they would not show plain text."""

    def __init__(
        self,
        status: int,
        text: str,
        code: int = rpc.INVALID_REQUEST,
        *,
        data: Mapping[str, object] | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(text)
        self.status = status
        self.code = code
        self.id: Raw = rpc.NULL
        self._data = data or {}
        self._headers = headers

    def response(self) -> Response:
        data = {"source": "mcptop", **self._data}
        error = {"code": self.code, "message": f"mcptop: {self}", "data": data}
        body = rpc.build({"id": self.id, "error": error}).line
        return Response(body, self.status, self._headers, "application/json")
