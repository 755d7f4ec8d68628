"""The errors with which an HTTP request is turned away before it reaches a server."""

from collections.abc import Mapping

from msgspec import Raw
from starlette.responses import Response

from mcptop.gateway.jsonrpc import message as rpc


class HttpError(Exception):
    """An HTTP error. Its body is a JSON-RPC error, since clients would not show plain text."""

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
        self._id: Raw = rpc.NULL
        self._data = data
        self._headers = headers

    def answering(self, id: Raw) -> "HttpError":
        """Gives the error the id of the request that it answers, and returns the error."""
        self._id = id
        return self

    def response(self) -> Response:
        body = rpc.error(self._id, self.code, f"mcptop: {self}", self._data).line
        return Response(body, self.status, self._headers, "application/json")


def overloaded(text: str) -> HttpError:
    return HttpError(503, text, rpc.OVERLOADED, headers={"retry-after": "1"})
